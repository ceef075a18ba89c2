"""Cancelling an async call in the middle of its work."""

import asyncio
import threading

from rag_filters.models.process import check_not_cancelled


def passes_after_cancelling(call, monkeypatch):
    """Cancel a call in its first forward pass, and count those that it then runs. It must want more."""
    begun, cancelled, wanted, allowed = threading.Event(), threading.Event(), [], []

    def counted():
        wanted.append(1)
        check_not_cancelled()
        allowed.append(1)
        begun.set()
        cancelled.wait(30)

    async def cancel():
        task = asyncio.ensure_future(call())
        await asyncio.to_thread(begun.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    monkeypatch.setattr("rag_filters.models.process.check_not_cancelled", counted)
    asyncio.run(cancel())
    assert len(wanted) > 1
    return len(allowed) - 1
