"""What our client does when a server, or a proxy in front of it, fails."""

import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import pytest
from langchain_core.documents import Document

from rag_filters import client as remote
from rag_filters.langchain import CrossAttentionDocumentCompressor
from samples import HIT, Q
from servers import BODY, held, serve, until

__all__ = ["held", "serve"]


def test_a_full_queue_refuses_and_the_client_gives_up_after_four_attempts(serve, held, monkeypatch):
    url, sent = serve(max_queue=1), []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(remote, "_client", lambda *_: httpx.Client(event_hooks={"request": [sent.append]}))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(httpx.post, f"{url}/filter", json=BODY, timeout=60)
        until(lambda: held.batches)
        with pytest.raises(ConnectionError, match=r"429.*queue is full"):
            CrossAttentionDocumentCompressor(base_url=url).compress_documents([Document(HIT)], Q)
        held.go.set()
    assert (len(sent), first.result().status_code) == (4, 200)


def test_the_client_outlasts_a_dying_replica(serve, monkeypatch):
    failures, real = [httpx.Response(500), httpx.ReadError("gone")], httpx.Client()

    def handle(request):
        if isinstance(found := failures.pop() if failures else real.send(request), Exception):
            raise found
        return found

    monkeypatch.setattr(remote, "_client", lambda *_: httpx.Client(transport=httpx.MockTransport(handle)))
    (kept,) = CrossAttentionDocumentCompressor(base_url=serve(), threshold=0).compress_documents([Document(HIT)], Q)
    assert (kept.metadata["relevance_scored"], failures) == (True, [])


def test_a_slow_or_absent_server_raises_unless_errors_are_kept(serve, held):
    with pytest.raises(TimeoutError, match=r"0\.2 seconds"):
        CrossAttentionDocumentCompressor(base_url=serve(), timeout=0.2).compress_documents([Document(HIT)], Q)
    held.go.set()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=r"^http://127.* cannot be reached"):
            CrossAttentionDocumentCompressor(base_url=url).warm_up()
        with pytest.warns(UserWarning, match="kept unscored"):
            (kept,) = CrossAttentionDocumentCompressor(base_url=url, on_error="keep").compress_documents(
                [Document(HIT)], Q
            )
    assert kept.metadata["relevance_scored"] is False


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "127.0.0.1:8000"}, "base_url must"),
        ({"base_url": "http://127.0.0.1:8000", "model": "small"}, "give model to it"),
        ({"timeout": 0}, "timeout must"),
    ],
)
def test_bad_client_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        CrossAttentionDocumentCompressor(**options)


@pytest.fixture
def replying(monkeypatch):
    """Starts a server on loopback that gives the same reply to everything. The client's waits are noted, not slept."""
    waits = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=waits.append, time=lambda: 1e9))
    with contextlib.ExitStack() as stack:

        def replying(status, text="", headers=()):
            paths = []

            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    paths.append(self.path)
                    self.send_response(status)
                    for header in dict(headers).items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(text.encode())

            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", paths=paths, waits=waits)

        yield replying


def method(url):
    return remote.RemoteFilter(remote.Server(url, None, 60)).method


@pytest.mark.parametrize(
    ("status", "asked", "waits"),
    [
        (429, "7", [7, 7, 7]),
        (503, formatdate(1e9 + 9, usegmt=True), [9, 9, 9]),
        (503, formatdate(1e9 - 9, usegmt=True), [0, 0, 0]),
        (503, "soon", [0, 0, 0]),
        (429, "25", [25, 25]),
        (429, "3600", []),
    ],
)
def test_retry_after_is_honoured_within_the_timeout(replying, status, asked, waits):
    server = replying(status, headers={"Retry-After": asked})
    with pytest.raises(ConnectionError, match=str(status)):
        method(server.url)
    assert len(server.paths) == len(waits) + 1
    assert all(least < wait <= least + 2 for least, wait in zip(waits, server.waits, strict=True))


@pytest.mark.parametrize(
    ("status", "text", "kind", "error", "message", "attempts"),
    [
        (408, "Request timed out.", "text/plain", TimeoutError, "408 Request Timeout. It said 'Request timed out.'", 1),
        (504, "<html>late</html>", "text/html", TimeoutError, "504 Gateway Timeout. It gave no cause", 1),
        (503, "no upstream\x1b[2J", "text/plain", ConnectionError, r"503 Service Unavailable.*upstream\\x1b", 4),
        (200, "<html>hello</html>", "text/html", ConnectionError, "does not look like", 1),
    ],
)
def test_a_proxys_answer_is_reported_as_what_it_is(replying, status, text, kind, error, message, attempts):
    server = replying(status, text, {"Content-Type": kind})
    with pytest.raises(error, match=message) as caught:
        method(server.url)
    assert (len(server.paths), isinstance(caught.value, ConnectionError)) == (attempts, True)


def test_only_calls_to_other_machines_go_through_the_proxy(replying, monkeypatch):
    server, proxy = replying(200, '{"method": "direct"}'), replying(200, '{"method": "proxied"}')
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setattr(remote, "_client", remote._client.__wrapped__)
    assert method(server.url) == "direct"
    assert all(map(remote._is_local, ("127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "localhost", "app.localhost")))
    assert not any(map(remote._is_local, ("192.0.2.1", "localhost.example", "notlocalhost")))
    monkeypatch.setattr(remote, "_is_local", lambda _: False)
    assert method(server.url) == "proxied"
