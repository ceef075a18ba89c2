"""From a stock model and a recipe to a filter's folder: draw, train, fit the cut-offs, add the query-free scorer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from rich.progress import Progress

from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import load_minilm
from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.devices import choose_device
from rag_filters.models.files import is_sentence_transformers
from rag_filters.models.hub import Hub
from rag_filters_training.common.cache import short_digest, weights_identity
from rag_filters_training.common.trainer import schedule, train
from rag_filters_training.common.workers import Track, each, tracking
from rag_filters_training.filter import evaluate
from rag_filters_training.filter.lists import TrainingList, draw_lists, soften
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.recipe import FilterRecipe
from rag_filters_training.filter.sources import Data
from rag_filters_training.filter.train import FilterLearner, ListReader

_CARD = Path(__file__).with_name("card.md")


def build_filter(
    recipe: FilterRecipe, folder: Path, cache: Path, device: str | None, progress: Progress, reused: str | None = None
) -> StoredFilter:
    """Train a filter, resuming from `cache`. `reused` names a filter whose query-free scorer is copied."""
    hub, data, target, track = Hub(progress=True), Data(folder, cache), choose_device(device), tracking(progress)
    stock = StoredFilter.open(recipe.model, hub, recipe.revision)
    _check_stock(stock, recipe)
    donor = StoredFilter.open(reused, hub) if reused else None
    if donor and weights_identity(replace(donor, adapters={}), "summary") != weights_identity(stock, "query"):
        raise ValueError(f"{reused} is built on another model, so its query-free scorer does not fit {recipe.model}.")
    validation = validation_lists(recipe, data)
    reader = ListReader(stock, target, recipe.prompt)
    lists = _labelled(
        reader.scorable(draw_lists(recipe.scaled_sources, data, recipe.seed)), recipe, cache, target, track
    )
    random = Random(recipe.seed)
    order = [drawn for _ in range(recipe.passes) for drawn in random.sample(lists, len(lists))]
    learner = FilterLearner(stock, reader, recipe, order)
    training = replace(recipe, validation={"": ()}, recall=0.5, needed_kept=1, query_free=None)
    checkpoint = cache / f"filter-{short_digest(weights_identity(stock, 'query'), training, order)}.pt"
    steps = schedule(order, (1, 0), recipe.batch_size, recipe.warm_up_steps)
    tokens = train(learner, steps, checkpoint, progress, learner.rates)
    trained = learner.stored()
    del learner, reader
    trained, figures = with_cut_offs(trained, validation, recipe, cache, target, track)
    if recipe.query_free and not donor:
        from rag_filters_training.code.build import build_query_free

        named = {name: [Example.parse(row, loc) for loc, row in data.rows(name)] for name in recipe.query_free_data}
        donor = build_query_free(stock, recipe.query_free, named, cache, target, track)
    facts = {"model": recipe.model, "lists": len(lists), "tokens": tokens, "recall": recipe.recall}
    rows = "\n".join(_card_row(name, values) for name, values in figures.items())
    card = _CARD.read_text(encoding="utf-8").format(
        **facts, figures=rows, card=recipe.card.strip(), credits=recipe.credits
    )
    return replace(_with_query_free(trained, donor) if donor else trained, card=card.rstrip().encode() + b"\n")


def validation_lists(recipe: FilterRecipe, data: Data) -> dict[str, list[MarkedExample]]:
    """Each validation domain's lists. Too few to set a threshold are refused."""
    domains = {name: [item.example for item in draw_lists(group, data)] for name, group in recipe.validation.items()}
    check_enough(sum(any(item.relevant) for group in domains.values() for item in group), recipe.recall)
    return domains


def with_cut_offs(
    stored: StoredFilter,
    validation: Mapping[str, Sequence[MarkedExample]],
    recipe: FilterRecipe,
    cache: Path,
    device: torch.device,
    track: Track,
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Fit a filter's rule, calibrations and pruning threshold on validation. Also returns each domain's figures."""
    if (settings := stored.query) is None:
        raise ValueError("This model has no trained head. For a reranker, use `rag-filters calibrate`.")
    runtime = FilterRuntime(stored, device, None)
    domains = {n: evaluate.read_lists(stored, runtime, v, cache / "readings", track) for n, v in validation.items()}
    rows = [row for group in domains.values() for row in group]
    fitted = evaluate.calibrations(rows, settings, recipe.recall, evaluate.fit_rule(domains, settings, recipe.recall))
    stored = replace(stored, calibrations={**stored.calibrations, **fitted})
    bar = evaluate.fit_pruning_bar(stored, runtime, rows, recipe.needed_kept, track) or settings.pruning_bar
    figures = {name: evaluate.figures_at(group, settings, fitted) for name, group in domains.items()}
    return replace(stored, query=replace(settings, pruning_bar=bar)), figures


def _check_stock(stock: StoredFilter, recipe: FilterRecipe) -> None:
    if stock.query or stock.calibrations or stock.adapters:
        raise ValueError(f"{recipe.model} is already trained or has an adapter. Build from its base model, or `adapt`.")
    if recipe.rank and is_sentence_transformers(stock.base_folder):
        raise ValueError("A model that sentence-transformers saved takes no adapter. Set rank = 0 in the recipe.")
    if recipe.query_free and stock.cross_encoder:
        raise ValueError("A cross-encoder has no decoder, so its recipe can have no query_free.")


def _labelled(
    lists: list[TrainingList], recipe: FilterRecipe, cache: Path, device: torch.device, track: Track
) -> list[TrainingList]:
    """The lists with the cross-encoder's soft labels and the teacher's scores, where the recipe asks for them."""
    hub = Hub(progress=True)
    if any(source.soft_labels for source in recipe.sources):
        judge = load_minilm(hub, str(device))
        lists = each(lambda item: soften(item, judge, cache), lists, device, track, "Soft labels")
    if not recipe.teacher:
        return lists
    teacher = StoredFilter.open(recipe.teacher, hub)
    chosen = [i for i, item in enumerate(lists) if item.source.taught]
    examples = [lists[i].example for i in chosen]
    rows = evaluate.read_lists(teacher, FilterRuntime(teacher, device, None), examples, cache / "readings", track)
    if any(row.answerability is None for row in rows):
        raise ValueError(f"The teacher {recipe.teacher} has no answerability. Use a filter that `build` made.")
    taught = {i: (*row.raw, _logit(row.answerability or 0)) for i, row in zip(chosen, rows, strict=True)}
    return [replace(item, taught=taught.get(i, ())) for i, item in enumerate(lists)]


def _logit(chance: float) -> float:
    return math.log((chance + 1e-6) / (1 + 1e-6 - chance))


def _with_query_free(stored: StoredFilter, donor: StoredFilter) -> StoredFilter:
    adapters, calibrations = dict(stored.adapters), dict(stored.calibrations)
    if "summary" in donor.adapters:
        adapters["summary"] = donor.adapters["summary"]
    if "summary" in donor.calibrations:
        calibrations["summary"] = donor.calibrations["summary"]
    return replace(stored, query_free=donor.query_free, adapters=adapters, calibrations=calibrations)


def _card_row(name: str, figures: Figures) -> str:
    shares = (figures[key] for key in ("auroc", "recall", "irrelevant_dropped"))
    return f"| {name} | {' | '.join('-' if share is None else f'{share:.1%}' for share in shares)} |"
