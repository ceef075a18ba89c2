"""From lists to a calibrated filter: encode them, fit the step and set its threshold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from rag_filters.evaluation.report import Figures
from rag_filters.filtering.settings import FocusedSettings
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.workers import Track
from rag_filters_training.filter.answerability import fit_answerability
from rag_filters_training.filter.encoding import EncodedList, ListEncoder
from rag_filters_training.filter.fitting import fit
from rag_filters_training.filter.held_out import calibrated, check_held_out, cross_fit
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Recipe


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
    # An earlier step's adapter goes with it.
    adapters = {method: one for method, one in base.adapters.items() if not (method == "query" and base.query)}
    base = replace(base, method="query" if base.cross_encoder else "summary", query=None, adapters=adapters)
    encoder = ListEncoder(base, recipe.depths, cache, device, dtype)
    settings, lists = encoder.settings, encoder.scorable(lists)
    encoder.prepare(lists, track)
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
    settings, lists = stored.query, encoder.scorable(lists)
    encoder.prepare(lists, track)
    encoded = [encoder.read(one, start) for one in track(lists, "Reading states")]

    def train(some: Sequence[EncodedList]) -> CrossAttentionStep:
        return fit_answerability(fit(start, some, recipe, settings.window_penalty), some)

    return _calibrated(stored, settings, encoded, train, recipe, track)


def _check_domains(lists: Sequence[TrainingList], recipe: Recipe) -> None:
    if len({one.source.domain for one in lists} - {None}) < 2:
        raise ValueError("The recipe needs sources of at least two domains, so that each can be held out in turn.")
    check_held_out([one for one in lists if one.source.domain], recipe)


def _calibrated(
    base: StoredFilter,
    settings: FocusedSettings,
    encoded: Sequence[EncodedList],
    train: Callable[[Sequence[EncodedList]], CrossAttentionStep],
    recipe: Recipe,
    track: Track,
) -> tuple[StoredFilter, dict[str, Figures]]:
    steps: dict[tuple[int, ...], CrossAttentionStep] = {}

    def fitted(some: Sequence[EncodedList]) -> CrossAttentionStep:
        """Holding out a domain that trains nothing needs no new step."""
        key = tuple(id(one) for one in some if one.drawn.source.trains != "nothing")
        if key not in steps:
            steps[key] = train(some)
        return steps[key]

    held_out = cross_fit(encoded, [one.drawn.source.domain for one in encoded], fitted, settings, track)
    return calibrated(replace(base, step=fitted(encoded).to_bytes()), settings, held_out, recipe)
