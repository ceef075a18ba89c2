"""From lists to a calibrated filter: encode them, fit the step and set its threshold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import torch

from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.encoding import ListEncoder
from rag_filters_training.relevance.fitting import fit
from rag_filters_training.relevance.held_out import calibrations, cross_fit, held_out_figures
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.recipe import Recipe


def train_filter(
    base: StoredFilter,
    lists: Sequence[TrainingList],
    recipe: Recipe,
    cache: Path,
    device: torch.device,
    track: Track,
    dtype: str = "float32",
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Train a new step on a model's frozen encoder. Its query-free scorer, if it has one, stays as it is.

    A threshold fitted on the training lists would lose recall elsewhere. So each domain is scored by a step
    fitted without it, and those scores calibrate the final step, which is fitted on everything.

    Returns:
        The filter, and its figures on each held-out domain.
    """
    if len({one.source.domain for one in lists} - {None}) < 2:
        raise ValueError("The recipe needs sources of at least two domains, so that each can be held out in turn.")
    check_enough(sum(any(one.example.relevant) for one in lists if one.source.domain), recipe.recall)
    adapters = dict(base.adapters)
    adapters.pop("query", None)
    base = replace(base, method="summary", query=None, adapters=adapters)
    encoder = ListEncoder(base, recipe.depths, cache, device, dtype)
    settings = replace(encoder.settings, relative_weight=recipe.relative_weight, relative_bounds=recipe.relative_bounds)
    lists = encoder.scorable(lists)
    torch.manual_seed(recipe.seed)
    blank = encoder.blank_step(lists, recipe.heads, track)
    encoded = [encoder.read(one, blank) for one in track(lists, "Reading states")]

    train = partial(fit, blank, recipe=recipe, window_penalty=settings.window_penalty)
    held_out = cross_fit(encoded, [one.source.domain for one in lists], train, settings, track)
    random = Random(recipe.seed)
    useful = ([row for row in domain if any(row.example.relevant)] for domain in held_out.values())
    rows = [row for domain in useful for row in random.sample(domain, min(len(domain), recipe.calibration_lists))]
    found = calibrations(rows, settings, recipe.recall)
    step = train(encoded).to_bytes()
    trained = replace(base, method="query", query=settings, step=step, calibrations={**base.calibrations, **found})
    return trained, {domain: held_out_figures(rows, settings, found) for domain, rows in held_out.items()}
