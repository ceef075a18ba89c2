"""Choosing a threshold from a recall target, by conformal risk control."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from statistics import fmean

_ROUNDING = 1e-9
# Strictly above one half, because r = delta is dropped.
OWN_CUT_OFF = math.nextafter(0.5, 1)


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
    """The scores that relevant documents got, query by query, and the default recall target.

    With no default target, the scorer's own cut-off is the default.
    """

    scores: Sequence[Sequence[float]]
    recall: float | None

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
        recall = recall or self.recall
        if recall is None:
            return OWN_CUT_OFF
        check_enough(len(self.scores), recall)
        scores, losses = self._losses
        allowed = (1 - recall) * (len(self.scores) + 1) - 1
        return scores[min(bisect_right(losses, allowed + _ROUNDING), len(scores) - 1)]

    @cached_property
    def _losses(self) -> tuple[list[float], list[float]]:
        """All scores, ascending, and how many queries' worth of recall is lost by dropping up to each."""
        shares = sorted((score, 1 / len(query)) for query in self.scores for score in query)
        return [score for score, _ in shares], list(accumulate(share for _, share in shares))


@dataclass(frozen=True)
class CalibrationReport:
    """What a new list-relative threshold does to the examples that it was set on. Figures are shares of 1.

    Attributes:
        queries: How many had a relevant document.
        target: The recall that was asked for.
        threshold: The lowest score that is kept.
        recall: On these queries. It is a little above the target, so that new queries meet it.
        irrelevant_dropped: Of the irrelevant documents, or None if there were none.
        dropped: Of all documents.
        empty_lists: Of all lists.
    """

    queries: int
    target: float
    threshold: float
    recall: float
    irrelevant_dropped: float | None
    dropped: float
    empty_lists: float

    @classmethod
    def of(cls, lists: Sequence[tuple[Sequence[float], Sequence[bool]]], target: float) -> "CalibrationReport":
        """Take each list's (scores, labels)."""
        calibration = Calibration.from_lists(lists, target)
        threshold = calibration.threshold()
        verdicts = [(score < threshold, label) for pair in lists for score, label in zip(*pair, strict=True)]
        irrelevant = [dropped for dropped, label in verdicts if not label]
        return cls(
            len(calibration.scores),
            calibration.recall or target,
            threshold,
            fmean(fmean(score >= threshold for score in query) for query in calibration.scores),
            fmean(irrelevant) if irrelevant else None,
            fmean(dropped for dropped, _ in verdicts),
            fmean(max(scores) < threshold for scores, _ in lists if scores),
        )

    def __str__(self) -> str:
        """The figures in words."""
        irrelevant = "" if self.irrelevant_dropped is None else f"{self.irrelevant_dropped:.1%} of irrelevant ones and "
        return (
            f"A recall of {self.target:g} on {self.queries} queries gives the threshold {self.threshold:.4f}. On these "
            f"examples it keeps {self.recall:.1%} of relevant documents, drops {irrelevant}{self.dropped:.1%} of all, "
            f"and leaves {self.empty_lists:.1%} of the lists empty."
        )
