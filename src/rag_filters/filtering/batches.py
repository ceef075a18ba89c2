"""Running a batch of windows within the memory that there is."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from rag_filters.filtering.scorer import Scorer

W = TypeVar("W")
R = TypeVar("R")

# A CPU is fastest while a batch's activations fit its cache; an accelerator wants as much work as it can hold.
BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32768}


def run_halving(
    scorer: Scorer, batch: Sequence[W], forward: Callable[[Sequence[W]], list[R]], cost: Callable[[Sequence[W]], int]
) -> list[R]:
    """Run a batch. If memory runs out, halve it, and keep the scorer's later batches that small."""
    try:
        return forward(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Outside the handler, the traceback no longer holds the failed batch's tensors.
    scorer.batch_tokens = min(scorer.batch_tokens, cost(batch) // 2)
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [one for half in halves for one in run_halving(scorer, half, forward, cost)]
