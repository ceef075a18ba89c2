"""The HTTP application: the token, the queues, and errors that name their cause."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

try:
    from fastapi import FastAPI, Request, Response
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect
    from uvicorn.protocols.http.h11_impl import H11Protocol
except ImportError as error:
    raise ImportError("Serving needs its extra: pip install 'rag-filters[serve]'") from error


from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.serving.batching import LARGE_BODY
from rag_filters.serving.limits import Limits, carries_token
from rag_filters.serving.rerank import cohere_route, rerank_route
from rag_filters.serving.routes import Body, encode, filter_route
from rag_filters.serving.service import Handler, Route, Service
from rag_filters.summarizing.summarizer import HQFSSummarizer

_SCORING_ROUTES: dict[str, Route] = {
    "/filter": filter_route,
    "/rerank": rerank_route,
    "/v1/rerank": partial(cohere_route, "1"),
    "/v2/rerank": partial(cohere_route, "2"),
}
# A client that sends its body more slowly than this gives up its place in the queue.
_BODY_SECONDS = 60
# A parsed body can take forty times its size, so a queue's large bodies may total only this many times `max_body`.
_BODY_BUDGET_FACTOR = 2
_CLIENT_LEFT = 499
_JSON = "application/json"
# Uvicorn would wait for ever for a header that is never finished.
_HEADER_SECONDS = 20.0


def create_app(
    document_filter: CrossAttentionFilter,
    limits: Limits,
    token: str | None = None,
    summarizer: Callable[[], HQFSSummarizer] = HQFSSummarizer.from_pretrained,
) -> FastAPI:
    """Serve one filter and one summarizer. With a token, every route but the health check asks for it."""
    app = FastAPI(openapi_url=None)
    service = Service(document_filter, summarizer, limits)
    # Summaries are slow and may wait for a download, so they must not fill the filter's queue.
    scoring, summarizing = _Queue(service, limits, token), _Queue(service, limits, token)
    for path, route in _SCORING_ROUTES.items():
        app.post(path)(scoring.endpoint(partial(service.score, route)))
    app.post("/summarize")(summarizing.endpoint(service.summarize))
    app.post("/check")(summarizing.endpoint(service.check))

    @app.get("/health")
    async def health() -> Response:
        active = scoring.in_hand + summarizing.in_hand
        return _json({"status": "ok", "method": document_filter.method, "requests": active})

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _json({"message": error.detail}, error.status_code, dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return _json({"message": f"The request failed ({type(error).__name__}). The server's log has the cause."}, 500)

    return app


class _Queue:
    """Admits requests, reads them, and cancels their work if the client leaves."""

    def __init__(self, service: Service, limits: Limits, token: str | None) -> None:
        self._bodies: dict[int, bytearray] = {}
        self._service, self._limits, self._token = service, limits, token

    @property
    def in_hand(self) -> int:
        return len(self._bodies)

    def endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            return await self._handle(handler, request)

        return handle

    async def _handle(self, handler: Handler, request: Request) -> Response:
        if self._token and not carries_token(request.headers.get("authorization", ""), self._token):
            raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        if self.in_hand >= self._limits.max_queue:
            raise HTTPException(429, f"The queue is full, at {self.in_hand} requests.", {"Retry-After": "1"})
        self._bodies[id(request)] = bytearray()
        try:
            work = asyncio.ensure_future(self._service.answer(handler, await self._read(request)))
            disconnect = asyncio.ensure_future(request.receive())
            try:
                done, _ = await asyncio.wait((work, disconnect), return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                disconnect.cancel()
            return Response(work.result(), media_type=_JSON) if work in done else Response(status_code=_CLIENT_LEFT)
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        finally:
            del self._bodies[id(request)]

    async def _read(self, request: Request) -> bytearray:
        body, budget = self._bodies[id(request)], _BODY_BUDGET_FACTOR * self._limits.max_body
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._limits.max_body:
                        raise HTTPException(413, f"The body is over {self._limits.max_body:,} bytes. Split the list.")
                    if (
                        len(body) > LARGE_BODY
                        and sum(n for n in map(len, self._bodies.values()) if n > LARGE_BODY) > budget
                    ):
                        raise HTTPException(429, "Other large requests fill the queue.", {"Retry-After": "5"})
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
        return body


def _json(value: Body, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, _JSON)


class HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection if a request's header takes over `_HEADER_SECONDS`, even while bytes keep arriving."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        """Start waiting for the first header."""
        super().connection_made(transport)
        self._update_deadline()

    def data_received(self, data: bytes) -> None:
        """Update the deadline. For each later request on the connection, it runs from the first byte."""
        super().data_received(data)
        self._update_deadline()

    def _update_deadline(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._deadline = self._deadline or self.loop.call_later(_HEADER_SECONDS, self.transport.close)
        elif self._deadline:
            self._deadline.cancel()
            self._deadline = None
