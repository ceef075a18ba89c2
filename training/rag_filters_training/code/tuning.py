"""Choosing alpha, beta and delta from cached attentions. No weights change."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rag_filters.evaluation.report import aupr, auroc, irrelevant_kept
from rag_filters.filtering.calibration import Calibration, check_enough
from rag_filters.filtering.code import Frequencies, code_scores, membership, ngram_keys
from rag_filters.filtering.scoring import QueryFreeSettings, query_free_scores
from rag_filters_training.code.readings import SampleAttention
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.common.reports import Estimate, estimate

# With alpha = 0, every document of a sample would get the same score.
ALPHAS = tuple(step / 10 for step in range(1, 21))
BETAS = tuple(step / 10 for step in range(21))
_TARGET_TPR = 0.95


def detection_figures(scores: ArrayLike, relevant: ArrayLike) -> dict[str, float]:
    """Compute the detection metrics of scores that are higher for relevant documents.

    `fpr` is the share of relevant documents lost while 95% of distractors are caught. `irrelevant_kept_at_95` is
    its opposite: the share of distractors kept while 95% of relevant documents are kept.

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
    table, relevant = np.array([np.asarray(run) for run in (scores, *others)]), np.concatenate(lists)

    def lead(resampled: Sequence[np.ndarray]) -> float:
        rows = np.concatenate(resampled)
        ours, *baselines = (auroc(run, relevant[rows]) for run in table[:, rows])
        return ours - fmean(baselines)

    return estimate(np.split(np.arange(len(relevant)), np.cumsum([len(row) for row in lists[:-1]], dtype=int)), lead)


@dataclass(frozen=True)
class Tuning:
    """The chosen settings and how they were chosen, all on the tuning samples.

    Attributes:
        settings: With alpha, beta, the n-gram counts and delta.
        calibration: The relevant documents' scores, which `recall=` needs.
        grid: The figures at each (alpha, beta).
        layers: The figures of each decoder layer at the chosen point.
    """

    settings: QueryFreeSettings
    calibration: Calibration
    grid: dict[tuple[float, float], dict[str, float]]
    layers: list[dict[str, float]]


def tune(readings: Sequence[SampleAttention], settings: QueryFreeSettings, recipe: NoiseRecipe) -> Tuning:
    """Find the alpha and beta with the lowest FPR at 95% TPR, with AUROC breaking ties, and set delta for them.

    With a recall target, the filter works at the other end of the ROC curve, so `irrelevant_kept_at_95` replaces FPR.
    """
    counts = Counter(key for reading in readings for size in (1, 2) for key in ngram_keys(reading.summary, size))
    settings = replace(settings, counts=dict(counts), delta=None, delta_share=None)
    relevant = labels(readings)

    def pooled(lists: Sequence[Tensor]) -> Tensor:
        return torch.cat([r / r.amax(dim=-1, keepdim=True) if recipe.delta_from_list else r for r in lists], dim=-1)

    frequencies = Frequencies(settings.counts, settings.ngram)
    surface = pooled([_grid_scores(reading, frequencies, settings.layer) for reading in readings]).flatten(0, 1)
    grid = {point: detection_figures(r, relevant) for point, r in zip(product(ALPHAS, BETAS), surface, strict=True)}
    metric = "irrelevant_kept_at_95" if recipe.recall else "fpr"
    alpha, beta = min(grid, key=lambda point: (grid[point][metric], -grid[point]["auroc"]))
    settings = replace(settings, alpha=alpha, beta=beta)

    lists = raw_scores(readings, settings)
    distractors = pooled(lists)[~torch.tensor(relevant)].sort().values
    delta = float(distractors[math.ceil(_TARGET_TPR * len(distractors) - 1e-9) - 1])
    settings = replace(settings, delta_share=delta) if recipe.delta_from_list else replace(settings, delta=delta)
    scores = [
        [
            round(score, 6)
            for score, label in zip(query_free_scores(r.tolist(), settings), reading.sample.relevant, strict=True)
            if label
        ]
        for r, reading in zip(lists, readings, strict=True)
    ]
    if recipe.recall:
        check_enough(len(scores), recipe.recall)
    by_layer = (raw_scores(readings, replace(settings, layer=layer)) for layer in range(len(readings[0].attention)))
    layers = [detection_figures(pooled(layer_scores), relevant) for layer_scores in by_layer]
    return Tuning(settings, Calibration(scores, recipe.recall or None), grid, layers)


def raw_scores(readings: Sequence[SampleAttention], settings: QueryFreeSettings) -> list[Tensor]:
    """Each sample's r, as the filter computes it."""
    frequencies = Frequencies(settings.counts, settings.ngram)
    return [
        code_scores(
            reading.attention[settings.layer],
            torch.tensor(frequencies.of(reading.summary)),
            membership(reading.sample.owners),
            settings.alpha,
            settings.beta,
        )
        for reading in readings
    ]


def labels(readings: Sequence[SampleAttention]) -> list[bool]:
    """Whether each document of each sample is relevant."""
    return [label for reading in readings for label in reading.sample.relevant]


def _grid_scores(reading: SampleAttention, frequencies: Frequencies, layer: int) -> Tensor:
    """Each document's r at every (alpha, beta) of the grid, shape (alphas, betas, documents)."""
    mask = membership(reading.sample.owners).float()
    means = (reading.attention[layer] ** torch.tensor(ALPHAS)[:, None, None]) @ (mask.T / mask.sum(dim=1))
    rarity = torch.tensor(frequencies.of(reading.summary)) ** -torch.tensor(BETAS)[:, None]
    return rarity @ means / len(reading.summary)
