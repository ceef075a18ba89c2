"""Fitting the step's weights on lists whose states are already known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.step import CrossAttentionStep, StepInput
from rag_filters.models.encoder.packing import Packing
from rag_filters_training.filter.encoding import EncodedList
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Recipe

_CPU = torch.device("cpu")
_WARM_UP_STEPS = 20
# Match features vary by tenths where heads vary by units, so their weights have further to go.
_MATCH_RATE_FACTOR = 10
# Added to a trained gate's logit, so that it acts only where it is sure.
_GATE_OFFSET = 2.0


def joined(lists: Sequence[EncodedList]) -> StepInput:
    """The lists' windows as one batch, in fp32."""
    parts = [one.windows for one in lists]
    return StepInput(
        torch.cat([part.text for part in parts]).float(),
        Packing([length for part in parts for length in part.text_packing.lengths], _CPU),
        torch.cat([part.query for part in parts]).float(),
        Packing([length for part in parts for length in part.query_packing.lengths], _CPU),
        torch.cat([part.matches for part in parts]),
    )


def raw_scores(
    step: CrossAttentionStep, lists: Sequence[EncodedList], window_penalty: float, dropout: float = 0.0
) -> Tensor:
    """Each document's raw score, as at inference. Shape (documents,)."""
    batch = joined(lists)
    return best_windows(step(batch, dropout), [count for one in lists for count in one.window_counts], window_penalty)


def best_windows(logits: Tensor, counts: Sequence[int], window_penalty: float) -> Tensor:
    """Each document's best logit less its window penalty: from shape (windows,) to (documents,)."""
    documents = Packing(counts, logits.device)
    padded = documents.pad(logits).masked_fill(~documents.mask, -torch.inf)
    return padded.amax(dim=1) - window_penalty * documents.mask.sum(dim=1).log()


def list_loss(scores: Tensor, lists: Sequence[TrainingList]) -> Tensor:
    """Binary loss, which sets the scale, plus listwise loss, which teaches attention among distractors.

    Args:
        scores: The raw scores of the lists' documents, shape (documents,).
        lists: One with nothing relevant has binary loss alone.
    """
    layout = Packing([len(one.targets) for one in lists], scores.device)
    targets = scores.new_tensor([target for one in lists for target in one.targets])
    margins = [0.0 if label else one.source.margin for one in lists for label in one.example.relevant]
    scores = scores + scores.new_tensor(margins)
    log_shares = layout.pad(scores).masked_fill(~layout.mask, -1e4).log_softmax(dim=1)
    listwise = -(log_shares * functional.normalize(layout.pad(targets), p=1)).sum(dim=1).mean()
    return functional.binary_cross_entropy_with_logits(scores, targets) + listwise


def rise_and_fall(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    """A short warm-up, then a straight line to zero."""
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min((t + 1) / _WARM_UP_STEPS, 1 - t / steps))


def gate_loss(scores: Tensor, lists: Sequence[TrainingList]) -> Tensor:
    """Binary loss of relevant documents against off-topic ones. Distractors that may be on topic do not count."""
    labels = [float(label) for one in lists for label in one.example.relevant]
    counted = [float(label or one.source.trains != "step") for one in lists for label in one.example.relevant]
    return functional.binary_cross_entropy_with_logits(scores, scores.new_tensor(labels), scores.new_tensor(counted))


def fit(
    start: CrossAttentionStep, lists: Sequence[EncodedList], recipe: Recipe, window_penalty: float
) -> CrossAttentionStep:
    """Train a copy of a step, and give it a gate if any list is for one. A gate that it has stays as it is."""
    lists = [one for one in lists if one.drawn.source.trains != "nothing"]
    own = [one for one in lists if one.drawn.source.trains != "gate"]
    step = _descend(start, own, list_loss, recipe, window_penalty)
    if any(one.drawn.source.trains != "step" for one in lists):
        step.gate = _descend(start, lists, gate_loss, replace(recipe, epochs=-(-recipe.epochs // 2)), window_penalty)
        step.gate.bias.data += _GATE_OFFSET
    return step


def _descend(
    start: CrossAttentionStep,
    lists: Sequence[EncodedList],
    loss: Callable[[Tensor, Sequence[TrainingList]], Tensor],
    recipe: Recipe,
    window_penalty: float,
) -> CrossAttentionStep:
    torch.manual_seed(recipe.seed)
    random = Random(recipe.seed)
    step = CrossAttentionStep.from_bytes(start.to_bytes())
    groups: list[dict[str, object]] = [
        {"params": [step.text_probes, step.query_probes, step.query_values], "weight_decay": recipe.weight_decay},
        {"params": [step.head_weights, step.bias]},
        {"params": [step.match_weights], "lr": _MATCH_RATE_FACTOR * recipe.learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, lr=recipe.learning_rate, weight_decay=0)
    schedule = rise_and_fall(optimizer, recipe.epochs * math.ceil(len(lists) / recipe.batch_lists))
    for _ in range(recipe.epochs):
        shuffled = random.sample(lists, len(lists))
        for first in range(0, len(shuffled), recipe.batch_lists):
            batch = shuffled[first : first + recipe.batch_lists]
            optimizer.zero_grad()
            loss(raw_scores(step, batch, window_penalty, recipe.dropout), [one.drawn for one in batch]).backward()
            optimizer.step()
            schedule.step()
    return step
