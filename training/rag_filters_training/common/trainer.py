"""The loop that `build` trains with. Each core works on examples of its own, and a killed run resumes."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Generic, NamedTuple, Protocol, TypeVar

import torch
from rich.progress import Progress
from torch import Tensor, nn

from rag_filters_training.common.workers import workers

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_SAVE_STEPS, _LOG_STEPS = 25, 50


class Learning(Protocol[T_contra]):
    """A model in training, as the loop sees it."""

    device: torch.device
    parameters: list[nn.Parameter]

    def cost(self, example: T_contra) -> int:
        """About how much work an example is, in any unit."""

    def gradients(self, example: T_contra) -> tuple[float, int, Sequence[Tensor]]:
        """An example's loss, the tokens read for it, and the gradient of each parameter. Threads call it at once."""


class Step(NamedTuple, Generic[T]):
    """A batch, and its learning rate."""

    examples: Sequence[T]
    rate: float


def schedule(
    examples: Sequence[T], rates: Sequence[float], batch_size: int, warm_up_steps: int, done: int = 0
) -> list[Step[T]]:
    """Batch one pass, with a learning rate that goes from the first of `rates` to the last, after `done` steps."""
    start, end = rates
    return [
        Step(examples[i : i + batch_size], min(start + (end - start) * i / len(examples), start * n / warm_up_steps))
        for n, i in enumerate(range(0, len(examples), batch_size), done + 1)
    ]


def train(
    learner: Learning[T], steps: Sequence[Step[T]], checkpoint: Path, progress: Progress, factors: Sequence[float] = ()
) -> int:
    """Run the steps, resuming from the checkpoint, and return the total number of tokens read.

    `factors`, if given, multiply the steps' rates, one for each parameter.
    """
    pairs = list(zip(learner.parameters, factors or [1.0] * len(learner.parameters), strict=True))
    groups = {factor: [parameter for parameter, other in pairs if other == factor] for _, factor in pairs}
    optimizer = torch.optim.AdamW([{"params": group} for group in groups.values()], betas=(0.9, 0.98), weight_decay=0.0)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    done = tokens = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, learner.device)
        done, tokens = state["done"], state["tokens"]
        optimizer.load_state_dict(state["optimizer"])
        for parameter, saved in zip(learner.parameters, state["parameters"], strict=True):
            parameter.data.copy_(saved)
    task, recent = progress.add_task("Training", total=len(steps), completed=done), deque[float](maxlen=_LOG_STEPS)
    with workers(learner.device) as pool:
        for step, (batch, rate) in enumerate(steps[done:], done + 1):
            longest_first = sorted(batch, key=lambda example: -learner.cost(example))
            losses, token_counts, gradients = zip(*pool.map(learner.gradients, longest_first), strict=True)
            for parameter, *parts in zip(learner.parameters, *filter(None, gradients), strict=True):
                parameter.grad = sum(parts, torch.zeros_like(parameter)) / len(batch)
            torch.nn.utils.clip_grad_norm_(learner.parameters, 1.0, error_if_nonfinite=True)
            for group, factor in zip(optimizer.param_groups, groups, strict=True):
                group["lr"] = rate * factor
            optimizer.step()
            tokens += sum(token_counts)
            if step % _SAVE_STEPS == 0 or step == len(steps):
                state = {"done": step, "tokens": tokens, "parameters": learner.parameters}
                torch.save(state | {"optimizer": optimizer.state_dict()}, partial := checkpoint.with_suffix(".partial"))
                partial.replace(checkpoint)
            recent.append(fmean(losses))
            progress.advance(task)
            if step % _LOG_STEPS == 0:
                progress.console.log(f"Step {step} of {len(steps)}: loss {fmean(recent):.3f}")
    return tokens
