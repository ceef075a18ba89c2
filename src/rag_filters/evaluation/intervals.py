"""Bootstrap intervals. Queries are resampled, since the documents of one list are not independent."""

from collections.abc import Sequence
from random import Random

import numpy as np

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures, ScoredSet, figures, mean_figures

RESAMPLES = 500

# The 95% interval of each figure that is defined.
Intervals = dict[str, tuple[float, float]]


def resampled(examples: Sequence[Example], scored: ScoredSet) -> list[Figures]:
    """The figures of each resample. Every scorer gets the same resamples of a set, so differences are paired."""
    random = Random(examples[0].query)
    found = []
    for _ in range(RESAMPLES):
        rows = random.choices(range(len(examples)), k=len(examples))
        scores, raw = ([part[i] for i in rows] for part in (scored.scores, scored.raw_scores))
        kept = [scored.kept[i] for i in rows] if scored.kept else []
        found.append(figures([examples[i] for i in rows], ScoredSet(scores, raw, kept)))
    return found


def mean_resampled(sets: Sequence[Sequence[Figures]]) -> list[Figures]:
    """The resamples of the mean over several sets."""
    return [mean_figures(one) for one in zip(*sets, strict=True)]


def intervals(resamples: Sequence[Figures]) -> Intervals:
    """The middle 95% of each figure."""
    values = {name: [value for one in resamples if (value := one[name]) is not None] for name in resamples[0]}
    ends = {name: np.percentile(some, (2.5, 97.5)) for name, some in values.items() if some}
    return {name: (float(low), float(high)) for name, (low, high) in ends.items()}
