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
        """With no offsets, evidence is the sentences that hold a short answer or, in a first hop, the next's title."""
        example = Example.parse(row, where)
        answers = tuple(one for one in row.get("answers") or () if isinstance(one, str))
        short = [one for one in answers if len(one.split()) <= _SHORT_ANSWER_WORDS and one.lower() not in ("yes", "no")]
        titles = {p.title for p, label in zip(example.passages, example.relevant, strict=True) if label and p.title}
        evidence = []
        for passage, label, document in zip(example.passages, example.relevant, row["docs"], strict=True):
            spans = document.get("evidence") or ()
            if not all(_is_span(one, len(passage.text)) for one in spans):
                raise ValueError(f'{where}: "evidence" must be a list of [start, end] offsets into "text".')
            if label and short and "evidence" not in document:
                spans = holding(passage.text, [*short, *(titles - {passage.title})])
            evidence.append(tuple((start, end) for start, end in spans))
        more = answers, row.get("kind") == "heading", str(row.get("collection", ""))
        return cls(example.query, example.passages, example.relevant, tuple(evidence), *more)

    @classmethod
    def of(cls, example: Example) -> "MarkedExample":
        """Any example, with an entry in `evidence` for each document."""
        if isinstance(example, MarkedExample) and example.evidence:
            return example
        return cls(example.query, example.passages, example.relevant, ((),) * len(example.passages))

    @classmethod
    def by_phrases(cls, example: Example, phrases: Sequence[str]) -> "MarkedExample":
        """An example whose relevant documents answer with the units that hold these phrases."""
        pairs = zip(example.passages, example.relevant, strict=True)
        evidence = tuple(holding(passage.text, phrases) if label else () for passage, label in pairs)
        return cls(example.query, example.passages, example.relevant, evidence)


def holding(text: str, phrases: Sequence[str]) -> tuple[Span, ...]:
    """The sentences and rows of a text that hold any of some phrases."""
    found = [one.span() for phrase in phrases for one in re.finditer(re.escape(phrase), text, re.IGNORECASE)]
    segments = ((one.start, one.end) for one in (split(text) if found else ()))
    return tuple(one for one in segments if any(one[0] < end and start < one[1] for start, end in found))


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
