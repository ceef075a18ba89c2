"""What the whole process shares: loaded models, the lock around loading, and the bound on forward passes."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


async def in_thread(work: Callable[..., T], *arguments: Any, executor: Executor | None = None) -> T:
    """Like `asyncio.to_thread`, but once the call is cancelled the work starts no further forward pass."""
    abandoned = threading.Event()

    def run() -> T:
        _abandoned.set(abandoned)
        return work(*arguments)

    try:
        return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, run)
    except asyncio.CancelledError:
        abandoned.set()
        raise


FORWARD_PASSES_AT_ONCE = 2


def check_not_cancelled() -> None:
    """Raise `CancelledError` if the `in_thread` call that started this work was cancelled."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise asyncio.CancelledError


class _State:
    def __init__(self) -> None:
        self.models: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self.cuda_at_fork = False
        self.cuda_is_lost = False
        self.cuda_passes = 0
        self.cudnn_was_on = False
        self.make_locks_and_loader()

    def make_locks_and_loader(self) -> None:
        self.loading = threading.RLock()
        self.loader = ThreadPoolExecutor(1, "rag-filters-load")
        self.passes = threading.BoundedSemaphore(FORWARD_PASSES_AT_ONCE)
        self.mps = threading.RLock()
        self.capturing = threading.Lock()
        self.cudnn = threading.Lock()

    def before_fork(self) -> None:
        self.cuda_at_fork = "torch.cuda" in sys.modules and sys.modules["torch.cuda"].is_initialized()

    def in_child(self) -> None:
        self.cuda_is_lost |= self.cuda_at_fork
        self.make_locks_and_loader()


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_state.before_fork, after_in_child=_state.in_child)


@contextmanager
def loading() -> Iterator[None]:
    """Hold the one lock for loads. Hugging Face's loader changes process-wide state while it runs."""
    with _state.loading:
        yield


def shared(key: Hashable, load: Callable[[], T]) -> T:
    """Load a model once, and cache it for as long as anything uses it."""
    with loading():
        model = _state.models.get(key)
        if model is None:
            # Converting weights starts OpenMP workers for the calling thread, and a forked child would wait
            # for them for ever. So load in another thread. That one stays alive, because an ending thread frees its
            # native buffers after `join` returns, and a child that is forked just then can hang.
            model = _state.models[key] = _state.loader.submit(load).result()
        return model


def check_not_forked(device_type: str) -> None:
    """Refuse CUDA in a forked child if the parent process had already initialised it."""
    if device_type == "cuda" and _state.cuda_is_lost:
        raise RuntimeError(
            "CUDA was used before this process was forked, and a child cannot use it. "
            "Load the model in each worker (no --preload), or start workers with 'spawn'."
        )


@contextmanager
def device_turn(device_type: str) -> Iterator[None]:
    """Hold this around any use of a device, transfers included. Two threads on MPS can abort the process."""
    with _state.mps if device_type == "mps" else nullcontext():
        yield


@contextmanager
def capturing() -> Iterator[None]:
    """Hold this while recording a CUDA graph. A process may record one at a time."""
    with _state.capturing:
        yield


@contextmanager
def forward_pass(device_type: str) -> Iterator[None]:
    """Hold this around a forward pass. It limits how many run at once, so that memory does not grow with callers."""
    import torch

    check_not_forked(device_type)
    attention = _without_cudnn_attention() if device_type == "cuda" else nullcontext()
    with device_turn(device_type), _state.passes, attention, torch.inference_mode():
        check_not_cancelled()
        try:
            yield
        except RuntimeError as error:
            # MPS has no error class for a lack of memory, nor for one buffer that is too large.
            if device_type == "mps" and any(text in str(error) for text in ("out of memory", "Invalid buffer size")):
                raise torch.OutOfMemoryError(str(error)) from error
            raise


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN attention, which may build a plan for each new shape.

    The setting is process-wide, so the last pass to finish restores it.
    """
    from torch.backends import cuda

    with _state.cudnn:
        if not _state.cuda_passes:
            _state.cudnn_was_on = cuda.cudnn_sdp_enabled()
            cuda.enable_cudnn_sdp(False)
        _state.cuda_passes += 1
    try:
        yield
    finally:
        with _state.cudnn:
            _state.cuda_passes -= 1
            if not _state.cuda_passes:
                cuda.enable_cudnn_sdp(_state.cudnn_was_on)
