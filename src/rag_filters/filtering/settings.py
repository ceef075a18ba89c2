"""The stored settings of each scorer. With the weights, they decide every score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from rag_filters.checks import check_choice, check_count, check_number

# For a model with no fitted one.
PRUNING_BAR = 0.02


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
        """For a cross-encoder, which needs no prompt, and has so many tokens for a query and a text together."""
        query, heading = 3 * room // 16, room // 16
        return cls("{query} {text}", query, heading, room - query - heading, room // 8)


@dataclass(frozen=True)
class FocusedSettings:
    """Query-focused CODE.

    Attributes:
        layers: The encoder layers whose states the head reads, counted from 1.
        windowing: How documents become encoder inputs.
        window_penalty: Times the log of a document's number of windows, taken off its best window's logit.
        relative_weight: The share of the list's best raw score that is taken off every raw score.
        relative_bounds: That best score is first clamped to this range.
        pruning_bar: Pruning keeps a unit whose attention is this dense, beside the densest unit's.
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
        """Whether the cut-off was chosen, and is no guess."""
        return self.delta is not None or self.delta_share is not None
