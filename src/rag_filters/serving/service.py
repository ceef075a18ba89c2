"""The steps from a request's bytes to its answer's. The event loop only passes them from thread to thread."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from starlette.exceptions import HTTPException

from rag_filters.checking.model import ANSWER_TOKENS, SOURCE_TOKENS
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.job import FilterJob
from rag_filters.filtering.selection import Selection
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Passage, check_size
from rag_filters.serving.batching import Batcher, LazyModel, WorkerThreads
from rag_filters.serving.limits import Limits
from rag_filters.serving.routes import Body, Call, check_request, decode, encode, summarize_answer, summarize_request
from rag_filters.summarizing.results import Stream, SummarySentence
from rag_filters.summarizing.summarizer import HQFSSummarizer
from rag_filters.text.cleaning import clean

Route = Callable[[Body, Tokenizer], Call]
# Takes a body and its size in bytes, and gives a JSON value.
Handler = Callable[[Body, int], Awaitable[object]]


class Service:
    """One filter and one summarizer. A server that only filters never fetches the summarizer."""

    def __init__(
        self, document_filter: CrossAttentionFilter, summarizer: Callable[[], HQFSSummarizer], limits: Limits
    ) -> None:
        """Start with only the filter loaded."""
        self._filter, self._limits = document_filter, limits
        self._summarizer = LazyModel(summarizer)
        self._query_free = LazyModel(partial(document_filter.prepare, None, [Passage("")], Selection()))
        self._text, self._writing = WorkerThreads("text"), WorkerThreads("writing")
        self._sliced, self._whole = Batcher(), Batcher()

    async def answer(self, handler: Handler, content: bytearray) -> bytes:
        """Answer a request with one of the handlers below."""
        size = len(content)
        with _blamed_on_client():
            body = await self._text.run(size, decode, content)
        return await self._text.run(size, encode, await handler(body, size))

    async def score(self, route: Route, body: Body, size: int) -> object:
        """Everything is checked before the list can join a batch, where a failure would reach other clients."""
        with _blamed_on_client():
            call = await self._text.run(size, route, body, self._filter.tokenizer)
            if call.query is None and call.passages:
                await self._query_free.get()
            job, costs = await self._text.run(size, self._prepare, call)
        # What cannot be cut into short slices is scored on another thread, where it holds up only its like.
        indivisible = max(costs, default=0) if job.request.query else sum(costs)
        batcher = self._whole if indivisible > 2 * job.scorer.batch_tokens else self._sliced
        readings = await batcher.read(job, costs)
        return await self._text.run(size, lambda: call.answer(job.finish(readings), job.notes))

    async def summarize(self, body: Body, size: int) -> object:
        """Bad input is refused before the summarizer loads. Requests take turns, a sentence at a time."""
        with _blamed_on_client():
            query, passages, options = await self._text.run(size, summarize_request, body)
            await self._text.run(size, self._check_sources, query, passages)
        summarizer = await self._summarizer.get()
        notes: list[str] = []
        with _blamed_on_client():
            stream = await self._text.run(size, summarizer.stream, query, passages, options, notes.append)
        return await self._written(stream, body, notes, size)

    async def check(self, body: Body, size: int) -> object:
        """Like `summarize`, for a text that the client brings."""
        with _blamed_on_client():
            answer, passages, query, start = await self._text.run(size, check_request, body)
            await self._text.run(size, self._check_passes, answer[start:], passages)
        summarizer = await self._summarizer.get()
        notes: list[str] = []
        stream = await self._text.run(size, summarizer.verdicts, answer, passages, query, start, notes.append)
        if body.get("unsupported") == "mark":
            stream.sentences = map(SummarySentence.with_mark, stream.sentences)
        return await self._written(stream, body, notes, size)

    async def _written(self, stream: Stream, body: Body, notes: list[str], size: int) -> object:
        sentences = []
        while sentence := await self._writing.run(size, next, stream.sentences, None):
            sentences.append(sentence)
        summary = replace(stream, sentences=iter(sentences)).summary((), body.get("no_answer_text"))
        return await self._text.run(size, summarize_answer, summary, notes)

    def _prepare(self, call: Call) -> tuple[FilterJob, list[int]]:
        job = self._filter.prepare(call.query, call.passages, call.selection, call.pinned)
        return job, self._costs(job.request.query, map(" ".join, job.request.documents), job.scorer.tokenizer)

    def _check_sources(self, query: str | None, passages: Sequence[Passage]) -> None:
        check_size([(query, list(passages))])
        texts = (clean(f"{one.heading} {one.text}") for one in passages)
        self._costs(clean(query or ""), texts, self._filter.tokenizer)

    def _check_passes(self, answer: str, passages: Sequence[Passage]) -> None:
        """The checker reads each window of the answer beside each window of the sources."""
        most = self._limits.max_tokens
        count = partial(_count_tokens, self._filter.tokenizer, most=most)
        own, sources = count(clean(answer)), count(clean(" ".join(f"{one.heading} {one.text}" for one in passages)))
        if sources * math.ceil(own / ANSWER_TOKENS) + own * max(math.ceil(sources / SOURCE_TOKENS), 1) > most:
            limit = f"{most:,} tokens, counting the sources once for every {ANSWER_TOKENS} tokens of the answer"
            raise HTTPException(413, f"The request is over {limit}. Split the answer or the list.")

    def _costs(self, query: str, documents: Iterable[str], tokenizer: Tokenizer) -> list[int]:
        """Each document's tokens, with the query's, which is read again beside it."""
        count = partial(_count_tokens, tokenizer, most=self._limits.max_tokens)
        asked, costs, total = count(query), [], 0
        for document in documents:
            costs.append(asked + count(document))
            if (total := total + costs[-1]) > self._limits.max_tokens:
                limit = f"{self._limits.max_tokens:,} tokens, counting the query once for each document"
                raise HTTPException(413, f"The request is over {limit}. Split the list.")
        return costs


@contextmanager
def _blamed_on_client() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise HTTPException(400, str(error)[:500]) from error


def _count_tokens(tokenizer: Tokenizer, text: str, most: int) -> int:
    count = 0
    for block in tokenizer.encode_blocks(text):
        if (count := count + len(block)) > most:
            break
    return count
