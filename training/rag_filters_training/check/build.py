"""From a stock model and a recipe to a checker's folder: draw, train, fit the cut-offs, and write."""

import hashlib
from collections import deque
from pathlib import Path
from statistics import fmean

from rich.progress import Progress

from rag_filters.checking.stored import CheckerSettings, StoredChecker
from rag_filters.models.devices import choose_device
from rag_filters.models.hub import Hub
from rag_filters.models.weights import Weights
from rag_filters_training.check.data import draw
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.check.train import Learner, train
from rag_filters_training.labelled.lists import Library

_LOG_STEPS = 50


def build_checker(
    recipe: CheckRecipe, data: Path, cache: Path, device: str | None, progress: Progress
) -> StoredChecker:
    """Only a run on the same examples, with the same training settings, shares its checkpoint in `cache`."""
    hub, library = Hub(progress=True), Library(data, cache)
    stock = Weights(recipe.model, recipe.revision) if recipe.revision else Weights.stock(recipe.model, hub)
    answers = draw(data, library, recipe.mixture, recipe.epochs, recipe.seed)
    shaping = (stock.identity, recipe.frozen_layers, recipe.rank, recipe.learning_rate, recipe.batch_size, recipe.seed)
    examples = [(one.text, one.query, one.unsupported, [passage.text for passage in one.passages]) for one in answers]
    checkpoint = cache / f"check-{hashlib.sha256(ascii((shaping, examples)).encode()).hexdigest()[:12]}.pt"
    cache.mkdir(parents=True, exist_ok=True)
    task, losses = progress.add_task("Training"), deque[float](maxlen=_LOG_STEPS)

    def on_step(done: int, steps: int, loss: float) -> None:
        losses.append(loss)
        progress.update(task, completed=done, total=steps)
        if done % _LOG_STEPS == 0:
            progress.console.log(f"Step {done} of {steps}: loss {fmean(losses):.3f}")

    learner = Learner(stock.locate(hub), recipe, choose_device(device))
    tokens = train(learner, answers, recipe, checkpoint, on_step)
    encoder = Weights(stock.model, stock.revision, stock.folder, learner.adapter())
    trained = StoredChecker(encoder, learner.head.to_bytes(), CheckerSettings(recipe.frozen_layers))
    del learner
    progress.console.log(f"{tokens} tokens")
    return trained
