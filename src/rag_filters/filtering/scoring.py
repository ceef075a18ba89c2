"""What the filter asks of a scorer, each scorer's settings, and how raw scores become scores in [0, 1]."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.models.tokenizer import Tokenizer

# The default pruning threshold, for a model that has no fitted one.
PRUNING_BAR = 0.02

# Called with how many windows have been read, and how many there are.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Windowing:
    """The prompt, and how many tokens each of its parts may take."""

    prompt: str = 'If the question is unanswerable, say "unanswerable". Question: {query} Context: {text}'
    query_tokens: int = 128
    heading_tokens: int = 48
    text_tokens: int = 384
    overlap_tokens: int = 64

    @classmethod
    def within(cls, room: int) -> "Windowing":
        """The limits for a cross-encoder, which needs no prompt and has `room` tokens for a query and a text."""
        query, heading = 3 * room // 16, room // 16
        return cls("{query} {text}", query, heading, room - query - heading, room // 8)


@dataclass(frozen=True)
class FocusedSettings:
    """Query-focused CODE.

    Attributes:
        layers: The encoder layers whose states the head reads, counted from 1.
        windowing: How documents become encoder inputs.
        window_penalty: This times the log of a document's window count is taken off its best window's logit.
        relative_weight: The share of the list's best raw score that is taken off every raw score.
        relative_bounds: That best score is first clamped to this range.
        pruning_bar: Pruning keeps a unit whose attention density is above this share of the densest unit's.
    """

    layers: Sequence[int]
    windowing: Windowing = Windowing()
    window_penalty: float = 0.5
    relative_weight: float = 0.5
    relative_bounds: Sequence[float] = (-1.0, 4.0)
    pruning_bar: float = PRUNING_BAR


@dataclass(frozen=True)
class CrossEncoderSettings:
    """How a cross-encoder's logits become scores.

    Attributes:
        window_tokens: The longest input, for a model that would take more.
        overlap_tokens: How many tokens neighbouring windows share.
        relative_weight: The share of the list's best logit that is taken off every logit.
        relative_bounds: That best logit is first clamped to this range.
        guessed_threshold: The lowest score that is kept while there is no calibration.
    """

    window_tokens: int = 8192
    overlap_tokens: int = 64
    relative_weight: float = 0.5
    relative_bounds: Sequence[float] = (-1.0, 4.0)
    guessed_threshold: float = 0.01


@dataclass(frozen=True)
class QueryFreeSettings:
    """Query-free CODE.

    Attributes:
        alpha: The power of each attention weight.
        beta: How much more a rare summary token counts.
        delta: A document with r at or below it is irrelevant. With None, see `delta_share`.
        delta_share: With no delta, delta is this share of the list's highest r. With neither, half of its median.
        layer: The cross-attention layer that is read, as a Python index.
        ngram: Whether p(y) counts single tokens (1) or a token with its predecessor (2).
        counts: How often each n-gram occurred in the tuning summaries. Keys are token ids joined by spaces.
        prompt: Text in front of the documents. With None, "summarize:" for T5 and nothing for BART.
        separated: Whether the model's closing token stands between documents too.
        anchored: Whether the summary is written from the one document that has most in common with the others.
        input_tokens: The longest encoder input.
        summary_tokens: The longest summary.
    """

    alpha: float = 0.6
    beta: float = 0.2
    delta: float | None = None
    delta_share: float | None = None
    layer: int = -1
    ngram: int = 1
    counts: Mapping[str, int] = field(default_factory=dict, repr=False)
    prompt: str | None = None
    separated: bool = False
    anchored: bool = False
    input_tokens: int = 1024
    summary_tokens: int = 64

    def __post_init__(self) -> None:
        """Refuse values for which the formula means nothing."""
        check_number("alpha", self.alpha, 0, 10, ends=False)
        check_number("beta", self.beta, 0, 10)
        if self.delta is not None:
            check_number("delta", self.delta, 0)
        if self.delta_share is not None:
            check_number("delta_share", self.delta_share, 0, 1)
        if isinstance(self.layer, bool) or not isinstance(self.layer, Integral):
            raise ValueError(f"layer must be a whole number, such as -1 for the last, got {self.layer!r}.")
        check_choice("ngram", self.ngram, 1, 2)
        check_count("summary_tokens", self.summary_tokens, 1)

    @property
    def tuned(self) -> bool:
        """Whether the cut-off was set, rather than guessed from the list's median."""
        return self.delta is not None or self.delta_share is not None


class Document(NamedTuple):
    """A passage as a scorer reads it."""

    heading: str
    text: str


class ScoringRequest(NamedTuple):
    """A cleaned query, and documents that are distinct, readable and not empty."""

    query: str
    documents: Sequence[Document]


class Reading(NamedTuple):
    """A scorer's output for one document.

    Attributes:
        raw: Its raw score.
        ends: Each token's position, as `token_ends` gives it.
        weights: Each token's attention.
        answer: The log odds that a list answers the query, going by this document. None if the model cannot say.
    """

    raw: float
    ends: NDArray[np.int32]
    weights: NDArray[np.float32]
    answer: float | None = None


class Scorer(Protocol):
    """Gives documents their scores."""

    tokenizer: Tokenizer
    """The model's tokenizer, which also decides what text the model can read."""
    batch_tokens: int
    """About how many tokens are worth scoring at once."""

    def notes(self, request: ScoringRequest) -> list[str]:
        """What the caller should know about how this request will be read."""

    def read(self, requests: Sequence[ScoringRequest], check: Callable[[], None] = ...) -> list[list[Reading]]:
        """A reading of each document of each request. `check` runs before each forward pass, and may raise."""

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's raw scores to [0, 1]."""


@runtime_checkable
class UnitScorer(Protocol):
    """A scorer that gives no token attention. For pruning, it scores each unit of a document separately."""

    def unit_shares(self, raw: Sequence[float]) -> list[float]:
        """Map the raw scores of one document's units to their shares of its attention."""


def sigmoid(logit: float) -> float:
    """Convert a logit to a probability."""
    return 1 / (1 + math.exp(min(-logit, 700)))


def best_window(logits: Sequence[float], penalty: float) -> float:
    """A document's raw score from its windows' logits. More windows have more chances of a false match."""
    return max(logits) - penalty * math.log(len(logits))


def focused_scores(raw: Sequence[float], settings: FocusedSettings, relative: bool) -> list[float]:
    """Map one list's raw scores to [0, 1].

    The bounds stop a list of junk from getting high scores, and one perfect hit from pushing other good ones too low.

    >>> [round(score, 2) for score in focused_scores([2.0, 1.0], FocusedSettings([1]), relative=True)]
    [0.73, 0.5]
    """
    low, high = settings.relative_bounds
    shift = settings.relative_weight * min(max([*raw, low]), high) if relative else 0.0
    return [sigmoid(score - shift) for score in raw]


def query_free_scores(raw: Sequence[float], settings: QueryFreeSettings) -> list[float]:
    """Map one list's r to r / (r + delta), which is above one half just when r is above delta."""
    if not raw:
        return []
    list_delta = statistics.median(raw) / 2 if settings.delta_share is None else settings.delta_share * max(raw)
    delta = list_delta if settings.delta is None else settings.delta
    return [r / (r + delta) if r > 0 else 0.0 for r in raw]


def answerability(answers: Iterable[float | None]) -> float | None:
    """The chance that a list answers the query, from its documents' log odds. Adding junk never changes it.

    >>> answerability([-3.0, 0.0]), answerability([None])
    (0.5, None)
    """
    known = [answer for answer in answers if answer is not None]
    return sigmoid(max(known)) if known else None
