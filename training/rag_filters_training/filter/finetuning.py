"""Training a filter's encoder, through LoRA, together with its step."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from rag_filters.evaluation.report import Figures
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.files import is_sentence_transformers
from rag_filters_training.common.lora import as_adapter, attach
from rag_filters_training.common.workers import Track, each, workers
from rag_filters_training.filter.answerability import with_answer_weights
from rag_filters_training.filter.encoding import ListEncoder, load_any_encoder
from rag_filters_training.filter.evidence import evidence_targets, with_evidence_probes
from rag_filters_training.filter.fitting import rise_and_fall
from rag_filters_training.filter.held_out import HeldOut, calibrated, check_held_out, score
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.objective import Lesson, lesson_loss
from rag_filters_training.filter.recipe import Distilling, Recipe
from rag_filters_training.filter.teaching import taught
from rag_filters_training.filter.upper_layers import UpperLayers

_CHECKPOINT_STEPS = 25
_MEASURED_LISTS = 60


def finetune(
    stored: StoredFilter,
    lists: Sequence[TrainingList],
    recipe: Recipe,
    cache: Path,
    device: torch.device,
    track: Track,
    dtype: str = "float32",
    teacher: StoredFilter | None = None,
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Train an adapter and the step on the labels, on marked evidence, and on a teacher's scores if there is one.

    If some sources train "nothing", the step also learns answerability, and those sources calibrate it. Otherwise the
    filter keeps its calibrations, since its scale stays that of a logit. A killed run resumes from the cache folder.

    Returns:
        The filter, and its figures on each held-out domain.
    """
    if not (stored.query or stored.cross_encoder) or (teacher and teacher.query is None):
        raise ValueError("The student and the teacher each need a trained step. Run `rag-filters-train step`.")
    if is_sentence_transformers(stored.base_folder):
        raise ValueError("A model that sentence-transformers saved takes no adapter. Use `rag-filters-train refit`.")
    if stored.query is None:
        stored = _with_blank_step(stored, lists, recipe, cache, device, track, dtype)
    elif prompt := recipe.distilling.prompt:
        stored = replace(stored, query=replace(stored.query, windowing=replace(stored.query.windowing, prompt=prompt)))
    plan, upper = recipe.distilling, UpperLayers(stored, recipe.distilling, cache, device, dtype)
    lists = upper.lists.scorable(lists)
    if unseen := [one for one in lists if one.source.trains == "nothing"]:
        check_held_out(unseen, recipe)
    chosen = _budget([one for one in lists if one.source.trains != "nothing"], upper.lists, plan)
    told = taught(teacher, chosen, cache, device, track, dtype) if teacher else {}
    lessons = [Lesson(one, told.get(one), evidence_targets(one, upper.lists)) for one in chosen]
    upper.prepare(chosen, track)

    torch.manual_seed(plan.seed)
    step = CrossAttentionStep.from_bytes(stored.step)
    step = with_evidence_probes(step) if any(lesson.evidence for lesson in lessons) else step
    step = (with_answer_weights(step) if unseen else step).to(device)
    encoder = load_any_encoder(stored, device, "float32")
    layers = attach(encoder, upper.frozen, plan.rank, int8=dtype == "int8")

    def loss(at: int) -> Tensor:
        read = upper.read(chosen[at], step, encoder)
        return lesson_loss(lessons[at], read, step, plan, upper.lists.settings.window_penalty, plan.seed + at)

    run = hashlib.sha256(repr((stored.step, teacher and teacher.step, chosen, plan, dtype)).encode()).hexdigest()[:16]
    factors = [weight for layer in layers.values() for weight in layer.parameters()]
    _descend(loss, len(chosen), _optimizer(factors, step, plan), plan, upper.lists.folder / f"lora-{run}.pt", track)
    adapters = {**stored.adapters, "query": as_adapter(layers, stored, plan.kept_share)}
    trained = replace(stored, step=step.cpu().to_bytes(), adapters=adapters)
    if not unseen:
        return trained, {}
    held_out: dict[str, list[HeldOut]] = {}
    for one, row in zip(unseen, scored(trained, unseen, plan, cache, device, track, dtype), strict=True):
        held_out.setdefault(one.source.domain or one.source.name, []).append(row)
    return calibrated(trained, upper.lists.settings, held_out, recipe)


def scored(
    stored: StoredFilter,
    lists: Sequence[TrainingList],
    plan: Distilling,
    cache: Path,
    device: torch.device,
    track: Track,
    dtype: str,
) -> list[HeldOut]:
    """What a finished filter makes of each list."""
    upper = UpperLayers(stored, plan, cache, device, dtype)
    step = CrossAttentionStep.from_bytes(stored.step).to(device)
    upper.prepare(lists, track)

    @torch.no_grad()
    def row(one: TrainingList) -> HeldOut:
        return score(step, upper.read(one, step), upper.lists.settings)

    return each(row, lists, device, track, "Scoring")


def _with_blank_step(
    stored: StoredFilter,
    lists: Sequence[TrainingList],
    recipe: Recipe,
    cache: Path,
    device: torch.device,
    track: Track,
    dtype: str,
) -> StoredFilter:
    """A cross-encoder with a step that follows its logit."""
    encoder = ListEncoder(stored, recipe.depths, cache, device, dtype)
    own = encoder.scorable([one for one in lists if one.source.trains != "nothing"])
    torch.manual_seed(recipe.seed)
    step = encoder.blank_step(Random(recipe.seed).sample(own, min(len(own), _MEASURED_LISTS)), recipe.heads, track)
    return replace(stored, query=encoder.settings, step=step.to_bytes())


def _budget(lists: Sequence[TrainingList], encoder: ListEncoder, plan: Distilling) -> list[TrainingList]:
    """Lists in a random order, each as often as its source says, until the budget of tokens is spent."""
    repeated = [one for one in lists for _ in range(one.source.repeats)]
    chosen, left, random = [], plan.tokens, Random(plan.seed)
    for one in (one for _ in range(plan.passes) for one in random.sample(repeated, len(repeated))):
        if left > 0:
            chosen.append(one)
            left -= sum(len(window.ids) for window in encoder.cut(one.example)[0])
    # Within a batch the longest go first, so that the workers finish together.
    places = sorted(range(len(chosen)), key=lambda at: (at // plan.batch_lists, -len(repr(chosen[at].example))))
    return [chosen[at] for at in places]


def _optimizer(factors: Sequence[Tensor], step: CrossAttentionStep, plan: Distilling) -> torch.optim.Optimizer:
    own = [weight for weight in step.parameters() if weight.requires_grad]
    groups: list[dict[str, object]] = [{"params": factors}, {"params": own, "lr": plan.step_learning_rate}]
    return torch.optim.AdamW(groups, lr=plan.learning_rate, weight_decay=0, fused=True)


def _descend(
    loss: Callable[[int], Tensor],
    count: int,
    optimizer: torch.optim.Optimizer,
    plan: Distilling,
    checkpoint: Path,
    track: Track,
) -> None:
    """Go through the lessons, which `loss` takes by their number."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    batches = [range(first, min(first + plan.batch_lists, count)) for first in range(0, count, plan.batch_lists)]
    schedule = rise_and_fall(optimizer, len(batches))
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=weights[0].device)
        for weight, value in zip(weights, saved["weights"], strict=True):
            weight.data = value.data
        optimizer.load_state_dict(saved["optimizer"])
        schedule.load_state_dict(saved["schedule"])
    gradients = partial(torch.autograd.grad, inputs=weights, materialize_grads=True)
    with workers(weights[0].device) as pool:
        for batch in track(batches[schedule.last_epoch :], "Training the encoder"):
            found = pool.map(lambda at: gradients(loss(at)), batch)
            for weight, *parts in zip(weights, *found, strict=True):
                weight.grad = torch.stack(parts).sum(dim=0) / plan.batch_lists
            torch.nn.utils.clip_grad_norm_(weights, 1.0, error_if_nonfinite=True)
            optimizer.step()
            schedule.step()
            if schedule.last_epoch % _CHECKPOINT_STEPS == 0:
                state = {"weights": weights, "optimizer": optimizer.state_dict(), "schedule": schedule.state_dict()}
                torch.save(state, checkpoint.with_suffix(".partial"))
                checkpoint.with_suffix(".partial").replace(checkpoint)
