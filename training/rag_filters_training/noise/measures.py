"""The paper's measures. Distractors are the positive class; all are shares of 1."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from rag_filters.evaluation.metrics import aupr, auroc, irrelevant_kept
from rag_filters_training.common.estimates import Estimate, estimate


def detection_figures(scores: ArrayLike, relevant: ArrayLike) -> dict[str, float]:
    """Judge scores that are higher for relevant documents.

    `fpr` is the share of relevant documents lost while 95% of distractors are caught. `irrelevant_kept_at_95` is
    its opposite: the share of distractors kept while 95% of relevant documents are.

    >>> detection_figures([4, 3, 2, 1], [True, False, True, False])["fpr"]
    0.5
    """
    suspicion, distractor = -np.asarray(scores, dtype=float), ~np.asarray(relevant, dtype=bool)
    return {
        "fpr": irrelevant_kept(suspicion, distractor),
        "auroc": auroc(suspicion, distractor),
        "aupr": aupr(suspicion, distractor),
        "irrelevant_kept_at_95": irrelevant_kept(scores, relevant),
    }


def auroc_lead(scores: ArrayLike, others: Sequence[ArrayLike], lists: Sequence[Sequence[bool]]) -> Estimate:
    """How far the AUROC of `scores` is above the mean of the others'. All are judged on the same resampled lists.

    Args:
        scores: One for each document of each list.
        others: The same from a baseline, once for each of its seeds.
        lists: Whether each document of each list is relevant.
    """
    table, relevant = np.array([np.asarray(one) for one in (scores, *others)]), np.concatenate(lists)

    def lead(some: Sequence[np.ndarray]) -> float:
        rows = np.concatenate(some)
        own, *theirs = (auroc(one, relevant[rows]) for one in table[:, rows])
        return own - fmean(theirs)

    return estimate(np.split(np.arange(len(relevant)), np.cumsum([len(one) for one in lists[:-1]], dtype=int)), lead)
