"""Choosing a threshold from a recall target, by conformal risk control.

One threshold makes both decisions. A list's answerability is turned into the highest threshold at which the list
passes, so a document is kept when the lower of that and its own score reaches the threshold. The promise is made
about that lower figure.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress
from statistics import fmean
from typing import NamedTuple

_ROUNDING = 1e-9
# Strictly above one half, because r = delta is dropped.
OWN_CUT_OFF = math.nextafter(0.5, 1)
# Shipped models differ in how many queries calibrate them, from release to release. A target between these must not
# turn into an error for that.
_ALWAYS_MET = 0.99, 0.9995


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


class ScoredList(NamedTuple):
    """An example's scores and labels, with its answerability."""

    scores: Sequence[float]
    relevant: Sequence[bool]
    answerability: float | None = None


@dataclass(frozen=True)
class Floor:
    """How the floor on answerability follows the threshold.

    Attributes:
        odds: The floor's odds are this many times the threshold's. With 0, there is no floor.
        ceiling: A list above this answerability passes at any threshold.
    """

    odds: float = 0.0
    ceiling: float = 1.0

    def bar(self, answerability: float | None) -> float:
        """The highest threshold at which a list passes.

        >>> Floor(odds=3.0).bar(0.5), Floor().bar(0.01)
        (0.25, 1.0)
        """
        if answerability is None or not self.odds or answerability > self.ceiling:
            return 1.0
        return answerability / (answerability + self.odds * (1 - answerability))

    def fitted(self, lists: Iterable[ScoredList], recall: float) -> "Floor":
        """Stop the floor from rising above all of the lists with no answer, where it would only cost recall.

        No other list is looked at, so those that set the threshold stay as good as new ones.
        """
        empty = [one.answerability for one in lists if one.answerability is not None and not any(one.relevant)]
        return replace(self, ceiling=max(empty) if len(empty) >= queries_needed(recall) else 1.0)


class Bar(NamedTuple):
    """What a call's documents and its list must reach."""

    threshold: float
    floor: Floor = Floor()


@dataclass(frozen=True)
class Calibration:
    """The scores that relevant documents got, query by query, and the default recall target.

    With no default target, the scorer's own cut-off is the default.
    """

    scores: Sequence[Sequence[float]]
    recall: float | None
    floor: Floor = Floor()

    @classmethod
    def from_lists(cls, lists: Sequence[ScoredList], recall: float, floor: Floor | None = None) -> "Calibration":
        """Take scored examples. Those with nothing relevant say nothing about recall, but bound the floor."""
        floor = floor.fitted(lists, recall) if floor else Floor()
        scores = [
            [min(score, floor.bar(one.answerability)) for score in compress(one.scores, one.relevant)]
            for one in lists
            if any(one.relevant)
        ]
        check_enough(len(scores), recall)
        return cls(scores, float(recall), floor)

    def threshold(self, recall: float | None = None) -> float:
        """The highest threshold whose expected recall on a new query of the same kind meets the target.

        Recall is the share of a query's relevant documents that are kept. The bound counts one more query
        than was seen, as wholly lost. Enough queries for 0.99 meet a somewhat higher target by keeping everything.

        >>> Calibration([[0.1], [0.2], [0.3], [0.4]], recall=0.6).threshold()
        0.2
        >>> Calibration([[0.5]] * 99, recall=0.95).threshold(0.999)
        0.0
        """
        recall = recall or self.recall
        if recall is None:
            return OWN_CUT_OFF
        low, high = _ALWAYS_MET
        if queries_needed(low) <= len(self.scores) < queries_needed(recall) and recall <= high:
            return 0.0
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
        unanswerable: How many had no relevant document.
        unanswerable_emptied: Of those, or None if there were none.
    """

    queries: int
    target: float
    threshold: float
    recall: float
    irrelevant_dropped: float | None
    dropped: float
    empty_lists: float
    unanswerable: int = 0
    unanswerable_emptied: float | None = None

    @classmethod
    def of(cls, lists: Sequence[ScoredList], calibration: Calibration) -> "CalibrationReport":
        """Take the lists that a calibration was made from."""
        threshold, lists = calibration.threshold(), [one for one in lists if one.scores]
        dropped = [[min(s, calibration.floor.bar(one.answerability)) < threshold for s in one.scores] for one in lists]
        pairs = list(zip(dropped, (one.relevant for one in lists), strict=True))
        irrelevant = [gone for pair in pairs for gone, label in zip(*pair, strict=True) if not label]
        unanswerable = [all(gone) for gone, labels in pairs if not any(labels)]
        return cls(
            len(calibration.scores),
            calibration.recall or 0.0,
            threshold,
            fmean(fmean(score >= threshold for score in query) for query in calibration.scores),
            fmean(irrelevant) if irrelevant else None,
            fmean(gone for row in dropped for gone in row),
            fmean(map(all, dropped)),
            len(unanswerable),
            fmean(unanswerable) if unanswerable else None,
        )

    def __str__(self) -> str:
        """The figures in words."""
        irrelevant = "" if self.irrelevant_dropped is None else f"{self.irrelevant_dropped:.1%} of irrelevant ones and "
        emptied = round((self.unanswerable_emptied or 0) * self.unanswerable)
        unanswerable = f" It empties {emptied} of the {self.unanswerable} lists that have no relevant document."
        return (
            f"A recall of {self.target:g} on {self.queries} queries gives the threshold {self.threshold:.4f}. On these "
            f"examples it keeps {self.recall:.1%} of relevant documents, drops {irrelevant}{self.dropped:.1%} of all, "
            f"and leaves {self.empty_lists:.1%} of the lists empty."
        ) + unanswerable * bool(self.unanswerable)
