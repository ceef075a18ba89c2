"""Running windows in batches that fit the memory that there is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from rag_filters.filtering.scoring import Scorer

W = TypeVar("W")
R = TypeVar("R")

# A CPU is fastest while a batch's activations fit its cache; an accelerator wants as much work as it can hold.
BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32768}


def run_batches(
    scorer: Scorer,
    windows: Iterable[W],
    tokens: Callable[[W], int],
    forward: Callable[[Sequence[W]], R],
    check: Callable[[], None],
) -> Iterator[tuple[Sequence[W], R]]:
    """Each batch with what `forward` gave for it. Only one exists at a time, and `check` runs before each."""

    def cost(batch: Sequence[W]) -> int:
        """An accelerator's attention pads every window to the longest."""
        return len(batch) * max(map(tokens, batch))

    def run(batch: Sequence[W]) -> list[tuple[Sequence[W], R]]:
        """If memory runs out, halve the batch, and keep the scorer's later ones that small."""
        check()
        try:
            return [(batch, forward(batch))]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        # Outside the handler, the traceback no longer holds the failed batch's tensors.
        scorer.batch_tokens = min(scorer.batch_tokens, cost(batch) // 2)
        return run(batch[: len(batch) // 2]) + run(batch[len(batch) // 2 :])

    batch: list[W] = []
    for window in windows:
        if batch and cost([*batch, window]) > scorer.batch_tokens:
            yield from run(batch)
            batch = []
        batch.append(window)
    if batch:
        yield from run(batch)
