"""Teaching a small filter's encoder, through LoRA, to score as a larger filter does."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.focused.step import CrossAttentionStep, unit_scale
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.adapters import Adapter
from rag_filters.models.encoder.layers import BartEncoder, Encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.encoding import ListEncoder
from rag_filters_training.relevance.fitting import best_windows, list_loss, rise_and_fall
from rag_filters_training.relevance.held_out import score
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.recipe import Distilling

_LINEAR = re.compile(r"(?:block|layers)\.(\d+)\..*\.(?:[qkvo]|w[io](?:_\d)?|\w+_proj|fc\d)(?=\.weight$)")
_CHECKPOINT_STEPS = 25
_FAR_BELOW = -8.0


def distil(
    student: StoredFilter,
    teacher: StoredFilter,
    lists: Sequence[TrainingList],
    recipe: Distilling,
    cache: Path,
    device: torch.device,
    track: Track,
) -> StoredFilter:
    """Train an adapter and the step together, on the labels and the teacher's raw scores, in one pass.

    The student keeps its calibrations: its scale stays that of a logit, and holding each domain out of this
    stage as well would take as many passes as there are domains. A killed run resumes from the cache folder.
    """
    if student.query is None or teacher.query is None or "query" in student.adapters:
        raise ValueError("The student and the teacher each need a trained step, and the student no adapter yet.")
    encoder = ListEncoder(student, (), cache, device)
    chosen = _budget(encoder.scorable(lists), encoder, recipe)
    taught = _teacher_scores(teacher, chosen, cache, device, track)
    step = CrossAttentionStep.from_bytes(student.step).to(device)
    torch.manual_seed(recipe.seed)
    factors = _attach(encoder.encoder, recipe)
    weights = [factor for pair in factors.values() for factor in pair]
    own = [weight for weight in step.parameters() if weight.requires_grad]
    groups: list[dict[str, object]] = [{"params": weights}, {"params": own, "lr": recipe.step_learning_rate}]
    optimizer = torch.optim.AdamW(groups, lr=recipe.learning_rate, weight_decay=0)
    starts = range(0, len(chosen), recipe.batch_lists)
    schedule = rise_and_fall(optimizer, len(starts))

    run = hashlib.sha256(repr((student.step, teacher.step, chosen, recipe)).encode()).hexdigest()[:16]
    checkpoint = encoder.folder / f"distilling-{run}.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        for weight, value in zip(weights + own, saved["weights"], strict=True):
            weight.data = value.data
        optimizer.load_state_dict(saved["optimizer"])
        schedule.load_state_dict(saved["schedule"])
    for first in track(starts[schedule.last_epoch :], "Distilling"):
        torch.manual_seed(recipe.seed + first)
        for one, wanted in zip(*(part[first : first + recipe.batch_lists] for part in (chosen, taught)), strict=True):
            raw = _live_scores(one, encoder, step, recipe.dropout)
            loss = list_loss(raw, [one]) + recipe.teacher_weight * teacher_loss(raw, raw.new_tensor(wanted))
            (loss / recipe.batch_lists).backward()
        torch.nn.utils.clip_grad_norm_(weights + own, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if schedule.last_epoch % _CHECKPOINT_STEPS == 0:
            state = {"weights": weights + own, "optimizer": optimizer.state_dict(), "schedule": schedule.state_dict()}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)

    prefix = "model.encoder." if isinstance(encoder.encoder, BartEncoder) else "encoder."
    scaled = {prefix + name: (a, b * encoder.encoder.low_rank[name][2]) for name, (a, b) in factors.items()}
    adapters = {**student.adapters, "query": Adapter.from_factors(scaled, student.base_model)}
    return replace(student, step=step.cpu().to_bytes(), adapters=adapters)


def teacher_loss(raw: Tensor, wanted: Tensor) -> Tensor:
    """Huber loss between raw scores. Far below any threshold, all scores are as good as each other.

    >>> teacher_loss(torch.tensor([1.0, -10.0]), torch.tensor([2.0, -30.0]))
    tensor(0.2500)
    """
    raw = torch.where(wanted < _FAR_BELOW, raw.clamp(min=_FAR_BELOW), raw)
    return functional.huber_loss(raw, wanted.clamp(min=_FAR_BELOW), delta=2)


def _budget(lists: Sequence[TrainingList], encoder: ListEncoder, recipe: Distilling) -> list[TrainingList]:
    """Lists in a random order, until the budget of tokens is spent."""
    chosen, left = [], recipe.tokens
    for one in Random(recipe.seed).sample(lists, len(lists)):
        if left > 0:
            chosen.append(one)
            left -= sum(len(window.ids) for window in encoder.cut(one.example)[0])
    return chosen


def _teacher_scores(
    teacher: StoredFilter, lists: Sequence[TrainingList], cache: Path, device: torch.device, track: Track
) -> list[list[float]]:
    encoder, step = ListEncoder(teacher, (), cache, device), CrossAttentionStep.from_bytes(teacher.step)
    return [
        score(step, [encoder.read(one, step)], encoder.settings)[0].raw for one in track(lists, "Asking the teacher")
    ]


def _attach(encoder: Encoder, recipe: Distilling) -> dict[str, tuple[Tensor, Tensor]]:
    """Give each linear layer above the frozen ones an update that starts at zero.

    T5's matrices differ in scale a hundredfold, so each update is scaled as its matrix is.
    """
    for name, weight in encoder.weights.items():
        if (found := _LINEAR.match(name)) and int(found[1]) >= recipe.frozen_share * encoder.depth:
            outputs, inputs = weight.shape
            a = (torch.randn(recipe.rank, inputs) / inputs**0.5).to(weight.device).requires_grad_()
            b = weight.new_zeros(outputs, recipe.rank).requires_grad_()
            encoder.low_rank[found[0]] = a, b, float(weight.std()) * inputs**0.5
    return {name: (a, b) for name, (a, b, _) in encoder.low_rank.items()}


def _live_scores(one: TrainingList, encoder: ListEncoder, step: CrossAttentionStep, dropout: float) -> Tensor:
    windows, counts = encoder.cut(one.example)
    device, settings = encoder.encoder.device, encoder.settings
    ids = torch.tensor([token for window in windows for token in window.ids], device=device)
    layers = encoder.encoder(ids, Packing([len(window.ids) for window in windows], device), settings.layers)
    seen = step.read(windows, [unit_scale(layer) for layer in layers], encoder.vocabulary)
    return best_windows(step(seen, dropout), counts, settings.window_penalty)
