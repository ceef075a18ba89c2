"""How well scores separate relevant documents from the rest. Relevant is the positive class; all are shares of 1."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _curve(scores: ArrayLike, relevant: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """How many relevant and irrelevant documents are kept at each distinct threshold, from the highest down."""
    _, level = np.unique(-np.asarray(scores, dtype=float), return_inverse=True)
    labels = np.asarray(relevant, dtype=float)
    return np.bincount(level, labels).cumsum(), np.bincount(level, 1 - labels).cumsum()


def auroc(scores: ArrayLike, relevant: ArrayLike) -> float:
    """The chance that a relevant document outscores an irrelevant one. A tie counts half.

    >>> auroc([3, 2, 2, 1], [True, True, False, False])
    0.875
    """
    hits, misses = _curve(scores, relevant)
    return float(np.trapezoid(np.r_[0, hits], np.r_[0, misses]) / (hits[-1] * misses[-1]))


def aupr(scores: ArrayLike, relevant: ArrayLike) -> float:
    """Average precision.

    >>> aupr([4, 3, 2, 1], [True, False, False, True])
    0.75
    """
    hits, misses = _curve(scores, relevant)
    return float(np.sum(np.diff(hits, prepend=0) * hits / (hits + misses)) / hits[-1])


def irrelevant_kept(scores: ArrayLike, relevant: ArrayLike, recall: float = 0.95) -> float:
    """The share of irrelevant documents kept by the highest threshold that keeps `recall` of the relevant ones.

    >>> irrelevant_kept([4, 3, 2, 1], [True, False, True, False])
    0.5
    """
    hits, misses = _curve(scores, relevant)
    return float(misses[np.searchsorted(hits, math.ceil(recall * hits[-1] - 1e-9))] / misses[-1])
