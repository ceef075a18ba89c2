"""Decodes a request, runs it and encodes the answer. The event loop only passes the work from thread to thread."""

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
        self._batcher, self._slow_batcher = Batcher(), Batcher()

    async def answer(self, handler: Handler, content: bytearray) -> bytes:
        """Answer a request with one of the handlers below."""
        size = len(content)
        with _as_bad_request():
            body = await self._text.run(size, decode, content)
        return await self._text.run(size, encode, await handler(body, size))

    async def score(self, route: Route, body: Body, size: int) -> object:
        """Score a list. It is validated before it joins a batch, where a failure would affect other clients."""
        with _as_bad_request():
            call = await self._text.run(size, route, body, self._filter.tokenizer)
            if call.query is None and call.passages:
                await self._query_free.get()
            job, costs = await self._text.run(size, self._prepare, call)
        # A job that cannot be cut into short slices is scored on another thread, where it delays only other such jobs.
        indivisible = max(costs, default=0) if job.request.query else sum(costs)
        batcher = self._slow_batcher if indivisible > 2 * job.scorer.batch_tokens else self._batcher
        readings = await batcher.read(job, costs)
        return await self._text.run(size, lambda: call.answer(job.finish(readings), job.notes))

    async def summarize(self, body: Body, size: int) -> object:
        """Summarize. Bad input is refused before the summarizer loads. Requests take turns, a sentence at a time."""
        with _as_bad_request():
            query, passages, options = await self._text.run(size, summarize_request, body)
            await self._text.run(size, self._check_sources, query, passages)
        summarizer = await self._summarizer.get()
        notes: list[str] = []
        with _as_bad_request():
            stream = await self._text.run(size, summarizer.stream, query, passages, options, notes.append)
        return await self._collect_summary(stream, body, notes, size)

    async def check(self, body: Body, size: int) -> object:
        """Like `summarize`, for a text that the client brings."""
        with _as_bad_request():
            answer, passages, query, start = await self._text.run(size, check_request, body)
            await self._text.run(size, self._check_answer_cost, answer[start:], passages)
        summarizer = await self._summarizer.get()
        notes: list[str] = []
        stream = await self._text.run(size, summarizer.verdicts, answer, passages, query, start, notes.append)
        if body.get("unsupported") == "mark":
            stream.sentences = map(SummarySentence.with_mark, stream.sentences)
        return await self._collect_summary(stream, body, notes, size)

    async def _collect_summary(self, stream: Stream, body: Body, notes: list[str], size: int) -> object:
        sentences = []
        while sentence := await self._writing.run(size, next, stream.sentences, None):
            sentences.append(sentence)
        summary = replace(stream, sentences=iter(sentences)).summary((), body.get("no_answer_text"))
        return await self._text.run(size, summarize_answer, summary, notes)

    def _prepare(self, call: Call) -> tuple[FilterJob, list[int]]:
        job = self._filter.prepare(call.query, call.passages, call.selection, call.pinned)
        return job, self._token_costs(job.request.query, map(" ".join, job.request.documents), job.scorer.tokenizer)

    def _check_sources(self, query: str | None, passages: Sequence[Passage]) -> None:
        check_size([(query, list(passages))])
        texts = (clean(f"{passage.heading} {passage.text}") for passage in passages)
        self._token_costs(clean(query or ""), texts, self._filter.tokenizer)

    def _check_answer_cost(self, answer: str, passages: Sequence[Passage]) -> None:
        """Refuse a check over the token limit. The checker reads every answer window with every source window."""
        cap = self._limits.max_tokens
        count = partial(_count_tokens, self._filter.tokenizer, most=cap)
        n_answer, n_source = count(clean(answer)), count(clean(" ".join(f"{p.heading} {p.text}" for p in passages)))
        if (
            n_source * math.ceil(n_answer / ANSWER_TOKENS) + n_answer * max(math.ceil(n_source / SOURCE_TOKENS), 1)
            > cap
        ):
            limit = f"{cap:,} tokens, counting the sources once for every {ANSWER_TOKENS} tokens of the answer"
            raise HTTPException(413, f"The request is over {limit}. Split the answer or the list.")

    def _token_costs(self, query: str, documents: Iterable[str], tokenizer: Tokenizer) -> list[int]:
        """Count each document's tokens plus the query's, which is read with each. Refuse a total over the limit."""
        count = partial(_count_tokens, tokenizer, most=self._limits.max_tokens)
        query_tokens, costs, total = count(query), [], 0
        for document in documents:
            costs.append(query_tokens + count(document))
            if (total := total + costs[-1]) > self._limits.max_tokens:
                limit = f"{self._limits.max_tokens:,} tokens, counting the query once for each document"
                raise HTTPException(413, f"The request is over {limit}. Split the list.")
        return costs


@contextmanager
def _as_bad_request() -> Iterator[None]:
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
