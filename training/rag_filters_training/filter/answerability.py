"""Teaching a step to judge whether a list answers its query at all."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.step import CrossAttentionStep
from rag_filters_training.filter.encoding import EncodedList
from rag_filters_training.filter.fitting import joined

# The weights on states are many, and the lists few.
_STATE_PENALTY = 0.1
_FREE_WEIGHTS = 3
# A list that was made by withholding its answer is less like a real one, and counts for less.
_WITHHELD_WEIGHT = 0.3


def fit_answerability(step: CrossAttentionStep, lists: Sequence[EncodedList]) -> CrossAttentionStep:
    """The same step with answer weights: a logistic regression on each list's best window."""
    rows = [row for one in lists if one.drawn.source.trains != "nothing" for row in _rows(step, one)]
    features = torch.stack([row for row, _, _ in rows])
    labels, counts = torch.tensor([(label, count) for _, label, count in rows]).T
    if labels.min() == labels.max():
        raise ValueError("Answerability is learned from lists with a relevant document and lists with none. Give both.")
    weights = torch.zeros(features.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        found = functional.binary_cross_entropy_with_logits(features @ weights, labels, counts)
        found = found + _STATE_PENALTY * weights[_FREE_WEIGHTS:].square().sum()
        found.backward()
        return found

    optimizer.step(loss)
    return CrossAttentionStep(step.state_dict() | {"answer_weights": weights.detach()})


def with_answer_weights(step: CrossAttentionStep) -> CrossAttentionStep:
    """The same step with answer weights. If it had none, they start by taking the logit as it is."""
    weights = torch.zeros(_FREE_WEIGHTS + 2 * step.mean.shape[1])
    weights[1] = 1.0
    return CrossAttentionStep({"answer_weights": weights} | step.state_dict())


def answer_rows(one: EncodedList, logits: Tensor) -> list[tuple[int, float, float]]:
    """A list's best window, label and weight, and then those of the list without its relevant documents."""
    relevant = torch.tensor(one.drawn.example.relevant).repeat_interleave(torch.tensor(one.window_counts))
    rows = [(int(logits.argmax()), float(relevant.any()), 1.0)]
    if one.drawn.source.withheld and relevant.any() and not relevant.all():
        rows.append((int(logits.cpu().masked_fill(relevant, -torch.inf).argmax()), 0.0, _WITHHELD_WEIGHT))
    return rows


@torch.no_grad()
def _rows(step: CrossAttentionStep, one: EncodedList) -> list[tuple[Tensor, float, float]]:
    batch = joined([one])
    logits = step(batch)
    features = step.answer_features(batch, logits)
    return [(features[window], label, weight) for window, label, weight in answer_rows(one, logits)]
