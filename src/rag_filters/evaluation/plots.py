"""Recall against what is dropped, over every threshold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import ScoredSet, figures

_COLUMNS = 3


def tradeoff(examples: Sequence[Example], scored: ScoredSet) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The share of irrelevant documents dropped and the mean recall of a query, as the threshold rises.

    >>> tradeoff([Example("?", (), (True, False, True))], ScoredSet([[0.9, 0.5, 0.1]], []))
    (array([0., 0., 1., 1.]), array([1. , 0.5, 0.5, 0. ]))
    """
    scores = np.concatenate(scored.scores)
    weights = np.array([label / max(sum(one.relevant), 1) for one in examples for label in one.relevant])
    places = np.unique(scores, return_inverse=True)[1]
    dropped, lost = (np.append(0, np.bincount(places, one).cumsum()) for one in (weights == 0, weights))
    return dropped / (dropped[-1] or 1), 1 - lost / (lost[-1] or 1)


def plot_tradeoffs(sets: Mapping[str, tuple[Sequence[Example], Mapping[str, ScoredSet]]], path: Path) -> None:
    """One panel for each set and one line for each scorer, with a dot at the filter's own threshold."""
    from matplotlib.figure import Figure

    columns = min(len(sets), _COLUMNS)
    rows = -(-len(sets) // columns)
    figure = Figure((5 * columns, 4 * rows), layout="constrained")
    for number, (name, (examples, scorers)) in enumerate(sets.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="Irrelevant dropped (%)", ylabel="Recall (%)")
        axes.set_title(name, parse_math=False)
        for scorer, scored in scorers.items():
            dropped, recall = tradeoff(examples, scored)
            (line,) = axes.plot(100 * dropped, 100 * recall, label=scorer)
            own = figures(examples, scored)
            if (across := own["irrelevant_dropped"]) is not None and (up := own["recall"]) is not None:
                axes.plot(100 * across, 100 * up, "o", color=line.get_color())
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
