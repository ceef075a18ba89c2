"""Scoring many clients' lists in shared batches, a slice of each in turn, on one thread."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from rag_filters.filtering.job import Job
from rag_filters.filtering.scorer import Reading, Request


class _AbandonedError(Exception):
    """Nobody is waiting for the batch any more."""


@dataclass(eq=False)
class _Entry:
    job: Job
    costs: Sequence[int]
    result: asyncio.Future[list[Reading]]
    readings: list[Reading] = field(default_factory=list)

    def next_slice(self, room: int) -> tuple[Request, int]:
        """The next documents, at least one, and their cost. A query-free list is scored whole."""
        query, documents = self.job.request
        first = end = len(self.readings)
        cost = 0
        while end < len(documents) and (not query or end == first or cost + self.costs[end] <= room):
            cost, end = cost + self.costs[end], end + 1
        return Request(query, documents[first:end]), cost


class Batcher:
    """Whatever arrives while one batch runs joins the next, so no request waits for a batch to fill."""

    def __init__(self) -> None:
        """Start with nothing to do."""
        self._waiting: deque[_Entry] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rag-filters-scoring")
        self._worker: asyncio.Task[None] | None = None

    async def read(self, job: Job, costs: Sequence[int]) -> list[Reading]:
        """Score a job whose documents have so many tokens. Cancelling the call stops its work."""
        if not costs:
            return []
        entry = _Entry(job, costs, asyncio.get_running_loop().create_future())
        self._waiting.append(entry)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await entry.result

    async def _work(self) -> None:
        while batch := self._take():
            await self._run(batch)
            self._waiting.extend(entry for entry in batch if not entry.result.done())

    def _take(self) -> dict[_Entry, Request]:
        """Slices of the longest-waiting jobs that share a scorer. One that is too large has a batch to itself."""
        self._waiting = deque(entry for entry in self._waiting if not entry.result.done())
        if not self._waiting:
            return {}
        scorer = self._waiting[0].job.scorer
        batch: dict[_Entry, Request] = {}
        room = scorer.batch_tokens
        while self._waiting and self._waiting[0].job.scorer is scorer:
            request, cost = self._waiting[0].next_slice(room)
            if batch and cost > room:
                break
            batch[self._waiting.popleft()] = request
            room -= cost
        return batch

    async def _run(self, batch: dict[_Entry, Request]) -> None:
        def check() -> None:
            if all(entry.result.done() for entry in batch):
                raise _AbandonedError

        first = next(iter(batch))
        try:
            loop = asyncio.get_running_loop()
            found = await loop.run_in_executor(self._thread, first.job.scorer.read, [*batch.values()], check)
        except Exception as error:  # noqa: BLE001 - It goes to the request that caused it.
            if len(batch) > 1:
                for entry, request in batch.items():
                    await self._run({entry: request})
            elif not first.result.done():
                first.result.set_exception(error)
            return
        for entry, readings in zip(batch, found, strict=True):
            entry.readings += readings
            if len(entry.readings) == len(entry.costs) and not entry.result.done():
                entry.result.set_result(entry.readings)
