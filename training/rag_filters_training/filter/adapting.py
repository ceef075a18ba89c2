"""Adapting a trained filter's step to a user's own examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import torch

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.workers import Track
from rag_filters_training.filter.encoding import ListEncoder
from rag_filters_training.filter.fitting import fit
from rag_filters_training.filter.held_out import calibrations, cross_fit, held_out_figures, score
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Recipe, Source

_FOLDS = 5


def adapt_filter(
    stored: StoredFilter, examples: Sequence[Example], recipe: Recipe, cache: Path, device: torch.device, track: Track
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Go on training the step, and calibrate it on scores from five folds of held-out queries.

    Returns:
        The adapted filter, and the held-out figures "before" and "after". Unless AUROC rises, the filter keeps the
        step that it had, and is only calibrated.
    """
    if stored.query is None:
        raise ValueError("This model has no trained step to adapt. Start from 'base' or 'small'.")
    check_enough(sum(any(example.relevant) for example in examples), recipe.recall)
    encoder, settings = ListEncoder(stored, (), cache, device), stored.query
    lists = encoder.scorable([TrainingList(example, Source("examples", len(examples))) for example in examples])
    if all(all(one.example.relevant) for one in lists):
        raise ValueError("Every document is marked relevant. Adapting needs irrelevant ones too.")
    queries = list(dict.fromkeys(one.example.query for one in lists))
    if len(queries) < _FOLDS:
        raise ValueError(f"Adapting needs at least {_FOLDS} different queries, and the examples have {len(queries)}.")
    start = CrossAttentionStep.from_bytes(stored.step)
    encoded = [encoder.read(one, start) for one in track(lists, "Encoding")]

    fold = {query: number % _FOLDS for number, query in enumerate(Random(recipe.seed).sample(queries, len(queries)))}
    train = partial(fit, start, recipe=recipe, window_penalty=settings.window_penalty)
    folds = cross_fit(encoded, [fold[one.example.query] for one in lists], train, settings, track)
    before = [score(start, one, settings) for one in encoded]
    rows = {"before": before, "after": [row for part in folds.values() for row in part]}
    found = {name: calibrations(some, settings, recipe.recall, stored.rule("relative")) for name, some in rows.items()}
    report = {name: held_out_figures(some, settings, found[name]) for name, some in rows.items()}
    if (report["after"]["auroc"] or 0) <= (report["before"]["auroc"] or 0):
        return replace(stored, calibrations={**stored.calibrations, **found["before"]}), report
    step = train(encoded).to_bytes()
    return replace(stored, step=step, calibrations={**stored.calibrations, **found["after"]}), report
