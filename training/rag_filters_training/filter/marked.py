"""Examples with their evidence marked: by offsets in a file, by short answers, or by construction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rag_filters.data.examples import Example
from rag_filters.text.lines import Span
from rag_filters.text.segments import split

_SHORT_ANSWER_WORDS = 8


@dataclass(frozen=True)
class MarkedExample(Example):
    """An example, and what else its row says.

    Attributes:
        evidence: For each document, the spans that answer the query. Empty if they are not known.
        answers: The strings that a right answer must hold.
        needs_headings: Whether the labels depend on the documents' names or headings.
        collection: What the documents are part of.
    """

    evidence: tuple[tuple[Span, ...], ...] = ()
    answers: tuple[str, ...] = ()
    needs_headings: bool = False
    collection: str = ""

    @classmethod
    def of_row(cls, row: Any, where: str) -> "MarkedExample":
        """Parse a row. A relevant document with no offsets gets as evidence its sentences that hold a short answer.

        In the first hop of a multi-hop question, sentences that hold the next document's title count too.
        """
        example = Example.parse(row, where)
        answers = tuple(answer for answer in row.get("answers") or () if isinstance(answer, str))
        short = [a for a in answers if len(a.split()) <= _SHORT_ANSWER_WORDS and a.lower() not in ("yes", "no")]
        titles = {p.title for p, label in zip(example.passages, example.relevant, strict=True) if label and p.title}
        evidence = []
        for passage, label, document in zip(example.passages, example.relevant, row["docs"], strict=True):
            spans = document.get("evidence") or ()
            if not all(_is_span(span, len(passage.text)) for span in spans):
                raise ValueError(f'{where}: "evidence" must be a list of [start, end] offsets into "text".')
            if label and short and "evidence" not in document:
                spans = holding(passage.text, [*short, *(titles - {passage.title})])
            evidence.append(tuple((start, end) for start, end in spans))
        extras = answers, row.get("kind") == "heading", str(row.get("collection", ""))
        return cls(example.query, example.passages, example.relevant, tuple(evidence), *extras)

    @classmethod
    def of(cls, example: Example) -> "MarkedExample":
        """Any example, with an entry in `evidence` for each document."""
        if isinstance(example, MarkedExample) and example.evidence:
            return example
        return cls(example.query, example.passages, example.relevant, ((),) * len(example.passages))

    @classmethod
    def by_phrases(cls, example: Example, phrases: Sequence[str]) -> "MarkedExample":
        """An example whose evidence is the sentences and rows of its relevant documents that hold these phrases."""
        pairs = zip(example.passages, example.relevant, strict=True)
        evidence = tuple(holding(passage.text, phrases) if label else () for passage, label in pairs)
        return cls(example.query, example.passages, example.relevant, evidence)


def holding(text: str, phrases: Sequence[str]) -> tuple[Span, ...]:
    """The sentences and rows of a text that hold any of some phrases."""
    hits = [match.span() for phrase in phrases for match in re.finditer(re.escape(phrase), text, re.IGNORECASE)]
    segments = ((part.start, part.end) for part in (split(text) if hits else ()))
    return tuple(span for span in segments if any(span[0] < end and start < span[1] for start, end in hits))


def without(text: str, spans: Sequence[Span]) -> str:
    """A text with its evidence taken out.

    >>> without("It rains. On Tuesday. It dries.", [(10, 22)])
    'It rains. It dries.'
    """
    for start, end in spans:
        text = text[:start] + "\0" * (end - start) + text[end:]
    return text.replace("\0", "")


def _is_span(value: object, length: int) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, int] and 0 <= value[0] < value[1] <= length
