"""Noise training: teaching a summarizer to write about the relevant documents alone."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn import functional
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed

from rag_filters.filtering.code import code_scores
from rag_filters.filtering.settings import SummarySettings
from rag_filters.filtering.stored import StoredFilter
from rag_filters.filtering.summary_inputs import membership
from rag_filters.models.adapters import Adapter
from rag_filters.models.summarizer import load_summarizer
from rag_filters.models.vocabulary import Vocabulary
from rag_filters_training.noise.encoding import IGNORED, EncodedSample, SampleEncoder, padded
from rag_filters_training.noise.recipe import NoiseRecipe
from rag_filters_training.noise.samples import Sample

# Written last into a checkpoint, so that one cut short by a kill is never resumed from.
_COMPLETE = "complete"


def train_summarizer(
    base: StoredFilter,
    train: Sequence[Sample],
    validation: Sequence[Sample],
    recipe: NoiseRecipe,
    out: Path,
    max_steps: int | None = None,
    cpu: bool = False,
) -> float | None:
    """Train, and save the model of the lowest validation loss to `out`.

    Checkpoints go below `out` until the run ends, and the same call resumes from the last whole one.

    Returns:
        That loss, or None in all processes but the first.
    """
    (base if recipe.lora_rank else StoredFilter(out / "checkpoint")).check_target(out)
    run = hashlib.sha256(repr((base.base_folder, train, validation, recipe, max_steps)).encode()).hexdigest()[:12]
    work = out / f"checkpoints-{run}"
    set_seed(recipe.seed)
    summarizer = load_summarizer(base.base_folder, torch.device("cpu"), torch.float32, base.adapters.get("summary"))
    settings = SummarySettings(
        separated=True, anchored=recipe.anchored, input_tokens=recipe.input_tokens, summary_tokens=recipe.summary_tokens
    )
    vocabulary = Vocabulary.load(base.base_folder)
    encode = SampleEncoder(summarizer, vocabulary, replace(settings, input_tokens=recipe.train_tokens))
    model = _trainable(summarizer.model, base, recipe)
    trainer = NoiseTrainer(
        recipe,
        model=model,
        args=_arguments(recipe, work, len(train), max_steps, cpu),
        train_dataset=[encode(sample) for sample in train],
        eval_dataset=[encode(sample) for sample in validation],
        data_collator=Collator(summarizer.start, vocabulary.closing, summarizer.model.config.pad_token_id),
        callbacks=[_Checkpoints()],
    )
    whole = sorted((path.parent for path in work.glob(f"checkpoint-*/{_COMPLETE}")), key=_step_of)
    trainer.train(resume_from_checkpoint=str(whole[-1]) if whole else None)
    if not trainer.is_world_process_zero():
        return None
    losses = _validation_losses(trainer.state)
    best = min(losses, key=losses.__getitem__)
    _finished(base, work / f"checkpoint-{best}", settings, recipe).save(out)
    shutil.rmtree(work)
    return float(losses[best])


class Collator:
    """Pads samples into a batch for teacher forcing."""

    def __init__(self, start: list[int], closing: list[int], pad: int) -> None:
        """Take the tokens that open the decoder's input, close a summary and pad."""
        self._start, self._closing, self._pad = start, closing, pad

    def __call__(self, samples: Sequence[EncodedSample]) -> dict[str, Tensor]:
        """Every tensor has the samples on its first axis. `relevant` is -1 where a sample has no such document."""
        given = [IGNORED] * (len(self._start) - 1)
        return {
            "input_ids": padded([one.ids for one in samples], self._pad),
            "attention_mask": padded([[1] * len(one.ids) for one in samples], 0),
            "decoder_input_ids": padded([self._start + one.summary for one in samples], self._pad),
            "labels": padded([given + one.summary + self._closing for one in samples], IGNORED),
            "owners": padded([one.owners for one in samples], -1),
            "relevant": padded([list(map(int, one.relevant)) for one in samples], -1),
        }


class NoiseTrainer(Trainer):
    """The summary's cross-entropy, and a loss on the attention if the recipe asks for one."""

    def __init__(self, recipe: NoiseRecipe, **options: Any) -> None:
        """Take the recipe, and `Trainer`'s own options."""
        super().__init__(**options)
        self._weight = recipe.attention_weight
        self.model_accepts_loss_kwargs = False

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """One batch's loss."""
        batch = dict(inputs)
        owners, relevant = batch.pop("owners"), batch.pop("relevant")
        output = model(**batch, output_attentions=bool(self._weight), use_cache=False)
        loss = output.loss
        if self._weight:
            rows = zip(output.cross_attentions[-1].mean(dim=1), batch["labels"], owners, relevant, strict=True)
            losses = [attention_loss(weights[labels != IGNORED], *rest) for weights, labels, *rest in rows]
            loss = loss + self._weight * torch.stack(losses).mean()
        return (loss, output) if return_outputs else loss


def attention_loss(attention: Tensor, owners: Tensor, relevant: Tensor) -> Tensor:
    """Ask each relevant document's r to exceed each distractor's.

    Args:
        attention: Averaged over heads, shape (summary tokens, input tokens).
        owners: The document that owns each input token, or -1.
        relevant: 1, 0 or, for padding, -1 for each document.
    """
    owned = membership(owners.tolist()).to(attention.device)
    relevant = relevant[: len(owned)]
    r = code_scores(attention.float() + 1e-9, attention.new_ones(len(attention)), owned, SummarySettings.alpha, 0).log()
    return functional.softplus(2 * (r[relevant == 0] - r[relevant == 1, None])).mean()


class _Checkpoints(TrainerCallback):
    """Validates and saves at the end of each epoch and of the run, and marks each checkpoint once it is whole."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps or state.epoch % 1 == 0:
            control.should_evaluate = control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if not state.is_world_process_zero:
            return
        Path(args.output_dir, f"checkpoint-{state.global_step}", _COMPLETE).touch()
        losses = _validation_losses(state)
        wanted = {state.global_step, min(losses, key=losses.__getitem__, default=0)}
        for folder in Path(args.output_dir).glob("checkpoint-*"):
            if _step_of(folder) not in wanted:
                shutil.rmtree(folder)


def _validation_losses(state: Any) -> dict[int, float]:
    return {row["step"]: row["eval_loss"] for row in state.log_history if "eval_loss" in row}


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def _trainable(model: Any, base: StoredFilter, recipe: NoiseRecipe) -> Any:
    if not recipe.dropout:
        for module in model.modules():
            for name in ("p", "dropout", "activation_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0)
    if not recipe.lora_rank:
        return model
    if "summary" in base.adapters:
        raise ValueError("This model already has a query-free adapter. Start LoRA from its base model instead.")
    rank = recipe.lora_rank
    config = LoraConfig(task_type="SEQ_2_SEQ_LM", r=rank, lora_alpha=2 * rank, target_modules=recipe.lora_modules)
    return get_peft_model(model, config)


def _arguments(recipe: NoiseRecipe, work: Path, samples: int, max_steps: int | None, cpu: bool) -> TrainingArguments:
    cpu = cpu or not torch.accelerator.is_available()
    arguments = TrainingArguments(
        output_dir=str(work),
        learning_rate=recipe.learning_rate,
        per_device_train_batch_size=recipe.batch_size,
        per_device_eval_batch_size=recipe.batch_size,
        gradient_accumulation_steps=recipe.accumulation,
        num_train_epochs=recipe.epochs,
        max_steps=max_steps or -1,
        save_steps=recipe.save_steps,
        logging_steps=min(recipe.save_steps, 20),
        seed=recipe.seed,
        use_cpu=cpu,
        dataloader_pin_memory=not cpu,
        label_names=["labels"],
        prediction_loss_only=True,
        remove_unused_columns=False,
        ddp_find_unused_parameters=False,
        disable_tqdm=False,
        report_to="none",
    )
    each_step = recipe.batch_size * recipe.accumulation * arguments.world_size
    steps = max_steps or recipe.epochs * math.ceil(samples / each_step)
    arguments.warmup_steps = min(recipe.warm_up_steps, steps // 10)
    return arguments


def _finished(base: StoredFilter, checkpoint: Path, settings: SummarySettings, recipe: NoiseRecipe) -> StoredFilter:
    """The filter that a checkpoint makes. An adapter leaves a base's query-focused scorer working."""
    if recipe.lora_rank:
        adapter = Adapter.from_factors(Adapter.read(checkpoint).factors(), base.base_model)
        calibrations = {name: one for name, one in base.calibrations.items() if name != "summary"}
        adapters = {**base.adapters, "summary": adapter}
        return replace(base, method="summary", summary=settings, adapters=adapters, calibrations=calibrations)
    for path in base.base_folder.glob("*token*.json"):
        shutil.copyfile(path, checkpoint / path.name)
    return StoredFilter(checkpoint, summary=settings)
