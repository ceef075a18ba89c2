"""Relevant documents with their evidence marked: by offsets in a file, by short answers, or by construction."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.passages import Passage
from rag_filters.text.lines import Span
from rag_filters.text.segments import split
from rag_filters_training.common.tasks import Task
from rag_filters_training.filter.tables import reports

_JOINED_WORDS = 250


@dataclass(frozen=True)
class Marked:
    """A relevant document, with the spans that answer the query."""

    query: str
    passage: Passage
    spans: tuple[Span, ...]

    @property
    def rest(self) -> str:
        """The text with its evidence taken out.

        >>> Marked("When?", Passage("It rains. On Tuesday. It dries."), ((10, 22),)).rest
        'It rains. It dries.'
        """
        text = self.passage.text
        for start, end in self.spans:
            text = text[:start] + "\0" * (end - start) + text[end:]
        return text.replace("\0", "")


def read_marked(path: Path) -> Iterator[Marked]:
    """The documents of an example file that have `"evidence": [[start, end], ...]`."""
    for where, row in json_lines(read_text(path), str(path)):
        if not isinstance(row, dict) or "docs" not in row:
            continue
        example = Example.parse(row, where)
        for passage, document in zip(example.passages, row["docs"], strict=True):
            if spans := document.get("evidence"):
                if not all(_is_span(one, len(passage.text)) for one in spans):
                    raise ValueError(f'{where}: "evidence" must be a list of [start, end] offsets into "text".')
                yield Marked(example.query, passage, tuple((start, end) for start, end in spans))


def marked_by_answers(task: Task) -> Iterator[Marked]:
    """A relevant document's evidence is its sentences that hold a short answer or, in a first hop, the next's title.

    A list with no short answers is joined into one document, whose evidence is the relevant parts.
    """
    relevant = [task.passages[span.index] for span in task.evidence]
    if task.short:
        answers = [answer for answer in task.summaries if answer.lower() not in ("yes", "no")]
        for one in relevant:
            titles = [other.title for other in relevant if other.title and other.title != one.title]
            yield from _holding(task.query.text, one, [*answers, *titles])
    elif relevant and len((text := " ".join(one.text for one in task.passages)).split()) <= _JOINED_WORDS:
        yield from _holding(task.query.text, Passage(text), [one.text for one in relevant])


def marked_tables(count: int) -> Iterator[Marked]:
    """Generated tables, whose evidence is the rows that the question names."""
    random = Random(0)
    for example in (reports([], random) for _ in range(count)):
        rows = example.passages[0].text.splitlines()[2:]
        named = [row for row in rows if row.split("|")[1].strip().lower() in example.query.lower()]
        yield from _holding(example.query, example.passages[0], named)


def marked_in_junk(documents: Sequence[Marked], count: int) -> Iterator[Marked]:
    """The briefest evidence among sentences from other documents, which deserve no attention at all."""
    random = Random(0)
    texts = [(one.query, one.passage.text[slice(*one.spans[0])]) for one in documents]
    for _ in range(count):
        (query, evidence), *others = (min(random.choices(texts, k=3), key=lambda pair: len(pair[1])) for _ in range(6))
        parts = [text for own, text in others if own != query]
        parts.insert(random.randint(0, len(parts)), evidence)
        yield from _holding(query, Passage(" ".join(parts)), [evidence])


def _holding(query: str, passage: Passage, phrases: Sequence[str]) -> Iterator[Marked]:
    """The document with the segments marked that hold a phrase, if any do."""
    found = [one.span() for phrase in phrases for one in re.finditer(re.escape(phrase), passage.text, re.IGNORECASE)]
    segments = ((one.start, one.end) for one in split(passage.text))
    if spans := tuple(one for one in segments if any(one[0] < end and start < one[1] for start, end in found)):
        yield Marked(query, passage, spans)


def _is_span(value: object, length: int) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, int] and 0 <= value[0] < value[1] <= length
