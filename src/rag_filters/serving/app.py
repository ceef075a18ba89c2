"""The HTTP application: the token, the limits, and errors that name their cause."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

try:
    from fastapi import FastAPI, Request, Response
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect
except ImportError as error:
    raise ImportError("Serving needs its extra: pip install 'rag-filters[serve]'") from error

from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.passages import check_size
from rag_filters.serving.batching import Batcher
from rag_filters.serving.limits import Limits
from rag_filters.serving.routes import (
    Body,
    Call,
    filter_route,
    rerank_v1,
    rerank_v2,
    summarize_answer,
    summarize_request,
)
from rag_filters.serving.summaries import Summaries
from rag_filters.summarizing.summarizer import HQFSSummarizer
from rag_filters.text.cleaning import clean

Route = Callable[[Body, Vocabulary], Call]
# Checks a body in a thread, and gives the work that answers it.
Prepare = Callable[[Body], Callable[[], Awaitable[Body]]]

_ROUTES: dict[str, Route] = {"/filter": filter_route, "/v1/rerank": rerank_v1, "/v2/rerank": rerank_v2}
# A client that sends its body more slowly than this gives up its place in the queue.
_BODY_SECONDS = 60
_CLIENT_LEFT = 499


def create_app(
    document_filter: CrossAttentionFilter,
    limits: Limits,
    token: str | None = None,
    summarizer: Callable[[], HQFSSummarizer] = HQFSSummarizer.from_pretrained,
) -> FastAPI:
    """Serve one filter and one summarizer. With a token, every route but the health check asks for it."""
    app = FastAPI(openapi_url=None)
    service = _Service(document_filter, Summaries(summarizer), limits, token)

    def endpoint(prepare: Prepare) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            return await service.handle(prepare, request)

        return handle

    for path, route in _ROUTES.items():
        app.post(path)(endpoint(partial(service.prepare_scoring, route)))
    app.post("/summarize")(endpoint(service.prepare_summary))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok", "method": document_filter.method, "requests": service.in_hand})

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _json({"message": error.detail}, error.status_code, dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return _json({"message": f"The request failed ({type(error).__name__}). The server's log has the cause."}, 500)

    return app


class _Service:
    def __init__(
        self, document_filter: CrossAttentionFilter, summaries: Summaries, limits: Limits, token: str | None
    ) -> None:
        self.in_hand = 0
        self._filter = document_filter
        self._summaries = summaries
        self._limits = limits
        self._token = token
        self._batcher = Batcher()

    async def handle(self, prepare: Prepare, request: Request) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self._token.encode())
        ):
            raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        if self.in_hand >= self._limits.max_queue:
            raise HTTPException(429, f"The queue is full, at {self.in_hand} requests.", {"Retry-After": "1"})
        self.in_hand += 1
        try:
            content = await self._read(request)
            start = await asyncio.to_thread(lambda: prepare(_parsed(content)))
            work = asyncio.ensure_future(start())
            leaving = asyncio.ensure_future(request.receive())
            try:
                done, _ = await asyncio.wait((work, leaving), return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                leaving.cancel()
            return _json(work.result()) if work in done else Response(status_code=_CLIENT_LEFT)
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        finally:
            self.in_hand -= 1

    async def _read(self, request: Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._limits.max_body:
                        raise HTTPException(413, f"The body is over {self._limits.max_body:,} bytes. Split the list.")
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
        return body

    def prepare_scoring(self, route: Route, body: Body) -> Callable[[], Awaitable[Body]]:
        """Check everything before the list can join a batch, where a failure would reach other clients."""
        with _blamed_on_client():
            call = route(body, self._filter._vocabulary)
            job = self._filter._prepare(call.query, call.passages, call.selection, call.pinned)
        costs = self._costs(job.request.query, map(" ".join, job.request.documents), job.scorer.vocabulary)

        async def work() -> Body:
            return call.answer(await self._batcher.score(job, costs), job.notes)

        return work

    def prepare_summary(self, body: Body) -> Callable[[], Awaitable[Body]]:
        """Bad input is refused before the summarizer loads."""
        with _blamed_on_client():
            query, passages, options = summarize_request(body)
            check_size([(query, passages)])
        texts = (clean(f"{one.heading} {one.text}") for one in passages)
        self._costs(clean(query or ""), texts, self._filter._vocabulary)
        summarizer = self._summaries.summarizer
        with _blamed_on_client():
            answering = summarizer.prepare(query, passages, options)

        async def work() -> Body:
            return summarize_answer(await self._summaries.write(answering), answering.notes)

        return work

    def _costs(self, query: str, documents: Iterable[str], vocabulary: Vocabulary) -> list[int]:
        """Each document's tokens, with the query's, which is read again beside it."""
        count = partial(_count_tokens, vocabulary, most=self._limits.max_tokens)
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


def _parsed(content: bytearray) -> Body:
    try:
        body = json.loads(content, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}") from error
    if not isinstance(body, dict):
        raise HTTPException(400, 'The body must be a JSON object with "query" and "documents".')
    return body


def _count_tokens(vocabulary: Vocabulary, text: str, most: int) -> int:
    count = 0
    for block in vocabulary.encode_blocks(text):
        if (count := count + len(block)) > most:
            break
    return count


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _json(value: Body, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Escaped to ASCII, since a client's text may hold a lone surrogate."""
    return Response(json.dumps(value), status, headers, "application/json")
