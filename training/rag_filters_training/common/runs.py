"""Runs of transformers' `Trainer` that resume after a kill and keep their best epoch."""

import hashlib
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainerCallback, TrainingArguments

from rag_filters.models.adapters import Adapter
from rag_filters.models.devices import fastest_float
from rag_filters.models.folders import Weights
from rag_filters_training.common.recipes import Schedule

# The label that a loss skips.
IGNORED = -100

# Written last into a checkpoint, so that one cut short by a kill is never resumed from.
_COMPLETE_MARKER = "complete"


def trained_part(base: Weights, tokenizer: Path, checkpoint: Path, schedule: Schedule, task: str | None) -> Weights:
    """The base with the checkpoint's adapter, or the whole checkpoint with the tokenizer from another folder."""
    if schedule.lora_rank:
        return replace(base, adapter=Adapter.from_factors(Adapter.read(checkpoint).factors(), base.model, task))
    for path in tokenizer.glob("*token*.json"):
        shutil.copyfile(path, checkpoint / path.name)
    return Weights(folder=checkpoint)


def padded(rows: Sequence[Sequence[int]], filler: int) -> Tensor:
    """Rows of different lengths as one tensor, shape (rows, longest)."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=filler)


@dataclass(frozen=True)
class Run:
    """Where a run's model goes, and the flags that override its recipe."""

    out: Path
    max_steps: int | None = None
    cpu: bool = False
    validate_steps: int | None = None

    @property
    def device(self) -> torch.device:
        """Where this process computes."""
        from accelerate import PartialState

        return torch.device(PartialState(cpu=self.cpu or not torch.accelerator.is_available()).device)

    def arguments(self, schedule: Schedule, samples: int, inputs: object) -> TrainingArguments:
        """The Trainer's arguments. Only a run on the same `inputs` shares its checkpoints."""
        name = hashlib.sha256(repr((inputs, schedule, self.max_steps)).encode()).hexdigest()[:12]
        cpu = self.cpu or not torch.accelerator.is_available()
        arguments = TrainingArguments(
            output_dir=str(self.out / f"checkpoints-{name}"),
            learning_rate=schedule.learning_rate,
            per_device_train_batch_size=schedule.batch_size,
            per_device_eval_batch_size=schedule.batch_size,
            gradient_accumulation_steps=schedule.accumulation,
            num_train_epochs=schedule.epochs,
            max_steps=self.max_steps or -1,
            save_steps=schedule.save_steps,
            eval_strategy="steps" if self.validate_steps else "no",
            eval_steps=self.validate_steps,
            logging_steps=min(schedule.save_steps, 20),
            seed=schedule.seed,
            use_cpu=cpu,
            bf16=schedule.mixed_precision and fastest_float(self.device) == torch.bfloat16,
            dataloader_pin_memory=not cpu,
            label_names=["labels"],
            prediction_loss_only=True,
            remove_unused_columns=False,
            ddp_find_unused_parameters=False,
            disable_tqdm=False,
            report_to="none",
        )
        samples_per_step = schedule.batch_size * schedule.accumulation * arguments.world_size
        steps = self.max_steps or schedule.epochs * math.ceil(samples / samples_per_step)
        arguments.warmup_steps = min(schedule.warm_up_steps, steps // 10)
        return arguments


def trainable(model: Any, schedule: Schedule, task: str | None) -> Any:
    """The model with the schedule's dropout and LoRA."""
    if not schedule.dropout:
        for module in model.modules():
            for name in ("p", "dropout", "activation_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0)
    if not (rank := schedule.lora_rank):
        return model
    config = LoraConfig(task_type=task, r=rank, lora_alpha=2 * rank, target_modules=schedule.lora_modules)
    return get_peft_model(model, config)


class JudgedTrainer(Trainer):
    """Validates with a function of the model, where higher is better, in place of the loss."""

    def __init__(self, judge: Callable[[Any], float], **options: Any) -> None:
        """Take that function, and `Trainer`'s own options."""
        super().__init__(**options)
        self._judge = judge
        self.model_accepts_loss_kwargs = False

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Score the current model. Every process does so, and all get the same score."""
        model: Any = self.model
        metrics = {"eval_score": self._judge(model.eval())}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


def train_and_keep_best(trainer: Trainer, keep: Callable[[Path], None]) -> float | None:
    """Train from the last complete checkpoint, hand the best one to `keep`, and delete them all.

    Returns:
        The best one's validation score or loss, or None in all processes but the first.
    """
    output_dir = Path(str(trainer.args.output_dir))
    trainer.add_callback(_Checkpoints())
    complete = sorted((path.parent for path in output_dir.glob(f"checkpoint-*/{_COMPLETE_MARKER}")), key=_step_of)
    trainer.train(resume_from_checkpoint=str(complete[-1]) if complete else None)
    if not trainer.is_world_process_zero():
        return None
    best = _best_log_entry(trainer.state)
    keep(output_dir / f"checkpoint-{best['step']}")
    shutil.rmtree(output_dir)
    return float(best["eval_score"] if "eval_score" in best else best["eval_loss"])


class _Checkpoints(TrainerCallback):
    """Validates at the end of each epoch and of the run, saves what was validated, and marks complete checkpoints."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_evaluate or state.global_step >= state.max_steps or state.epoch % 1 == 0:
            control.should_evaluate = control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if not state.is_world_process_zero:
            return
        Path(args.output_dir, f"checkpoint-{state.global_step}", _COMPLETE_MARKER).touch()
        for folder in Path(args.output_dir).glob("checkpoint-*"):
            if _step_of(folder) not in (state.global_step, _best_log_entry(state).get("step")):
                shutil.rmtree(folder)


def _best_log_entry(state: Any) -> dict[str, Any]:
    rows = [row for row in state.log_history if "eval_loss" in row or "eval_score" in row]
    return max(rows, key=lambda row: row["eval_score"] if "eval_score" in row else -row["eval_loss"], default={})


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])
