"""Where work runs, since none may run on the event loop.

Each kind of work has threads of its own, so that no kind can use up another's. They are few, because every busy
thread competes with the event loop for the GIL.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from rag_filters.models.cancelling import in_thread

T = TypeVar("T")

LARGE_BODY = 256 * 2**10
_SWITCH_SECONDS = 0.0001


def switch_threads_often() -> None:
    """Shorten the wait for the GIL, in a process that only serves.

    A forward pass gives up the GIL at each of its hundreds of operations. Beside a thread that works on text, it would
    wait Python's default of 5 ms to get it back each time.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)


class Lanes:
    """A thread for ordinary requests and another for large ones, so that the first never wait for the second."""

    def __init__(self, name: str) -> None:
        """Start with nothing to do."""
        self._threads = [ThreadPoolExecutor(1, f"rag-filters-{name}-{size}") for size in ("small", "large")]

    async def run(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """Do one step for a request of so many bytes. Once it is cancelled, it starts no forward pass."""
        return await in_thread(work, *arguments, executor=self._threads[size > LARGE_BODY])


class Lazy(Generic[T]):
    """A model that loads when it is first asked for. Those who wait for it hold no thread."""

    def __init__(self, load: Callable[[], T]) -> None:
        """Start with nothing loaded."""
        self._load = load
        self._thread = ThreadPoolExecutor(1, "rag-filters-loading")
        self._loading: Future[T] | None = None

    async def get(self) -> T:
        """The model. A load that fails does so for all who wait, and the next call tries again."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = self._thread.submit(self._load)
        return await asyncio.shield(asyncio.wrap_future(self._loading))
