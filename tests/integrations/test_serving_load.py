"""Many clients at once: what they share, and that none holds up another. Work is held by events, never timed."""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from rag_filters.filtering.job import FilterJob
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.models.process import loading
from rag_filters.serving import service
from rag_filters.serving.limits import Limits
from rag_filters.serving.routes import decode
from samples import HIT, UNRELATED, Q, filler
from servers import BODY, held, in_hand, scores, serve, until

__all__ = ["held", "serve"]


def test_32_clients_share_batches_and_get_their_own_results_beside_a_bad_one(serve, tiny, held):
    bodies = [{"query": f"Q{n}?", "documents": [UNRELATED[n % 12], f"Item {n}."]} for n in range(32)]
    bodies[7]["documents"].append(7)
    url = serve()
    with ThreadPoolExecutor(32) as pool, httpx.Client(timeout=60) as client:
        futures = [pool.submit(client.post, f"{url}/filter", json=body) for body in bodies]
        until(lambda: futures[7].done() and in_hand(url) == 31)
        held.go.set()
        responses = [future.result() for future in futures]
    assert max(map(len, held.batches)) > 2
    assert (responses[7].status_code, "documents[2]" in responses.pop(7).text) == (400, True)
    for body, response in zip(bodies[:7] + bodies[8:], responses, strict=True):
        assert scores(response.json()) == pytest.approx(tiny.filter(body["query"], body["documents"]).scores, abs=1e-4)


def test_a_failure_inside_a_batch_reaches_its_own_request_alone(serve, held, monkeypatch):
    def read(self, requests, check, real=QueryScorer.read):
        if any(request.query == "boom" for request in requests):
            raise RuntimeError("secret")
        return real(self, requests, check)

    monkeypatch.setattr(QueryScorer, "read", read)
    url = serve()
    with ThreadPoolExecutor(3) as pool:
        futures = []
        for query in ("first", "boom", "third"):
            futures.append(pool.submit(httpx.post, f"{url}/filter", json={"query": query, "documents": [HIT]}))
            until(lambda: held.batches and in_hand(url) == len(futures))
        held.go.set()
    assert [future.result().status_code for future in futures] == [200, 500, 200]
    assert "secret" not in futures[1].result().text


def test_a_small_request_does_not_wait_for_a_large_one(serve, held):
    url = serve()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(
            httpx.post, f"{url}/filter", json={"query": Q, "documents": [filler(40, n) for n in range(60)]}, timeout=60
        )
        until(lambda: held.batches)
        pool.submit(httpx.post, f"{url}/filter", json={"query": "x", "documents": ["y"]}, timeout=60)
        until(lambda: in_hand(url) == 2)
        time.sleep(0.2)
        held.go.set()
    short = [number for number, batch in enumerate(held.batches) if any(len(window.ids) < 100 for window in batch)]
    assert short[0] < len(held.batches) / 2


@pytest.mark.parametrize("documents", [[filler(4000)], [filler(40, n) for n in range(100)]], ids=["one", "many"])
def test_work_stops_when_the_client_leaves(serve, held, documents):
    url = serve()
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
        body = httpx.Request("POST", url, json={"query": Q, "documents": documents}).content
        connection.sendall(b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        until(lambda: held.batches)
    until(lambda: in_hand(url) == 0)
    held.go.set()
    assert httpx.post(f"{url}/filter", json={"query": Q, "documents": [HIT]}).is_success
    assert len(held.batches) == 2


@pytest.fixture
def gate():
    """`gate.hold()` stops its thread until `gate.go` is set."""
    reached, go = threading.Event(), threading.Event()

    def hold():
        reached.set()
        assert go.wait(30)

    yield SimpleNamespace(reached=reached, go=go, hold=hold)
    go.set()


def post(url, path="/filter", **changes):
    return httpx.post(url + path, json=BODY | changes, timeout=20)


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (service, "decode"),
        (FilterJob, "__init__"),
        (service, "_count_tokens"),
        (FilterJob, "finish"),
        (service, "encode"),
    ],
)
def test_no_step_of_a_large_request_holds_up_health_or_a_small_one(serve, gate, monkeypatch, owner, step):
    real = getattr(owner, step)

    def slow(*arguments, **options):
        if not gate.reached.is_set():
            gate.hold()
        return real(*arguments, **options)

    url = serve()
    monkeypatch.setattr(owner, step, slow)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(post, url, documents=[HIT + " " * 300_000], prune=True)
        assert gate.reached.wait(30)
        assert (in_hand(url), post(url, prune=True).status_code, large.done()) == (1, 200, False)
        gate.go.set()
    assert large.result().status_code == 200


def test_other_threads_run_while_a_body_of_many_values_is_parsed():
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event == "call"))
    try:
        body = decode(json.dumps({"lists": [[]] * 1000}).encode())
    finally:
        sys.setprofile(None)
    # The GIL can change hands at each call of a Python function.
    assert (len(body["lists"]), sum(calls) > 1000) == (1000, True)


def test_one_long_document_does_not_hold_up_a_short_list(serve, gate, monkeypatch):
    def forward(self, batch, real=QueryScorer._forward):
        if not gate.reached.is_set():
            gate.hold()
        return real(self, batch)

    monkeypatch.setattr(QueryScorer, "_forward", forward)
    url = serve()
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(post, url, documents=[filler(2000)])
        assert gate.reached.wait(30)
        assert (post(url).status_code, long.done()) == (200, False)
        gate.go.set()
    assert long.result().status_code == 200


def test_requests_that_wait_for_a_model_do_not_starve_the_filter(serve, gate):
    loads = []

    def load():
        with loading():
            loads.append(gate.hold())
        raise OSError("no such model")

    # More than any default thread pool has threads, and enough to fill their queue.
    url = serve(summarizer=load, max_queue=33)
    with ThreadPoolExecutor(34) as pool, httpx.Client(base_url=url, timeout=30) as client:
        waiting = [pool.submit(client.post, "/summarize", json=BODY) for _ in range(33)]
        assert gate.reached.wait(30)
        query_free = pool.submit(post, url, query=None)
        until(lambda: in_hand(url) == 34)
        assert (post(url).status_code, post(url, "/summarize").status_code, query_free.done()) == (200, 429, False)
        gate.go.set()
        assert ({one.result().status_code for one in waiting}, query_free.result().status_code) == ({500}, 200)
    assert (len(loads), post(url, "/summarize").status_code, len(loads)) == (1, 500, 2)


def test_a_thousand_default_chunks_fit_the_default_limits(small):
    chunk = filler(900)
    tokens = len(small.tokenizer.encode(f"{Q} {chunk}"))
    assert 1024 < tokens <= Limits().max_tokens / 1000
    assert len(json.dumps(BODY | {"documents": [chunk] * 1000})) < Limits().max_body
