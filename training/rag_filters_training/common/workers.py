"""Progress bars and thread pools for stages that go through many items."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from rich.progress import Progress

# Takes a stage's items and its name, and yields the items while it shows progress.
Track = Callable[[Sequence[Any], str], Iterable[Any]]

T = TypeVar("T")
R = TypeVar("R")


def silently(items: Sequence[Any], stage: str) -> Iterable[Any]:
    """Show nothing."""
    return items


def tracking(progress: Progress) -> Track:
    """Show each stage as a bar of that display."""
    return lambda items, stage: progress.track(items, description=stage)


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
    """Run `work` on each item in a thread pool, and return the results in order."""
    with workers(device) as pool:
        return [future.result() for future in track([pool.submit(work, item) for item in items], stage)]
