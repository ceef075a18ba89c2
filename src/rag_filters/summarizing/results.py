"""What a summarizer is asked for, and what it returns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Literal, get_args

from rag_filters.checks import check_choice, check_count
from rag_filters.display.answered import AnswerLine, summary_html
from rag_filters.passages import Citation, Passage, check_size
from rag_filters.text.lines import Span

Mode = Literal["auto", "abstractive", "extractive", "paper", "evidence"]
Length = Literal["auto"] | int
Unsupported = Literal["mark", "flag", "drop"]
Reason = Literal["answered", "no_answer", "unreadable"]

MODES, UNSUPPORTED = get_args(Mode), get_args(Unsupported)
EVIDENCE_TOKENS = 1200
NOT_ANSWERED = "The sources do not answer this question."
MARK = "[unsupported]"
CUT_OFF = "\n\n[The reply was cut off at its token limit.]"

_UNREADABLE = "The question or the sources cannot be read. Only English text can."
_OWN_LINE = re.compile(r"^(?:[-*+•|#]|```|~~~|\d+[.)] )|[^.!?…\"'”\u2019)\]]$")


@dataclass(frozen=True)
class Options:
    """How to answer. `HQFSSummarizer.summarize` describes them."""

    mode: Mode = "auto"
    length: Length = "auto"
    unsupported: Unsupported = "mark"

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        check_choice("mode", self.mode, *MODES)
        check_choice("unsupported", self.unsupported, *UNSUPPORTED)
        if self.length != "auto":
            check_count("length, unless it is 'auto',", self.length, 1)

    def check_writer(self, name: str, evidence_tokens: int) -> None:
        """Refuse options that make no sense when an LLM writes the answer."""
        check_choice(f"With {name}, mode", self.mode, "auto", "abstractive")
        check_count("evidence_tokens", evidence_tokens, 1)


def check_answer(answer: object, passages: list[Passage], query: str | None = None) -> None:
    """Refuse a text that there is no way to check."""
    if not isinstance(answer, str):
        raise TypeError(f"answer must be a string, got {type(answer).__name__}.")
    if not any(map(str.isalnum, answer)):
        raise ValueError("The answer is blank, so there is nothing to check.")
    check_size([(answer, passages), (query, [])])


def check_no_answer_text(text: object) -> None:
    """Refuse a `no_answer_text` that is blank or not a string."""
    if text is not None and not (isinstance(text, str) and text.strip()):
        raise ValueError(f"no_answer_text must be a string that is not blank, or None, got {text!r}.")


def declined_text(reason: Reason, custom_text: str | None) -> str:
    """The text that is shown when there is no answer: the caller's own, or else a default."""
    return custom_text or (_UNREADABLE if reason == "unreadable" else NOT_ANSWERED)


@dataclass(frozen=True)
class SummarySentence:
    """One sentence of an answer, or one quotation.

    Attributes:
        text: Written by a model, or a source's own. It never holds a mark.
        supported: Whether the sources bear it out, or it claims nothing.
        citations: Where it comes from. If it is not supported, the closest text there is, which may be none.
        gap: What stands between it and the sentence before. With None, `gap_after` chooses from their texts.
        score: The chance that it is supported. A quotation has 1.
        doubted: If it is not supported, the (start, end) of the words in `text` that count against it.
        refusal: Whether it says that the sources do not answer.
        marked: Whether the answer's text shows a mark after it.
    """

    text: str
    supported: bool
    citations: tuple[Citation, ...]
    gap: str | None = field(default=None, repr=False, compare=False)
    score: float = field(default=1.0, compare=False)
    doubted: tuple[Span, ...] = field(default=(), repr=False, compare=False)
    refusal: bool = field(default=False, repr=False, compare=False)
    marked: bool = field(default=False, repr=False, compare=False)

    def with_mark(self) -> "SummarySentence":
        """The same sentence, marked if it is not supported."""
        return replace(self, marked=not self.supported)

    def gap_after(self, previous: "SummarySentence | None") -> str:
        """The white space in front of it. List items, table rows and code keep lines of their own."""
        if previous is None:
            return ""
        if self.gap is not None:
            return self.gap
        return "\n" if _OWN_LINE.search(previous.text) or _OWN_LINE.search(self.text) else " "

    def after(self, previous: "SummarySentence | None") -> str:
        """Its text as it is shown after `previous`, with the gap and any mark."""
        return self.gap_after(previous) + (_marked(self.text) if self.marked else self.text)


def _marked(text: str) -> str:
    r"""Add the mark where Markdown will show it.

    Nothing is shown after a row's last bar, and a mark on the same line would break a fence or an underline.

    >>> _marked("It is."), _marked("| a | b |\n|---|---|"), _marked("```\nls\n```")
    ('It is. [unsupported]', '| a | b [unsupported] |\n|---|---|', '```\nls\n```\n[unsupported]')
    """
    if row := re.match(r"\|.*?\S(?=[ \t]*\|[ \t]*\r?(?:\n|$))", text):
        return f"{row[0]} {MARK}{text[row.end() :]}"
    return f"{text}\n{MARK}" if re.search(r"(?:```|~~~|---|===)$", text) else f"{text} {MARK}"


@dataclass
class Stream:
    """An answer whose work is done as `sentences` is read. The other fields are final once it has been.

    Attributes:
        sentences: None at all if there is no answer.
        declined: The reason in that case.
        dropped: What `unsupported="drop"` took out.
        truncated: Whether an LLM's reply was cut off at its token limit.
    """

    sentences: Iterator[SummarySentence]
    declined: Reason = "no_answer"
    dropped: list[SummarySentence] = field(default_factory=list)
    truncated: bool = False

    def summary(self, passages: Sequence[Passage], no_answer_text: str | None = None) -> "Summary":
        """Read all the sentences, and return the finished answer."""
        sentences = tuple(self.sentences)
        return Summary(sentences, passages, self.declined, tuple(self.dropped), self.truncated, no_answer_text)


@dataclass(frozen=True)
class Summary:
    """An answer.

    Attributes:
        sentences: None at all if the sources do not answer.
        dropped: The sentences that `unsupported="drop"` took out.
        truncated: Whether an LLM's reply was cut off at its token limit.
    """

    sentences: tuple[SummarySentence, ...]
    # The sources, for display.
    _passages: Sequence[Passage] = field(default=(), repr=False, compare=False)
    _declined: Reason = field(default="no_answer", repr=False, compare=False)
    dropped: tuple[SummarySentence, ...] = ()
    truncated: bool = False
    _no_answer_text: str | None = field(default=None, repr=False, compare=False)

    @property
    def reason(self) -> Reason:
        """Either "answered", or why there is no answer: "no_answer" or "unreadable"."""
        return "answered" if self.answered else self._declined

    @property
    def answered(self) -> bool:
        """False when the sources do not answer, or the text only says that they do not."""
        return bool(self.sentences) and not is_refusal(self.sentences)

    @property
    def supported(self) -> bool:
        """Whether every sentence is supported."""
        return all(sentence.supported for sentence in self.sentences)

    @property
    def text(self) -> str:
        """The sentences joined, with their marks, or a plain statement that there is no answer."""
        text = "".join(map(SummarySentence.after, self.sentences, (None, *self.sentences)))
        return (text or declined_text(self._declined, self._no_answer_text)) + CUT_OFF * self.truncated

    def _repr_html_(self) -> str:
        """The HTML that a notebook shows."""
        lines = [
            AnswerLine(s.gap_after(previous), s.text, s.supported, list(map(astuple, s.citations)), s.doubted)
            for s, previous in zip(self.sentences, (None, *self.sentences), strict=False)
        ]
        if not lines or self.truncated:
            lines.append(AnswerLine("", CUT_OFF if lines else self.text))
        return summary_html(lines, self._passages)


def is_refusal(sentences: Sequence[SummarySentence]) -> bool:
    """Whether a text declines, and claims nothing besides."""
    return any(s.refusal for s in sentences) and all(s.supported and not s.citations for s in sentences)
