"""Servers on loopback with a tiny model. A test module takes the fixtures by importing them."""

import contextlib
import socket
import threading
import time

import httpx
import pytest
import uvicorn

from rag_filters import HQFSSummarizer
from rag_filters import client as remote
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.serving.app import HeaderTimeoutProtocol, create_app
from rag_filters.serving.limits import Limits
from samples import HIT, UNRELATED, Q

TEXTS = [HIT, *UNRELATED[:3]]
BODY = {"query": Q, "documents": TEXTS}
_CLIENT = httpx.Client()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def serve(tiny, monkeypatch):
    monkeypatch.setattr(remote, "_WAITS", (0.01, 0.01, 0.01))
    monkeypatch.delenv(remote.TOKEN_VARIABLE, raising=False)
    with contextlib.ExitStack() as stack:

        def serve(token=None, model=tiny, summarizer=HQFSSummarizer.from_pretrained, **limits):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            app = create_app(model, Limits(**limits), token, summarizer)
            server = uvicorn.Server(uvicorn.Config(app, http=HeaderTimeoutProtocol, log_config=None))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            until(lambda: server.started)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield serve


@pytest.fixture
def held(monkeypatch):
    """Forward passes wait for `held.go`, and their windows are noted in `held.batches`."""

    class Held:
        go, batches = threading.Event(), []

    def forward(self, batch, real=QueryScorer._forward):
        Held.batches.append(batch)
        assert Held.go.wait(30)
        return real(self, batch)

    monkeypatch.setattr(QueryScorer, "_forward", forward)
    yield Held
    Held.go.set()


def in_hand(url):
    return _CLIENT.get(f"{url}/health", headers={"Connection": "close"}).json()["requests"]


def scores(answer):
    return [row["score"] for row in sorted(answer["kept"] + answer["dropped"], key=lambda row: row["index"])]
