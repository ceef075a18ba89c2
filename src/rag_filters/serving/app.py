"""The HTTP application: the token, the limits, and errors that name their cause."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

try:
    from fastapi import FastAPI, Request, Response
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect
except ImportError as error:
    raise ImportError("Serving needs its extra: pip install 'rag-filters[serve]'") from error

from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.jobs import Job
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.serving.batching import Batcher
from rag_filters.serving.limits import Limits
from rag_filters.serving.routes import Body, Call, filter_route, rerank_v1, rerank_v2

Route = Callable[[Body, Vocabulary], Call]

_ROUTES: dict[str, Route] = {"/filter": filter_route, "/v1/rerank": rerank_v1, "/v2/rerank": rerank_v2}
# A client that sends its body more slowly than this gives up its place in the queue.
_BODY_SECONDS = 60
_CLIENT_LEFT = 499


def create_app(document_filter: CrossAttentionFilter, limits: Limits, token: str | None = None) -> FastAPI:
    """Serve one filter. With a token, every route but the health check asks for it."""
    app = FastAPI(openapi_url=None)
    service = _Service(document_filter, limits, token)

    def endpoint(route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            return await service.handle(route, request)

        return handle

    for path, route in _ROUTES.items():
        app.post(path)(endpoint(route))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok", "method": document_filter.method, "requests": service.in_hand})

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _json({"message": error.detail}, error.status_code, dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return _json({"message": f"Scoring failed ({type(error).__name__}). The server's log has the cause."}, 500)

    return app


class _Service:
    def __init__(self, document_filter: CrossAttentionFilter, limits: Limits, token: str | None) -> None:
        self.in_hand = 0
        self._filter = document_filter
        self._limits = limits
        self._token = token
        self._batcher = Batcher()

    async def handle(self, route: Route, request: Request) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self._token.encode())
        ):
            raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        if self.in_hand >= self._limits.max_queue:
            raise HTTPException(429, f"The queue is full, at {self.in_hand} requests.", {"Retry-After": "1"})
        self.in_hand += 1
        try:
            call, job, costs = await asyncio.to_thread(self._prepare, route, await self._read(request))
            work = asyncio.ensure_future(self._batcher.score(job, costs))
            leaving = asyncio.ensure_future(request.receive())
            try:
                done, _ = await asyncio.wait((work, leaving), return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                leaving.cancel()
            return _json(call.answer(work.result(), job.notes)) if work in done else Response(status_code=_CLIENT_LEFT)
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

    def _prepare(self, route: Route, content: bytearray) -> tuple[Call, Job, list[int]]:
        """Check everything before the list can join a batch, where a failure would reach other clients."""
        try:
            body = json.loads(content, parse_constant=_no_constant)
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The body is not valid JSON: {error}") from error
        if not isinstance(body, dict):
            raise HTTPException(400, 'The body must be a JSON object with "query" and "documents".')
        try:
            call = route(body, self._filter.vocabulary)
            job = self._filter.prepare(call.query, call.passages, call.selection)
        except (TypeError, ValueError, OverflowError) as error:
            raise HTTPException(400, str(error)[:500]) from error
        return call, job, self._costs(job)

    def _costs(self, job: Job) -> list[int]:
        """Each document's tokens, with the query's, which is read again beside it."""
        count = partial(_count_tokens, job.scorer.vocabulary, most=self._limits.max_tokens)
        query, costs, total = count(job.request.query), [], 0
        for document in job.request.documents:
            costs.append(query + count(" ".join(document)))
            if (total := total + costs[-1]) > self._limits.max_tokens:
                limit = f"{self._limits.max_tokens:,} tokens, counting the query once for each document"
                raise HTTPException(413, f"The request is over {limit}. Split the list.")
        return costs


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
