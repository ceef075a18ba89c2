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

_HIDDEN = 16
_STEPS = 150
_FEWEST_OF_A_KIND = 10


def fit_blend(ranker: Ranker, tasks: Sequence[Task], recipe: RankerRecipe, device: torch.device, track: Track) -> Blend:
    """The screen, then the scores of what it lets through, then the gates on the best of those."""
    torch.manual_seed(recipe.seed)
    tasks = [task for task in tasks if task.sentences]
    sentences, cues, targets = zip(
        *((t.sentences, Cues(t.query, t.sentences), worth(t)) for t in track(tasks, "Cues")), strict=True
    )
    screen = _fit_lists([one.table for one in cues], targets)
    lists = list(zip((task.query for task in tasks), sentences, cues, strict=True))
    best_of = each(lambda one: ranker.shortlist(*one, screen), lists, device, track, "Reading sentences")
    rows = [
        (own.with_logits(read, logits), target[read])
        for own, target, (read, logits) in zip(cues, targets, best_of, strict=True)
    ]
    scores = _fit_lists(*zip(*rows, strict=True))
    features = []
    for own, (table, _), (read, logits) in zip(cues, rows, best_of, strict=True):
        best = int(scores(table).argmax())
        features.append(own.for_gate(read[best], logits[best], logits)[0])
    answerable = np.array([task.answerable for task in tasks])

    def gate(fact: bool, refusals: float) -> Network:
        own = np.array([task.query.fact == fact and not task.query.general for task in tasks])
        return fit_gate(np.array(features)[own], answerable[own], refusals)

    return Blend(screen, scores, gate(True, recipe.fact_refusals), gate(False, recipe.topic_refusals))


def fit_gate(features: Array, answerable: Array, refusals: float) -> Network:
    """A logistic regression that puts so many answerable rows below 0. With too few of either kind, it passes all."""
    if min(answerable.sum(), len(answerable) - answerable.sum()) < _FEWEST_OF_A_KIND:
        return Network([0.0] * features.shape[1], 1.0, [], [], [])
    labels = torch.tensor(answerable, dtype=torch.float32)
    network = _fit(features, 0, lambda logits: functional.binary_cross_entropy_with_logits(logits, labels))
    bar = float(np.quantile(network(features)[answerable.astype(bool)], refusals))
    return replace(network, bias=network.bias - bar)


def _fit_lists(tables: Sequence[Array], targets: Sequence[Array]) -> Network:
    """Cross-entropy between each list's targets and the softmax of its scores."""
    pairs = [(table, target / target.sum()) for table, target in zip(tables, targets, strict=True) if target.any()]
    if not pairs:
        raise ValueError("No sentence shares words with its summary, so there is nothing to fit the blend on.")
    owners = torch.repeat_interleave(torch.tensor([len(table) for table, _ in pairs]))
    wanted = torch.tensor(np.concatenate([target for _, target in pairs]), dtype=torch.float32)

    def loss(scores: Tensor) -> Tensor:
        highest = torch.zeros(len(pairs)).scatter_reduce(0, owners, scores.detach(), "amax", include_self=False)
        scores = scores - highest[owners]
        totals = torch.zeros(len(pairs)).index_add(0, owners, scores.exp())
        return (totals.log().sum() - wanted @ scores) / len(pairs)

    return _fit(np.concatenate([table for table, _ in pairs]), _HIDDEN, loss)


def _fit(features: Array, width: int, loss: Callable[[Tensor], Tensor]) -> Network:
    rows = torch.tensor(features, dtype=torch.float32)
    size = rows.shape[1]
    weights = [torch.zeros(size), torch.zeros(()), torch.randn(size, width) / 3, torch.zeros(width), torch.zeros(width)]
    linear, bias, hidden, hidden_bias, output = (one.requires_grad_() for one in weights)
    optimizer = torch.optim.LBFGS(weights, max_iter=_STEPS, history_size=20, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        scores = rows @ linear + bias + torch.tanh(rows @ hidden + hidden_bias) @ output
        total = loss(scores) + 1e-3 * sum(one.square().sum() for one in (linear, hidden, output))
        total.backward()
        return total

    optimizer.step(step)
    rounded: list[Any] = [one.detach().double().round(decimals=5).tolist() for one in weights]
    return Network(*rounded)
