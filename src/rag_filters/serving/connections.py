"""Closing a connection that never finishes its header. Uvicorn would wait for it without end."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

_HEADER_SECONDS = 20.0


class ImpatientProtocol(H11Protocol):
    """Gives each request's header so long to arrive, however slowly its bytes drip in."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        """Start waiting for the first header."""
        super().connection_made(transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        """A later request's wait starts with its first byte."""
        super().data_received(data)
        self._watch()

    def _watch(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._deadline = self._deadline or self.loop.call_later(_HEADER_SECONDS, self.transport.close)
        elif self._deadline:
            self._deadline.cancel()
            self._deadline = None
