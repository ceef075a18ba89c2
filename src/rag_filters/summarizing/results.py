"""What a summarizer is asked for, and what it returns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Literal, NamedTuple, get_args

from rag_filters.checks import check_choice, check_count
from rag_filters.display.answered import Line, summary_html
from rag_filters.passages import Citation, Passage, check_size

Mode = Literal["auto", "abstractive", "extractive", "paper", "evidence"]
Length = Literal["auto"] | int
Unsupported = Literal["drop", "flag"]
Reason = Literal["answered", "no_answer", "unreadable"]

MODES = get_args(Mode)
EVIDENCE_TOKENS = 1200
NOT_ANSWERED = "The sources do not answer this question."
DECLINED = {
    "no_answer": NOT_ANSWERED,
    "unreadable": "The question or the sources cannot be read. Only English text can.",
}

_OWN_LINE = re.compile(r"^(?:[-*+•|#]|```|~~~|\d+[.)] )|[^.!?…\"'”\u2019)\]]$")


@dataclass(frozen=True)
class Options:
    """How to answer. `HQFSSummarizer.summarize` describes them."""

    mode: Mode = "auto"
    length: Length = "auto"
    unsupported: Unsupported = "drop"

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        check_choice("mode", self.mode, *MODES)
        check_choice("unsupported", self.unsupported, "drop", "flag")
        if self.length != "auto":
            check_count("length, unless it is 'auto',", self.length, 1)

    def check_writer(self, name: str, evidence_tokens: int) -> None:
        """Refuse what makes no sense once an LLM writes."""
        check_choice(f"With {name}, mode", self.mode, "auto", "abstractive")
        check_count("evidence_tokens", evidence_tokens, 1)


def check_answer(answer: object, passages: list[Passage]) -> None:
    """Refuse a text that there is no way to check."""
    if not isinstance(answer, str):
        raise TypeError(f"answer must be a string, got {type(answer).__name__}.")
    if not any(map(str.isalnum, answer)):
        raise ValueError("The answer is blank, so there is nothing to check.")
    check_size([(answer, passages)])


@dataclass(frozen=True)
class SummarySentence:
    """One sentence of an answer, or one quotation.

    Attributes:
        text: Written by a model, or a source's own.
        supported: Whether the cited text bears it out.
        citations: Where it comes from. If it is not supported, the closest text there is, which may be none.
        gap: What stands between it and the sentence before. With None, their shapes decide.
    """

    text: str
    supported: bool
    citations: tuple[Citation, ...]
    gap: str | None = field(default=None, repr=False, compare=False)

    def after(self, previous: "SummarySentence | None") -> str:
        """Its text as it follows another's. List items, table rows and code keep lines of their own."""
        if previous is None:
            return self.text
        own_line = _OWN_LINE.search(previous.text) or _OWN_LINE.search(self.text)
        return (self.gap or ("\n" if own_line else " ")) + self.text


class Stream(NamedTuple):
    """An answer whose work is done as it is read, and the reason should it have no sentences."""

    sentences: Iterator[SummarySentence]
    declined: Reason = "no_answer"


@dataclass(frozen=True)
class Summary:
    """An answer. It has no sentences if the sources do not answer."""

    sentences: tuple[SummarySentence, ...]
    # The sources, for display.
    _passages: Sequence[Passage] = field(default=(), repr=False, compare=False)
    _declined: Reason = field(default="no_answer", repr=False, compare=False)

    @property
    def reason(self) -> Reason:
        """Either "answered", or why there is no answer: "no_answer" or "unreadable"."""
        return "answered" if self.sentences else self._declined

    @property
    def answered(self) -> bool:
        """False when the sources do not answer."""
        return bool(self.sentences)

    @property
    def text(self) -> str:
        """The sentences joined, or a plain statement that there is no answer."""
        return "".join(self._chunks()) or DECLINED[self._declined]

    def _chunks(self) -> list[str]:
        return list(map(SummarySentence.after, self.sentences, (None, *self.sentences)))

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        lines = [
            Line(text, one.supported, [astuple(citation) for citation in one.citations], one.gap is not None)
            for text, one in zip(self._chunks(), self.sentences, strict=True)
        ]
        return summary_html(lines or [Line(self.text, True, [])], self._passages)
