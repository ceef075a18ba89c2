"""What the whole process shares: loaded models, the lock around loading, and the bound on forward passes."""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from rag_filters.models.cancelling import check_not_cancelled

T = TypeVar("T")

FORWARD_PASSES_AT_ONCE = 2


class _State:
    def __init__(self) -> None:
        self.models: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self.cuda_at_fork = False
        self.cuda_is_lost = False
        self.make_locks()

    def make_locks(self) -> None:
        self.loading = threading.RLock()
        self.passes = threading.BoundedSemaphore(FORWARD_PASSES_AT_ONCE)

    def before_fork(self) -> None:
        self.cuda_at_fork = "torch.cuda" in sys.modules and sys.modules["torch.cuda"].is_initialized()

    def in_child(self) -> None:
        self.cuda_is_lost |= self.cuda_at_fork
        self.make_locks()


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_state.before_fork, after_in_child=_state.in_child)


@contextmanager
def loading() -> Iterator[None]:
    """Hold the one lock for loads. Hugging Face's loader changes process-wide state while it runs."""
    with _state.loading:
        yield


def shared(key: Hashable, load: Callable[[], T]) -> T:
    """Load a model once, for as long as anything uses it."""
    with loading():
        model = _state.models.get(key)
        if model is None:
            # Converting weights starts OpenMP workers for the calling thread, and a forked child would wait
            # for them for ever. A thread of its own takes them away when it ends.
            with ThreadPoolExecutor(1) as thread:
                model = _state.models[key] = thread.submit(load).result()
        return model


def check_not_forked(device_type: str) -> None:
    """Refuse a GPU that the parent process had already opened."""
    if device_type == "cuda" and _state.cuda_is_lost:
        raise RuntimeError(
            "CUDA was used before this process was forked, and a child cannot use it. "
            "Load the model in each worker (no --preload), or start workers with 'spawn'."
        )


@contextmanager
def forward_pass(device_type: str) -> Iterator[None]:
    """Wait for a turn to compute, so that many callers do not take many times the memory."""
    import torch

    check_not_forked(device_type)
    with _state.passes, torch.inference_mode():
        check_not_cancelled()
        yield
