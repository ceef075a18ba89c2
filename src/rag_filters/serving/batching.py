"""The threads that keep work off the event loop, and the batching of requests that arrive together.

Each kind of work has threads of its own, so that no kind can use up another's. They are few, because every busy
thread competes with the event loop for the GIL.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from rag_filters.filtering.job import FilterJob
from rag_filters.filtering.scoring import Reading, ScoringRequest
from rag_filters.models.process import in_thread

T = TypeVar("T")

LARGE_BODY = 256 * 2**10
_SWITCH_SECONDS = 0.0001


def switch_threads_often() -> None:
    """Shorten the wait for the GIL, in a process that only serves.

    A forward pass gives up the GIL at each of its hundreds of operations. Beside a thread that works on text, it would
    wait Python's default of 5 ms to get it back each time.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)


class WorkerThreads:
    """A thread for ordinary requests and another for large ones, so that the first never wait for the second."""

    def __init__(self, name: str) -> None:
        """Start with nothing to do."""
        self._threads = [ThreadPoolExecutor(1, f"rag-filters-{name}-{size}") for size in ("small", "large")]

    async def run(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """Run one step of a request whose body is `size` bytes. Once it is cancelled, it starts no forward pass."""
        return await in_thread(work, *arguments, executor=self._threads[size > LARGE_BODY])


class LazyModel(Generic[T]):
    """A model that loads when it is first asked for. Requests that wait for it hold no thread."""

    def __init__(self, load: Callable[[], T]) -> None:
        """Start with nothing loaded."""
        self._load = load
        self._thread = ThreadPoolExecutor(1, "rag-filters-loading")
        self._loading: Future[T] | None = None

    async def get(self) -> T:
        """Return the model. A failed load raises in every waiting request, and the next call tries again."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = self._thread.submit(self._load)
        return await asyncio.shield(asyncio.wrap_future(self._loading))


class _AbandonedError(Exception):
    """Nobody is waiting for the batch any more."""


@dataclass(eq=False)
class _Entry:
    job: FilterJob
    costs: Sequence[int]
    result: asyncio.Future[list[Reading]]
    readings: list[Reading] = field(default_factory=list)

    def next_slice(self, room: int) -> tuple[ScoringRequest, int]:
        """Return the next documents that fit in `room` tokens, at least one, and their cost.

        A query-free list is scored whole.
        """
        query, documents = self.job.request
        start = end = len(self.readings)
        cost = 0
        while end < len(documents) and (not query or end == start or cost + self.costs[end] <= room):
            cost, end = cost + self.costs[end], end + 1
        return ScoringRequest(query, documents[start:end]), cost


class Batcher:
    """Scores jobs in batches. Jobs that arrive during one batch join the next, so none waits for a batch to fill."""

    def __init__(self) -> None:
        """Start with nothing to do."""
        self._waiting: deque[_Entry] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rag-filters-scoring")
        self._worker: asyncio.Task[None] | None = None

    async def read(self, job: FilterJob, costs: Sequence[int]) -> list[Reading]:
        """Score a job, given each document's cost in tokens. Cancelling the call stops its work."""
        if not costs:
            return []
        entry = _Entry(job, costs, asyncio.get_running_loop().create_future())
        self._waiting.append(entry)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await entry.result

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._run(batch)
            self._waiting.extend(entry for entry in batch if not entry.result.done())

    def _next_batch(self) -> dict[_Entry, ScoringRequest]:
        """Take slices of the longest-waiting jobs that share a scorer. An oversized slice gets a batch to itself."""
        self._waiting = deque(entry for entry in self._waiting if not entry.result.done())
        if not self._waiting:
            return {}
        scorer = self._waiting[0].job.scorer
        batch: dict[_Entry, ScoringRequest] = {}
        room = scorer.batch_tokens
        while self._waiting and self._waiting[0].job.scorer is scorer:
            request, cost = self._waiting[0].next_slice(room)
            if batch and cost > room:
                break
            batch[self._waiting.popleft()] = request
            room -= cost
        return batch

    async def _run(self, batch: dict[_Entry, ScoringRequest]) -> None:
        def check() -> None:
            if all(entry.result.done() for entry in batch):
                raise _AbandonedError

        first = next(iter(batch))
        try:
            loop = asyncio.get_running_loop()
            results = await loop.run_in_executor(self._thread, first.job.scorer.read, [*batch.values()], check)
        except Exception as error:  # noqa: BLE001 - The error is passed to the request that caused it.
            if len(batch) > 1:
                for entry, request in batch.items():
                    await self._run({entry: request})
            elif not first.result.done():
                first.result.set_exception(error)
            return
        for entry, readings in zip(batch, results, strict=True):
            entry.readings += readings
            if len(entry.readings) == len(entry.costs) and not entry.result.done():
                entry.result.set_result(entry.readings)
