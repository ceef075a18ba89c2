"""Choosing a threshold from a recall target, by conformal risk control.

A list's answerability must reach a floor, and a document's score must reach a threshold that rises with the list's best
raw score. The recall guarantee covers both: when the threshold is chosen, a calibration query whose list the floor
empties counts as having no recall.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress
from statistics import fmean
from typing import NamedTuple

_EPSILON = 1e-9
# Strictly above one half, because r = delta is dropped.
UNCALIBRATED_THRESHOLD = math.nextafter(0.5, 1)
# With too few queries to let the floor empty one, the floor is their lowest answerability divided by this.
_FLOOR_MARGIN = 10


def queries_needed(recall: float) -> int:
    """The fewest queries with a relevant document that can support a recall target.

    >>> queries_needed(0.95), queries_needed(0.99)
    (19, 99)
    """
    return max(1, math.ceil((1 - _EPSILON) / (1 - recall) - 1))


def check_enough(queries: int, recall: float) -> None:
    """Refuse a recall target that so few queries cannot support."""
    if queries < queries_needed(recall):
        raise ValueError(
            f"recall={recall} needs a calibration on at least {queries_needed(recall)} queries that have a relevant "
            f"document, and this one has {queries}. Calibrate on more examples, or lower the target."
        )


class ScoredList(NamedTuple):
    """An example's scores and labels, with its answerability and its best raw score."""

    scores: Sequence[float]
    relevant: Sequence[bool]
    answerability: float | None = None
    best: float = 0.0


@dataclass(frozen=True)
class Rule:
    """The settings of the threshold and the floor that are fitted on validation domains, before any calibration.

    Attributes:
        weight: The threshold's log odds rise by this many times the list's best raw score.
        bounds: That score is first clamped to this range.
        emptied: The share of the lists with an answer that the floor may empty. With 0, there is no floor.
    """

    weight: float = 0.0
    bounds: Sequence[float] = (0.0, 0.0)
    emptied: float = 0.0

    def shifted(self, chance: float, best: float, sign: int = 1) -> float:
        """Shift a threshold for one list. With `sign=-1`, map a score to the highest unshifted threshold it passes.

        >>> round(Rule(0.5, (-2, 2)).shifted(0.5, best=9.0), 2)
        0.73
        """
        factor = math.exp(sign * self.weight * min(max(best, self.bounds[0]), self.bounds[1]))
        return chance if factor == 1 else chance * factor / (chance * factor + 1 - chance)


DEFAULT_RULE = Rule(emptied=0.01)


class Thresholds(NamedTuple):
    """A score threshold and an answerability floor. With `keeps_best`, a list above the floor keeps its top result."""

    threshold: float
    floor: float = 0.0
    rule: Rule = Rule()
    keeps_best: bool = False

    def passes(self, answerability: float | None) -> bool:
        """Whether a list is above the floor."""
        return answerability is None or answerability >= self.floor

    def lowest_kept(self, scores: Sequence[float], best: float) -> float:
        """The threshold of one list, from its scores and its best raw score."""
        threshold = self.rule.shifted(self.threshold, best)
        return min(threshold, max(scores, default=1.0)) if self.keeps_best else threshold

    def kept(self, example: ScoredList) -> list[bool]:
        """Whether each document is kept."""
        threshold = self.lowest_kept(example.scores, example.best)
        return [self.passes(example.answerability) and score >= threshold for score in example.scores]


@dataclass(frozen=True)
class Calibration:
    """The scores of calibration queries that have an answer, and the default recall target.

    Attributes:
        scores: For each query, the highest threshold that each of its relevant documents passes.
        recall: With none, the scorer's own cut-off is the default.
        rule: The rule under which those thresholds were computed.
        answerabilities: One for each query, if there is a floor. The queries are then sorted by it, ascending.
    """

    scores: Sequence[Sequence[float]]
    recall: float | None
    rule: Rule = Rule()
    answerabilities: Sequence[float] = ()

    @classmethod
    def from_lists(cls, lists: Sequence[ScoredList], recall: float, rule: Rule = Rule()) -> "Calibration":
        """Calibrate on scored examples. Those with no relevant document say nothing about recall, and are skipped."""
        useful = sorted((row for row in lists if any(row.relevant)), key=lambda row: row.answerability or 0)
        check_enough(len(useful), recall)
        # Rounding down keeps a document whose score set the threshold.
        slack = 1 - _EPSILON * bool(rule.weight)
        scores = [[slack * rule.shifted(x, row.best, -1) for x in compress(row.scores, row.relevant)] for row in useful]
        chances = tuple(row.answerability for row in useful if row.answerability is not None)
        return cls(scores, float(recall), rule, chances if rule.emptied and len(chances) == len(useful) else ())

    def bar(self, recall: float | None = None) -> Thresholds:
        """The floor, and the highest threshold whose expected recall on a new query of the same kind meets the target.

        Recall is the share of a query's relevant documents that are kept. The bound counts one extra, unseen query
        as having no recall. The floor may use up half of the loss that the target still allows.

        >>> Calibration([[0.1], [0.2], [0.3], [0.4]], recall=0.6).bar().threshold
        0.2
        """
        recall = recall or self.recall
        if recall is None:
            return Thresholds(UNCALIBRATED_THRESHOLD)
        check_enough(count := len(self.scores), recall)
        allowed = (1 - recall) * (count + 1) - 1 + _EPSILON
        chances, may_empty, lost, floor = self.answerabilities, 0, 0, 0.0
        if chances and (may_empty := int(min(self.rule.emptied * (count + 1) + _EPSILON, allowed / 2))):
            lost, floor = may_empty, chances[may_empty - 1]
        elif len(chances) > 1:
            # A query is lost if the floor that the others set would empty it.
            lost, floor = int(chances[0] < chances[1] / _FLOOR_MARGIN), chances[0] / _FLOOR_MARGIN
        if lost > allowed:
            return Thresholds(0.0)
        if lost not in self._loss_cache:
            shares = sorted((score, 1 / len(query)) for query in self.scores[lost:] for score in query)
            self._loss_cache[lost] = [score for score, _ in shares], list(accumulate(share for _, share in shares))
        scores, losses = self._loss_cache[lost]
        return Thresholds(
            scores[min(bisect_right(losses, allowed - lost), len(scores) - 1)], floor, self.rule, may_empty > 0
        )

    @cached_property
    def _loss_cache(self) -> dict[int, tuple[list[float], list[float]]]:
        """A cache by the number of emptied queries: the others' sorted scores, and the cumulative recall loss."""
        return {}


@dataclass(frozen=True)
class CalibrationReport:
    """What a new list-relative threshold does to the examples that it was set on. Figures are shares of 1.

    Attributes:
        queries: How many had a relevant document.
        target: The recall that was asked for.
        threshold: The lowest score that is kept, in a list whose best raw score is 0.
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
        """Report on the lists that a calibration was made from."""
        bar, lists = calibration.bar(), [example for example in lists if example.scores]
        dropped = [[not kept for kept in bar.kept(example)] for example in lists]
        pairs = list(zip(dropped, (example.relevant for example in lists), strict=True))
        irrelevant = [gone for pair in pairs for gone, label in zip(*pair, strict=True) if not label]
        unanswerable = [all(gone) for gone, labels in pairs if not any(labels)]
        return cls(
            len(calibration.scores),
            calibration.recall or 0.0,
            bar.threshold,
            fmean(1 - fmean(compress(gone, labels)) for gone, labels in pairs if any(labels)),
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
