"""Scoring sets of examples, and the figures that `rag-filters evaluate` prints, with their bootstrap intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from rag_filters.data.examples import Example
from rag_filters.evaluation.metrics import aupr, auroc, irrelevant_kept
from rag_filters.filtering.filter import CrossAttentionFilter

FILTER = "filter"

# A figure is None where it is undefined, such as AUROC on a set with nothing relevant.
Figures = dict[str, float | None]

RESAMPLES = 500

# The 95% interval of each figure that is defined.
Intervals = dict[str, tuple[float, float]]


@dataclass
class ScoredSet:
    """What one scorer gave each document of each example. A baseline has no threshold, and so no `kept`."""

    scores: list[list[float]] = field(default_factory=list)
    raw_scores: list[list[float]] = field(default_factory=list)
    kept: list[list[bool]] = field(default_factory=list)


def score_set(
    examples: Sequence[Example],
    document_filter: CrossAttentionFilter,
    baselines: Mapping[str, Callable[[Example], list[float]]],
    options: Mapping[str, Any],
    advance: Callable[[], None],
) -> dict[str, ScoredSet]:
    """Run the filter and the baselines on the same rows, all list-relative or all not."""
    sets = {name: ScoredSet() for name in (FILTER, *baselines)}
    for example in examples:
        result = document_filter.filter(example.query, example.passages, **options)
        kept = {passage.index for passage in result.kept}
        sets[FILTER].scores.append(result.scores)
        sets[FILTER].raw_scores.append(result.raw_scores)
        sets[FILTER].kept.append([index in kept for index in range(len(example.passages))])
        for name, baseline in baselines.items():
            raw = baseline(example)
            shift = max(raw) / 2 if options.get("relative", True) else 0.0
            sets[name].scores.append([score - shift for score in raw])
            sets[name].raw_scores.append(raw)
        advance()
    return sets


def figures(examples: Sequence[Example], scored: ScoredSet) -> Figures:
    """Ranking figures pool a set's documents. Recall is a mean over queries, as in calibration."""
    labels = [label for example in examples for label in example.relevant]
    ranking: dict[str, tuple[Callable[[Any, Any], float], list[list[float]]]] = {
        "auroc": (auroc, scored.scores),
        "raw_auroc": (auroc, scored.raw_scores),
        "aupr": (aupr, scored.scores),
        "irrelevant_kept_at_95": (irrelevant_kept, scored.scores),
    }
    mixed = any(labels) and not all(labels)
    found: Figures = {
        name: metric([score for row in rows for score in row], labels) if mixed else None
        for name, (metric, rows) in ranking.items()
    }
    lists = [list(zip(kept, e.relevant, strict=True)) for kept, e in zip(scored.kept, examples, strict=False)]
    return found | {
        "recall": _mean([_mean([kept for kept, relevant in pairs if relevant]) for pairs in lists]),
        "irrelevant_dropped": _mean([not kept for pairs in lists for kept, relevant in pairs if not relevant]),
        "dropped": _mean([not kept for pairs in lists for kept, _ in pairs]),
        "empty_lists": _mean([not any(kept) for kept in scored.kept]),
    }


def mean_figures(sets: Sequence[Figures]) -> Figures:
    """Each figure's mean over the sets that have it."""
    return {name: _mean([one[name] for one in sets]) for name in sets[0]}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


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
