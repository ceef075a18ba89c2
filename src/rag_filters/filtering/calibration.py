"""Choosing a threshold from a recall target, by conformal risk control."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

_ROUNDING = 1e-9


def queries_needed(recall: float) -> int:
    """The fewest queries with a relevant document that can support a recall target.

    >>> queries_needed(0.95), queries_needed(0.99)
    (19, 99)
    """
    return max(1, math.ceil((1 - _ROUNDING) / (1 - recall) - 1))


def check_enough(queries: int, recall: float) -> None:
    """Refuse a recall target that so few queries cannot support."""
    if queries < queries_needed(recall):
        raise ValueError(
            f"recall={recall} needs a calibration on at least {queries_needed(recall)} queries that have a relevant "
            f"document, and this one has {queries}. Calibrate on more examples, or lower the target."
        )


@dataclass(frozen=True)
class Calibration:
    """The scores that relevant documents got, query by query, and the default recall target."""

    scores: Sequence[Sequence[float]]
    recall: float

    @classmethod
    def from_lists(cls, lists: Iterable[tuple[Sequence[float], Sequence[bool]]], recall: float) -> "Calibration":
        """Take each list's (scores, labels). Lists with nothing relevant say nothing about recall."""
        scores = [[s for s, relevant in zip(*pair, strict=True) if relevant] for pair in lists if any(pair[1])]
        check_enough(len(scores), recall)
        return cls(scores, float(recall))

    def threshold(self, recall: float | None = None) -> float:
        """The highest threshold whose expected recall on a new query of the same kind meets the target.

        Recall is the share of a query's relevant documents that are kept. The bound counts one more query
        than was seen, as wholly lost.

        >>> Calibration([[0.1], [0.2], [0.3], [0.4]], recall=0.6).threshold()
        0.2
        """
        recall = self.recall if recall is None else recall
        check_enough(len(self.scores), recall)
        scores, losses = self._losses
        allowed = (1 - recall) * (len(self.scores) + 1) - 1
        return scores[min(bisect_right(losses, allowed + _ROUNDING), len(scores) - 1)]

    @cached_property
    def _losses(self) -> tuple[list[float], list[float]]:
        """All scores, ascending, and how many queries' worth of recall is lost by dropping up to each."""
        shares = sorted((score, 1 / len(query)) for query in self.scores for score in query)
        return [score for score, _ in shares], list(accumulate(share for _, share in shares))
