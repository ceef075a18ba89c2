"""Writing clients' summaries on one thread, a sentence of each in turn."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rag_filters.models.process import loading
from rag_filters.summarizing.answering import Answering
from rag_filters.summarizing.results import Summary
from rag_filters.summarizing.summarizer import HQFSSummarizer


class Summaries:
    """Loads its summarizer at the first request, so that a server that only filters never fetches one."""

    def __init__(self, load: Callable[[], HQFSSummarizer]) -> None:
        """Start with nothing loaded."""
        self._load = load
        self._summarizer: HQFSSummarizer | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rag-filters-summaries")

    @property
    def summarizer(self) -> HQFSSummarizer:
        """The model. Call this in a thread."""
        if self._summarizer is None:
            with loading():
                self._summarizer = self._summarizer or self._load()
        return self._summarizer

    async def write(self, answering: Answering) -> Summary:
        """Cancelling the call stops its work after the current sentence."""
        loop, pending, sentences = asyncio.get_running_loop(), iter(answering), []
        while sentence := await loop.run_in_executor(self._thread, next, pending, None):
            sentences.append(sentence)
        return Summary(tuple(sentences))
