"""The paper's measures. Distractors are the positive class; all are shares of 1."""

import numpy as np
from numpy.typing import ArrayLike

from rag_filters.evaluation.metrics import aupr, auroc, irrelevant_kept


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
