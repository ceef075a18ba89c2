"""What a summarizer is asked for, and what it returns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Literal

from rag_filters.checks import check_choice, check_count
from rag_filters.display.answered import Line, summary_html
from rag_filters.passages import Passage

Mode = Literal["abstractive", "extractive"]
Length = Literal["auto"] | int
Unsupported = Literal["drop", "flag"]

NOT_ANSWERED = "The sources do not answer this question."

_OWN_LINE = re.compile(r"^(?:[-*+•|#]|```|~~~|\d+[.)] )|[^.!?…\"'”\u2019)\]]$")


@dataclass(frozen=True)
class Options:
    """How to answer. `HQFSSummarizer.summarize` describes them."""

    mode: Mode = "abstractive"
    length: Length = "auto"
    unsupported: Unsupported = "drop"

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        check_choice("mode", self.mode, "abstractive", "extractive")
        check_choice("unsupported", self.unsupported, "drop", "flag")
        if self.length != "auto":
            check_count("length, unless it is 'auto',", self.length, 1)


@dataclass(frozen=True, order=True)
class Citation:
    """The characters `start:end` of the text at `index` in the input."""

    index: int
    start: int
    end: int


@dataclass(frozen=True)
class SummarySentence:
    """One sentence of an answer.

    Attributes:
        text: Written by the generator, or a source's own.
        supported: Whether the cited text bears it out.
        citations: Where it comes from. If it is not supported, the closest text there is, which may be none.
    """

    text: str
    supported: bool
    citations: tuple[Citation, ...]


@dataclass(frozen=True)
class Summary:
    """An answer. It has no sentences if the sources do not answer."""

    sentences: tuple[SummarySentence, ...]
    # The sources, for display.
    _passages: Sequence[Passage] = field(default=(), repr=False, compare=False)

    @property
    def answered(self) -> bool:
        """False when the sources do not answer."""
        return bool(self.sentences)

    @property
    def text(self) -> str:
        """The sentences joined, or a plain statement that there is no answer."""
        return "".join(text_chunks(self.sentences))

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        lines = [
            Line(text, one.supported, [astuple(citation) for citation in one.citations])
            for text, one in zip(text_chunks(self.sentences), self.sentences, strict=False)
        ]
        return summary_html(lines or [Line(self.text, True, [])], self._passages)


def text_chunks(sentences: Iterable[SummarySentence]) -> Iterator[str]:
    """A summary's text, a sentence at a time. List items, table rows and code keep lines of their own."""
    previous = None
    for sentence in sentences:
        if previous is None:
            yield sentence.text
        else:
            yield ("\n" if _OWN_LINE.search(previous) or _OWN_LINE.search(sentence.text) else " ") + sentence.text
        previous = sentence.text
    if previous is None:
        yield NOT_ANSWERED
