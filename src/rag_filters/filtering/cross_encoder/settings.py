"""The stored settings of a cross-encoder. With the weights, they decide every score."""

from collections.abc import Sequence
from dataclasses import dataclass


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
