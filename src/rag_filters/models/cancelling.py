"""Work in a thread that stops when the task that awaits it is cancelled."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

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


def check_not_cancelled() -> None:
    """End this thread's work if nobody waits for it."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise asyncio.CancelledError
