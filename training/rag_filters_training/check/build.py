"""Building a checker from a stock model and a recipe: draw examples, train, and fit the thresholds."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from rich.progress import Progress

from rag_filters.checking.checker import Checker
from rag_filters.checking.stored import CheckerSettings, StoredChecker
from rag_filters.models.devices import choose_device
from rag_filters.models.folders import Weights
from rag_filters.models.hub import Hub
from rag_filters_training.check.data import Answer, draw, validation_sets
from rag_filters_training.check.evaluate import Scored, fit_settings, rates, score
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.check.train import CheckerLearner
from rag_filters_training.common.cache import short_digest
from rag_filters_training.common.trainer import Step, schedule, train
from rag_filters_training.common.workers import each, tracking
from rag_filters_training.labelled.lists import Library

_CARD = Path(__file__).with_name("card.md")


def build_checker(
    recipe: CheckRecipe, data: Path, cache: Path, device: str | None, progress: Progress
) -> StoredChecker:
    """Train a checker. It resumes from a checkpoint in `cache` of the same recipe, or of its first stages."""
    hub, library = Hub(progress=True), Library(data, cache)
    stock = Weights(recipe.model, recipe.revision) if recipe.revision else Weights.stock(recipe.model, hub)
    random = Random(recipe.seed)
    steps: list[Step[Answer]] = []
    checkpoints = []
    for stage in recipe.stages:
        drawn = draw(data, library, stage, random)
        steps += schedule(drawn, stage.learning_rates, recipe.batch_size, recipe.warm_up_steps, len(steps))
        digest = short_digest(stock.identity, recipe.frozen_layers, recipe.rank, recipe.seed, steps)
        checkpoints.append(cache / f"check-{digest}.pt")
    answers, validation = [answer for step in steps for answer in step.examples], validation_sets(data, library)
    cache.mkdir(parents=True, exist_ok=True)
    *earlier, checkpoint = checkpoints
    if not checkpoint.exists() and (start := next(filter(Path.exists, reversed(earlier)), None)):
        shutil.copy(start, checkpoint)
    learner = CheckerLearner(stock.locate(hub), recipe, target := choose_device(device))
    tokens = train(learner, steps, checkpoint, progress)
    encoder = Weights(stock.model, stock.revision, stock.folder, learner.adapter())
    trained = StoredChecker(encoder, learner.head.to_bytes(), CheckerSettings(recipe.frozen_layers))
    del learner
    checker = Checker.load(trained, hub, target, None)
    scored = {}
    for name, examples in validation.items():
        results = each(
            lambda answer: list(score(checker, answer)), examples, target, tracking(progress), f"Validating on {name}"
        )
        scored[name] = [sentence for result in results for sentence in result]
    settings = fit_settings(scored, recipe)
    figures = (_card_row(name, sentences, settings) for name, sentences in scored.items())
    facts = {"model": recipe.model, "examples": len(answers), "tokens": tokens, "threshold": settings.threshold}
    card = _CARD.read_text(encoding="utf-8").format(**facts, figures="\n".join(figures))
    return replace(trained, settings=settings, card=card.encode())


def _card_row(name: str, sentences: Sequence[Scored], settings: CheckerSettings) -> str:
    rejected, caught = (f"{share:.1%}" for share in rates(sentences, settings))
    return f"| {name} | {'-' if all(sentence.false for sentence in sentences) else rejected} | {caught} |"
