"""Fitting the blend and its gates on the ranker's cached logits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.summarizing.hqfs.blend import Array, Blend, Cues, Network
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters_training.common.tasks import Task
from rag_filters_training.common.workers import Track, each
from rag_filters_training.hqfs.data import worth
from rag_filters_training.hqfs.recipe import RankerRecipe

_HIDDEN_SIZE = 16
_MAX_ITERATIONS = 150
_MIN_PER_CLASS = 10


def fit_blend(ranker: Ranker, tasks: Sequence[Task], recipe: RankerRecipe, device: torch.device, track: Track) -> Blend:
    """Fit the screen, then the scorer on the screen's shortlists, then the gates on each list's best sentence."""
    torch.manual_seed(recipe.seed)
    tasks = [task for task in tasks if task.sentences]
    sentences, cues, targets = zip(
        *((t.sentences, Cues(t.query, t.sentences), worth(t)) for t in track(tasks, "Cues")), strict=True
    )
    screen = _fit_lists([task_cues.table for task_cues in cues], targets)
    lists = list(zip((task.query for task in tasks), sentences, cues, strict=True))
    shortlists = each(lambda args: ranker.shortlist(*args, screen), lists, device, track, "Reading sentences")
    rows = [
        (task_cues.with_logits(read, logits), target[read])
        for task_cues, target, (read, logits) in zip(cues, targets, shortlists, strict=True)
    ]
    scores = _fit_lists(*zip(*rows, strict=True))
    features = []
    for task_cues, (table, _), (read, logits) in zip(cues, rows, shortlists, strict=True):
        best = int(scores(table).argmax())
        features.append(task_cues.for_gate(read[best], logits[best], logits)[0])
    answerable = np.array([task.answerable for task in tasks])

    def gate(fact: bool, refusals: float) -> Network:
        selected = np.array([task.query.fact == fact and not task.query.general for task in tasks])
        return fit_gate(np.array(features)[selected], answerable[selected], refusals)

    return Blend(screen, scores, gate(True, recipe.fact_refusals), gate(False, recipe.topic_refusals))


def fit_gate(features: Array, answerable: Array, refusals: float) -> Network:
    """Fit a logistic regression that scores the share `refusals` of the answerable rows below 0.

    With too few answerable or unanswerable rows, the gate passes everything.
    """
    if min(answerable.sum(), len(answerable) - answerable.sum()) < _MIN_PER_CLASS:
        return Network([0.0] * features.shape[1], 1.0, [], [], [])
    labels = torch.tensor(answerable, dtype=torch.float32)
    network = _fit(features, 0, lambda logits: functional.binary_cross_entropy_with_logits(logits, labels))
    threshold = float(np.quantile(network(features)[answerable.astype(bool)], refusals))
    return replace(network, bias=network.bias - threshold)


def _fit_lists(tables: Sequence[Array], targets: Sequence[Array]) -> Network:
    """Fit a network by the cross-entropy between each list's targets and the softmax of its scores."""
    pairs = [(table, target / target.sum()) for table, target in zip(tables, targets, strict=True) if target.any()]
    if not pairs:
        raise ValueError("No sentence shares words with its summary, so there is nothing to fit the blend on.")
    list_ids = torch.repeat_interleave(torch.tensor([len(table) for table, _ in pairs]))
    shares = torch.tensor(np.concatenate([target for _, target in pairs]), dtype=torch.float32)

    def loss(scores: Tensor) -> Tensor:
        highest = torch.zeros(len(pairs)).scatter_reduce(0, list_ids, scores.detach(), "amax", include_self=False)
        scores = scores - highest[list_ids]
        totals = torch.zeros(len(pairs)).index_add(0, list_ids, scores.exp())
        return (totals.log().sum() - shares @ scores) / len(pairs)

    return _fit(np.concatenate([table for table, _ in pairs]), _HIDDEN_SIZE, loss)


def _fit(features: Array, width: int, loss: Callable[[Tensor], Tensor]) -> Network:
    rows = torch.tensor(features, dtype=torch.float32)
    size = rows.shape[1]
    weights = [torch.zeros(size), torch.zeros(()), torch.randn(size, width) / 3, torch.zeros(width), torch.zeros(width)]
    linear, bias, hidden, hidden_bias, output = (weight.requires_grad_() for weight in weights)
    optimizer = torch.optim.LBFGS(weights, max_iter=_MAX_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        scores = rows @ linear + bias + torch.tanh(rows @ hidden + hidden_bias) @ output
        total = loss(scores) + 1e-3 * sum(weight.square().sum() for weight in (linear, hidden, output))
        total.backward()
        return total

    optimizer.step(step)
    rounded: list[Any] = [weight.detach().double().round(decimals=5).tolist() for weight in weights]
    return Network(*rounded)
