"""From lists to a calibrated filter: encode them, fit the step and set its threshold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import torch

from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import Floor, check_enough
from rag_filters.filtering.focused.settings import FocusedSettings
from rag_filters.filtering.focused.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.answerability import fit_answerability
from rag_filters_training.relevance.encoding import EncodedList, ListEncoder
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
    _check_domains(lists, recipe)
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
    return _calibrated(base, settings, encoded, train, recipe, track)


def refit_filter(
    stored: StoredFilter,
    lists: Sequence[TrainingList],
    recipe: Recipe,
    cache: Path,
    device: torch.device,
    track: Track,
    dtype: str = "float32",
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Go on training a step, teach it answerability, and calibrate both decisions as `train_filter` does the one."""
    if stored.query is None:
        raise ValueError("This model has no trained step. Run `rag-filters-train step` first.")
    _check_domains(lists, recipe)
    encoder, start = ListEncoder(stored, (), cache, device, dtype), CrossAttentionStep.from_bytes(stored.step)
    settings = replace(stored.query, relative_weight=recipe.relative_weight, relative_bounds=recipe.relative_bounds)
    encoded = [encoder.read(one, start) for one in track(encoder.scorable(lists), "Reading states")]

    def train(some: Sequence[EncodedList]) -> CrossAttentionStep:
        return fit_answerability(fit(start, some, recipe, settings.window_penalty), some)

    return _calibrated(stored, settings, encoded, train, recipe, track, Floor(recipe.floor_odds))


def _check_domains(lists: Sequence[TrainingList], recipe: Recipe) -> None:
    if len({one.source.domain for one in lists} - {None}) < 2:
        raise ValueError("The recipe needs sources of at least two domains, so that each can be held out in turn.")
    check_enough(sum(any(one.example.relevant) for one in lists if one.source.domain), recipe.recall)


def _calibrated(
    base: StoredFilter,
    settings: FocusedSettings,
    encoded: Sequence[EncodedList],
    train: Callable[[Sequence[EncodedList]], CrossAttentionStep],
    recipe: Recipe,
    track: Track,
    floor: Floor | None = None,
) -> tuple[StoredFilter, dict[str, Figures]]:
    held_out = cross_fit(encoded, [one.drawn.source.domain for one in encoded], train, settings, track)
    random = Random(recipe.seed)
    useful = ([row for row in domain if any(row.example.relevant)] for domain in held_out.values())
    rows = [row for domain in useful for row in random.sample(domain, min(len(domain), recipe.calibration_lists))]
    found = calibrations(rows, settings, recipe.recall, floor)
    step = train(encoded).to_bytes()
    trained = replace(base, method="query", query=settings, step=step, calibrations={**base.calibrations, **found})
    return trained, {domain: held_out_figures(rows, settings, found) for domain, rows in held_out.items()}
