"""What an encoder and its step are asked to do with one list."""

from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.step import CrossAttentionStep
from rag_filters_training.filter.answerability import answer_rows
from rag_filters_training.filter.encoding import EncodedList
from rag_filters_training.filter.evidence import EvidenceTarget
from rag_filters_training.filter.fitting import best_windows, list_loss
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Distilling
from rag_filters_training.filter.teaching import Taught

_FAR_BELOW = -8.0
_ANSWER_WEIGHT, _EVIDENCE_WEIGHT = 0.5, 0.3


@dataclass(frozen=True)
class Lesson:
    """A list, with a teacher's scores if there is one, and the evidence in its documents by their index."""

    drawn: TrainingList
    taught: Taught | None
    evidence: dict[int, EvidenceTarget]


def lesson_loss(
    lesson: Lesson, read: EncodedList, step: CrossAttentionStep, recipe: Distilling, window_penalty: float, seed: int
) -> Tensor:
    """The sum of the losses on scores, answerability and evidence attention."""
    seen = read.windows
    shown = torch.rand(seen.text.shape[1], generator=torch.Generator().manual_seed(seed)) >= recipe.dropout
    mask = (shown / (1 - recipe.dropout)).to(seen.text.device)
    seen = replace(seen, text=seen.text * mask, query=seen.query * mask)
    logits = step(seen)
    raw = best_windows(logits, read.window_counts, window_penalty)
    drawn, answers = lesson.drawn, step.answers(seen, logits)
    if lesson.taught and not drawn.source.judged:
        drawn = replace(drawn, soft_labels=tuple(torch.tensor(lesson.taught.raw).sigmoid().tolist()))
    loss = list_loss(raw, [drawn])
    if lesson.taught:
        loss = loss + recipe.teacher_weight * teacher_loss(raw, raw.new_tensor(lesson.taught.raw))
    if answers is not None:
        if lesson.taught and lesson.taught.answers:
            own = best_windows(answers, read.window_counts, window_penalty)
            found = teacher_loss(own, own.new_tensor(lesson.taught.answers))
            loss = loss + _ANSWER_WEIGHT * recipe.teacher_weight * found
        for window, label, weight in answer_rows(read, logits):
            found = functional.binary_cross_entropy_with_logits(answers[window], answers.new_tensor(label))
            loss = loss + _ANSWER_WEIGHT * weight * found
    if lesson.evidence:
        attention, firsts = step.attention(seen), [0, *accumulate(read.window_counts)]
        losses = [target.loss(attention[firsts[at]]) for at, target in lesson.evidence.items()]
        loss = loss + _EVIDENCE_WEIGHT * torch.stack(losses).mean()
    return loss


def teacher_loss(raw: Tensor, wanted: Tensor) -> Tensor:
    """Huber loss between raw scores. Far below any threshold, all scores are as good as each other.

    >>> teacher_loss(torch.tensor([1.0, -10.0]), torch.tensor([2.0, -30.0]))
    tensor(0.2500)
    """
    raw = torch.where(wanted < _FAR_BELOW, raw.clamp(min=_FAR_BELOW), raw)
    return functional.huber_loss(raw, wanted.clamp(min=_FAR_BELOW), delta=2)
