"""Fitting the step's weights on lists whose states are already known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.step import CrossAttentionStep, StepInput
from rag_filters.models.packing import Packing
from rag_filters_training.relevance.recipe import Recipe, Source

_CPU = torch.device("cpu")
_WARM_UP_STEPS = 20
# Match features vary by tenths where heads vary by units, so their weights have further to go.
_MATCH_RATE_FACTOR = 10


@dataclass(frozen=True)
class EncodedList:
    """One query's documents as the step sees them.

    Attributes:
        windows: Every window of every document, in order, with states in fp16 to halve the memory.
        window_counts: How many windows each document has.
        relevant: Each document's label.
        source: Where the list came from.
    """

    windows: StepInput
    window_counts: Sequence[int]
    relevant: Sequence[bool]
    source: Source


def compact(windows: StepInput) -> StepInput:
    """Keep the states in fp16, and let go of the masks."""
    text, query = (Packing(packing.lengths, _CPU) for packing in (windows.text_packing, windows.query_packing))
    return replace(
        windows, text=windows.text.half(), text_packing=text, query=windows.query.half(), query_packing=query
    )


def raw_scores(
    step: CrossAttentionStep, lists: Sequence[EncodedList], window_penalty: float, dropout: float = 0.0
) -> Tensor:
    """Each document's best logit less its window penalty, as at inference. Shape (documents,)."""
    parts = [one.windows for one in lists]
    batch = StepInput(
        torch.cat([part.text for part in parts]).float(),
        Packing([length for part in parts for length in part.text_packing.lengths], _CPU),
        torch.cat([part.query for part in parts]).float(),
        Packing([length for part in parts for length in part.query_packing.lengths], _CPU),
        torch.cat([part.matches for part in parts]),
    )
    documents = Packing([count for one in lists for count in one.window_counts], _CPU)
    logits = documents.pad(step(batch, dropout)).masked_fill(~documents.mask, -torch.inf)
    return logits.amax(dim=1) - window_penalty * documents.mask.sum(dim=1).log()


def list_loss(scores: Tensor, relevant: Tensor, lists: Packing) -> Tensor:
    """Binary loss, which sets the scale, plus listwise loss, which teaches attention among distractors.

    Args:
        scores: Logits, shape (documents,).
        relevant: 1 or 0, shape (documents,).
        lists: Where each list lies. One with nothing relevant has binary loss alone.

    >>> round(list_loss(torch.zeros(2), torch.tensor([1.0, 0.0]), Packing([2], _CPU)).item() / math.log(2), 3)
    2.0
    """
    log_shares = lists.pad(scores).masked_fill(~lists.mask, -1e4).log_softmax(dim=1)
    listwise = -(log_shares * functional.normalize(lists.pad(relevant), p=1)).sum(dim=1).mean()
    return functional.binary_cross_entropy_with_logits(scores, relevant) + listwise


def fit(
    blank: CrossAttentionStep, lists: Sequence[EncodedList], recipe: Recipe, window_penalty: float
) -> CrossAttentionStep:
    """Train a copy of an untrained step."""
    torch.manual_seed(recipe.seed)
    random = Random(recipe.seed)
    step = CrossAttentionStep.from_bytes(blank.to_bytes())
    groups: list[dict[str, object]] = [
        {"params": [step.text_probes, step.query_probes, step.query_values], "weight_decay": recipe.weight_decay},
        {"params": [step.head_weights, step.bias]},
        {"params": [step.match_weights], "lr": _MATCH_RATE_FACTOR * recipe.learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, lr=recipe.learning_rate, weight_decay=0)
    steps = recipe.epochs * math.ceil(len(lists) / recipe.batch_lists)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min((t + 1) / _WARM_UP_STEPS, 1 - t / steps))
    for _ in range(recipe.epochs):
        shuffled = random.sample(lists, len(lists))
        for start in range(0, len(shuffled), recipe.batch_lists):
            batch = shuffled[start : start + recipe.batch_lists]
            labels = torch.tensor([float(label) for one in batch for label in one.relevant])
            layout = Packing([len(one.relevant) for one in batch], _CPU)
            margins = torch.tensor([0.0 if label else one.source.margin for one in batch for label in one.relevant])
            optimizer.zero_grad()
            list_loss(raw_scores(step, batch, window_penalty, recipe.dropout) + margins, labels, layout).backward()
            optimizer.step()
            schedule.step()
    return step
