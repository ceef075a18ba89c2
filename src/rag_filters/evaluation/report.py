"""Scoring sets of examples, and judging the scores: figures, their bootstrap intervals, and plots."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rag_filters.data.examples import Example
from rag_filters.filtering.filter import CrossAttentionFilter

FILTER = "filter"

# A figure is None where it is undefined, such as AUROC on a set with nothing relevant.
Figures = dict[str, float | None]

T = TypeVar("T")

_RESAMPLES = 500

# The 95% interval of each figure that is defined.
Intervals = dict[str, tuple[float, float]]

_MAX_PLOT_COLUMNS = 3


def _kept_counts(scores: ArrayLike, relevant: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """How many relevant and irrelevant documents are kept at each distinct threshold, from the highest down."""
    _, ranks = np.unique(-np.asarray(scores, dtype=float), return_inverse=True)
    labels = np.asarray(relevant, dtype=float)
    return np.bincount(ranks, labels).cumsum(), np.bincount(ranks, 1 - labels).cumsum()


def auroc(scores: ArrayLike, relevant: ArrayLike) -> float:
    """The chance that a relevant document outscores an irrelevant one. A tie counts half.

    >>> auroc([3, 2, 2, 1], [True, True, False, False])
    0.875
    """
    hits, misses = _kept_counts(scores, relevant)
    return float(np.trapezoid(np.r_[0, hits], np.r_[0, misses]) / (hits[-1] * misses[-1]))


def aupr(scores: ArrayLike, relevant: ArrayLike) -> float:
    """Average precision.

    >>> aupr([4, 3, 2, 1], [True, False, False, True])
    0.75
    """
    hits, misses = _kept_counts(scores, relevant)
    return float(np.sum(np.diff(hits, prepend=0) * hits / (hits + misses)) / hits[-1])


def irrelevant_kept(scores: ArrayLike, relevant: ArrayLike, recall: float = 0.95) -> float:
    """The share of irrelevant documents kept by the highest threshold that keeps `recall` of the relevant ones.

    >>> irrelevant_kept([4, 3, 2, 1], [True, False, True, False])
    0.5
    """
    hits, misses = _kept_counts(scores, relevant)
    return float(misses[np.searchsorted(hits, math.ceil(recall * hits[-1] - 1e-9))] / misses[-1])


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
    """Score the examples with the filter and the baselines. The `relative` option applies to them all."""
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
    """Compute a set's figures. Ranking figures pool its documents. Recall is a mean over queries, as in calibration."""
    labels = [label for example in examples for label in example.relevant]
    ranking: dict[str, tuple[Callable[[Any, Any], float], list[list[float]]]] = {
        "auroc": (auroc, scored.scores),
        "raw_auroc": (auroc, scored.raw_scores),
        "aupr": (aupr, scored.scores),
        "irrelevant_kept_at_95": (irrelevant_kept, scored.scores),
    }
    has_both_labels = any(labels) and not all(labels)
    ranking_figures: Figures = {
        name: metric([score for row in rows for score in row], labels) if has_both_labels else None
        for name, (metric, rows) in ranking.items()
    }
    lists = [list(zip(kept, e.relevant, strict=True)) for kept, e in zip(scored.kept, examples, strict=False)]
    return ranking_figures | {
        "recall": _mean([_mean([kept for kept, relevant in pairs if relevant]) for pairs in lists]),
        "irrelevant_dropped": _mean([not kept for pairs in lists for kept, relevant in pairs if not relevant]),
        "dropped": _mean([not kept for pairs in lists for kept, _ in pairs]),
        "empty_lists": _mean([not any(kept) for kept in scored.kept]),
    }


def mean_figures(sets: Sequence[Figures]) -> Figures:
    """Each figure's mean over the sets that have it."""
    return {name: _mean([row[name] for row in sets]) for name in sets[0]}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def bootstrap(items: Sequence[T], seed: int | str = 0) -> Iterator[list[T]]:
    """Resample independent items with replacement. Each resample is as large as the input."""
    random = Random(seed)
    return (random.choices(items, k=len(items)) for _ in range(_RESAMPLES))


def resampled(examples: Sequence[Example], scored: ScoredSet) -> list[Figures]:
    """The figures of each resample. Every scorer gets the same resamples of a set, so differences are paired."""
    resamples = []
    for indices in bootstrap(range(len(examples)), examples[0].query):
        scores, raw = ([part[i] for i in indices] for part in (scored.scores, scored.raw_scores))
        kept = [scored.kept[i] for i in indices] if scored.kept else []
        resamples.append(figures([examples[i] for i in indices], ScoredSet(scores, raw, kept)))
    return resamples


def mean_resampled(sets: Sequence[Sequence[Figures]]) -> list[Figures]:
    """The resamples of the mean over several sets."""
    return [mean_figures(resample) for resample in zip(*sets, strict=True)]


def intervals(resamples: Sequence[Figures]) -> Intervals:
    """The middle 95% of each figure."""
    values = {name: [value for row in resamples if (value := row[name]) is not None] for name in resamples[0]}
    bounds = {name: np.percentile(column, (2.5, 97.5)) for name, column in values.items() if column}
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def tradeoff(examples: Sequence[Example], scored: ScoredSet) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The share of irrelevant documents dropped and the mean recall of a query, as the threshold rises.

    >>> tradeoff([Example("?", (), (True, False, True))], ScoredSet([[0.9, 0.5, 0.1]], []))
    (array([0., 0., 1., 1.]), array([1. , 0.5, 0.5, 0. ]))
    """
    scores = np.concatenate(scored.scores)
    weights = np.array([label / max(sum(example.relevant), 1) for example in examples for label in example.relevant])
    ranks = np.unique(scores, return_inverse=True)[1]
    dropped, lost = (np.append(0, np.bincount(ranks, counts).cumsum()) for counts in (weights == 0, weights))
    return dropped / (dropped[-1] or 1), 1 - lost / (lost[-1] or 1)


def plot_tradeoffs(sets: Mapping[str, tuple[Sequence[Example], Mapping[str, ScoredSet]]], path: Path) -> None:
    """One panel for each set and one line for each scorer, with a dot at the filter's own threshold."""
    from matplotlib.figure import Figure

    columns = min(len(sets), _MAX_PLOT_COLUMNS)
    rows = -(-len(sets) // columns)
    figure = Figure((5 * columns, 4 * rows), layout="constrained")
    for number, (name, (examples, scorers)) in enumerate(sets.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="Irrelevant dropped (%)", ylabel="Recall (%)")
        axes.set_title(name, parse_math=False)
        for scorer, scored in scorers.items():
            dropped, recall = tradeoff(examples, scored)
            (line,) = axes.plot(100 * dropped, 100 * recall, label=scorer)
            point = figures(examples, scored)
            if (x := point["irrelevant_dropped"]) is not None and (y := point["recall"]) is not None:
                axes.plot(100 * x, 100 * y, "o", color=line.get_color())
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
