"""What the server refuses to hold: too many large bodies, a header that never ends, and too much to check."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx

from samples import HIT, Q, filler
from servers import BODY, held, in_hand, serve, until  # noqa: F401


def test_large_bodies_wait_outside_while_small_ones_get_in(serve, held):  # noqa: F811
    url = serve(max_body=400_000)
    large = {"query": Q, "documents": [{"text": HIT, "id": "x" * 300_000}]}

    def post(body):
        return httpx.post(f"{url}/filter", json=body, timeout=30).status_code

    with ThreadPoolExecutor(3) as threads:
        admitted = []
        for body in (large, large, BODY):
            admitted.append(threads.submit(post, body))
            until(lambda: in_hand(url) == len(admitted) and held.batches)
        assert post(large) == 429
        held.go.set()
    assert ([one.result() for one in admitted], post(large)) == ([200] * 3, 200)


def test_a_half_sent_header_loses_its_connection(serve, monkeypatch):  # noqa: F811
    monkeypatch.setattr("rag_filters.serving.app._HEADER_SECONDS", 0.2)
    address = httpx.URL(serve())
    with socket.create_connection((address.host, address.port), timeout=30) as connection:
        connection.sendall(b"POST /filter HTTP/1.1\r\nHost: a\r\n")
        assert connection.recv(1) == b""


def test_a_check_costs_the_product_of_its_windows_and_not_of_its_documents(serve):  # noqa: F811
    url = f"{serve(max_tokens=30_000)}/check"
    assert httpx.post(url, json={"answer": filler(1200), "documents": [filler(1200)]}).status_code == 413
    body = {"answer": "A firing costs 80 pounds.", "documents": [HIT], "query": Q, "unsupported": "mark"}
    found = httpx.post(url, json=body, timeout=120).json()
    assert (found["text"], found["supported"]) == ("A firing costs 80 pounds. [unsupported]", False)
