"""The stored settings of query-focused CODE. With the weights, they decide every score."""

from collections.abc import Sequence
from dataclasses import dataclass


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
