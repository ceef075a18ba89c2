"""From a recipe to a calibrated filter: draw lists, encode them, fit the step and set its threshold."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from rag_filters.evaluation.report import Figures, ScoredSet, figures
from rag_filters.examples import Example
from rag_filters.filtering.calibration import Calibration, check_enough
from rag_filters.filtering.cleaning import clean
from rag_filters.filtering.settings import QuerySettings
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter, calibration_name
from rag_filters.filtering.windows import Window, WindowCutter
from rag_filters.models.encoders import load_encoder
from rag_filters.models.vocabulary import Vocabulary
from rag_filters_training.relevance.fitting import EncodedList, compact, fit, raw_scores
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.recipe import Recipe
from rag_filters_training.relevance.states import StateCache

# Wraps the items of one stage, so that the caller can show progress.
Track = Callable[[Sequence[Any], str], Iterable[Any]]


@dataclass(frozen=True)
class HeldOut:
    """A list, and the raw scores that it got from a step fitted without its domain."""

    example: Example
    raw: list[float]


def train_filter(
    base: StoredFilter, lists: Sequence[TrainingList], recipe: Recipe, cache: Path, device: torch.device, track: Track
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Train a step on a base model's frozen encoder.

    A threshold fitted on the training lists would lose recall elsewhere. So each domain is scored by a step
    fitted without it, and those scores calibrate the final step, which is fitted on everything.

    Returns:
        The filter, and its figures on each held-out domain.
    """
    domains = sorted({one.source.domain for one in lists if one.source.domain})
    if len(domains) < 2:
        raise ValueError("The recipe needs sources of at least two domains, so that each can be held out in turn.")
    check_enough(sum(any(one.example.relevant) for one in lists if one.source.domain), recipe.recall)
    settings, blank, encoded = encode_lists(base, lists, recipe, cache, device, track)

    held_out: dict[str, list[HeldOut]] = {}
    for domain in track(domains, "Holding out each domain"):
        step = fit(blank, [one for one in encoded if one.source.domain != domain], recipe, settings.window_penalty)
        with torch.no_grad():
            held_out[domain] = [
                HeldOut(drawn.example, raw_scores(step, [one], settings.window_penalty).tolist())
                for drawn, one in zip(lists, encoded, strict=True)
                if one.source.domain == domain
            ]
    calibrations = {
        calibration_name("query", relative): _calibrate(held_out, settings, relative, recipe)
        for relative in (True, False)
    }
    step = fit(blank, encoded, recipe, settings.window_penalty)
    trained = replace(base, method="query", query=settings, step=step.to_bytes(), calibrations=calibrations, card=b"")
    threshold = calibrations[calibration_name("query", relative=True)].threshold()
    return trained, {domain: _figures(rows, settings, threshold) for domain, rows in held_out.items()}


def encode_lists(
    base: StoredFilter, lists: Sequence[TrainingList], recipe: Recipe, cache: Path, device: torch.device, track: Track
) -> tuple[QuerySettings, CrossAttentionStep, list[EncodedList]]:
    """The scorer's settings, an untrained step that standardises these states, and the lists as it sees them."""
    encoder = load_encoder(base.base_folder, device, torch.float32)
    settings = QuerySettings(layers=sorted({max(1, round(share * encoder.depth)) for share in recipe.depths}))
    cutter = WindowCutter(Vocabulary.load(base.base_folder), settings.windowing)
    states = StateCache(cache / _identity(base), encoder, settings.layers)
    documents = [_cut(one.example, cutter) for one in lists]
    windows = [[window for document in one for window in document] for one in documents]

    def stacked(some: Sequence[Window]) -> Tensor:
        return torch.cat([torch.stack(states.states(window.ids)) for window in some], dim=1).float()

    sums = torch.zeros(2, len(settings.layers), encoder.width, dtype=torch.float64)
    for some in track(windows, "Encoding"):
        layers = stacked(some)
        sums += torch.stack([layers.sum(dim=1), layers.square().sum(dim=1)])
    mean, square = sums / sum(len(window.ids) for some in windows for window in some)
    torch.manual_seed(recipe.seed)
    blank = CrossAttentionStep.initial(mean.float(), (square - mean**2).clamp(min=1e-8).sqrt().float(), recipe.heads)

    encoded = []
    for one, cut, some in zip(lists, documents, track(windows, "Reading states"), strict=True):
        seen = compact(blank.read(some, stacked(some).unbind(), cutter.vocabulary))
        encoded.append(EncodedList(seen, list(map(len, cut)), one.example.relevant, one.source))
    return settings, blank, encoded


def _identity(base: StoredFilter) -> str:
    """Names the encoder's weights, so that one model never reads another's states."""
    if base.base_revision:
        return base.base_revision
    digest = hashlib.sha256()
    for path in sorted(base.base_folder.glob("model*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def _cut(example: Example, cutter: WindowCutter) -> list[list[Window]]:
    query = cutter.fit_query(cutter.vocabulary.encode(clean(example.query)))
    documents = [list(cutter.cut(query, clean(passage.heading), clean(passage.text))) for passage in example.passages]
    if not all(documents):
        raise ValueError(f"The list for the query {example.query!r} has an empty document. Remove it.")
    return documents


def _calibrate(
    held_out: dict[str, list[HeldOut]], settings: QuerySettings, relative: bool, recipe: Recipe
) -> Calibration:
    random = Random(recipe.seed)
    useful = ([row for row in domain if any(row.example.relevant)] for domain in held_out.values())
    rows = [row for domain in useful for row in random.sample(domain, min(len(domain), recipe.calibration_lists))]
    scored = (([round(s, 6) for s in settings.scores(row.raw, relative)], row.example.relevant) for row in rows)
    return Calibration.from_lists(scored, recipe.recall)


def _figures(rows: Sequence[HeldOut], settings: QuerySettings, threshold: float) -> Figures:
    scores = [settings.scores(row.raw, relative=True) for row in rows]
    kept = [[score >= threshold for score in row] for row in scores]
    return figures([row.example for row in rows], ScoredSet(scores, [row.raw for row in rows], kept))
