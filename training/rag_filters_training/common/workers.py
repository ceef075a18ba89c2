"""Sharing a CPU between items. Small products are faster with a core each than split among the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

from rag_filters_training.common.progress import Track

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def workers(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """A thread for each of torch's cores, or one for an accelerator."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(cores if device.type == "cpu" else 1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def each(work: Callable[[T], R], items: Sequence[T], device: torch.device, track: Track, stage: str) -> list[R]:
    """The result for each item, in order."""
    with workers(device) as pool:
        return [future.result() for future in track([pool.submit(work, item) for item in items], stage)]
