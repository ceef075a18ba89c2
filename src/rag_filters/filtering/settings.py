"""The stored settings of the two scorers. With the weights, they decide every score."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from rag_filters.checks import check_choice, check_count, check_number


@dataclass(frozen=True)
class Windowing:
    """The prompt, and how many tokens each of its parts may take."""

    prompt: str = 'If the question is unanswerable, say "unanswerable". Question: {query} Context: {text}'
    query_tokens: int = 128
    heading_tokens: int = 48
    text_tokens: int = 384
    overlap_tokens: int = 64


@dataclass(frozen=True)
class QuerySettings:
    """Query-focused CODE.

    Attributes:
        layers: The encoder layers whose states the step reads, counted from 1.
        windowing: How documents become encoder inputs.
        window_penalty: Times the log of a document's number of windows, taken off its best window's logit.
        relative_weight: The share of the list's best raw score that is taken off every raw score.
        relative_bounds: That best score is first clamped to this range.
    """

    layers: Sequence[int]
    windowing: Windowing = Windowing()
    window_penalty: float = 0.5
    relative_weight: float = 0.5
    relative_bounds: Sequence[float] = (-1.0, 4.0)

    def raw_score(self, logits: Sequence[float]) -> float:
        """A document's raw score from its windows' logits. More windows have more chances of a false match."""
        return max(logits) - self.window_penalty * math.log(len(logits))

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's raw scores to [0, 1].

        The bounds stop a list of junk from lifting itself, and one perfect hit from sinking the other good ones.

        >>> [round(score, 2) for score in QuerySettings([1]).scores([2.0, 1.0], relative=True)]
        [0.73, 0.5]
        """
        low, high = self.relative_bounds
        shift = self.relative_weight * min(max([*raw, low]), high) if relative else 0.0
        return [1 / (1 + math.exp(min(shift - score, 700))) for score in raw]


@dataclass(frozen=True)
class SummarySettings:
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

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's r to r / (r + delta), which is above one half just when r is above delta."""
        if not raw:
            return []
        own = statistics.median(raw) / 2 if self.delta_share is None else self.delta_share * max(raw)
        delta = own if self.delta is None else self.delta
        return [r / (r + delta) if r > 0 else 0.0 for r in raw]
