"""`rag-filters serve` and the adapters' `base_url`, on loopback with a tiny model."""

import copy
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import pytest
from langchain_core.documents import Document
from llama_index.core.schema import ImageNode, NodeWithScore, TextNode

from rag_filters import CrossAttentionFilter
from rag_filters import client as remote
from rag_filters.cli.main import main
from rag_filters.filtering.focused.scorer import FocusedScorer
from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain
from rag_filters.llama_index import CrossAttentionPostprocessor
from samples import BUDGET, CHINESE, HANDBOOK, HIT, MISS, UNRELATED, Q, filler
from servers import BODY, TEXTS, held, in_hand, scores, serve, until

__all__ = ["held", "serve"]


@pytest.mark.parametrize(("query", "mode"), [(Q, "abstractive"), (BUDGET, "extractive"), ("Who won?", "extractive")])
def test_a_remote_summary_equals_a_local_one(serve, summarizer, query, mode):
    state = {"input": query, "context": [Document(MISS), Document(HANDBOOK, id="a", metadata={"section": "Rules"})]}
    assert HQFSChain(base_url=serve(), mode=mode).invoke(state) == HQFSChain(mode=mode).invoke(state)


def test_a_bad_summary_request_is_named(serve):
    answer = httpx.post(f"{serve()}/summarize", json=BODY | {"length": 0})
    assert (answer.status_code, "length" in answer.json()["message"]) == (400, True)


@pytest.mark.filterwarnings("ignore:This model has no calibration")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_n": 2, "threshold": 0, "order": "input"},
        {"annotate_only": True, "relative": False},
        {"method": "summary"},
        {"prune": True, "threshold": 0},
    ],
)
def test_remote_equals_local_in_both_frameworks(serve, tiny_folder, monkeypatch, options):
    texts = [*TEXTS, CHINESE, "", "bad \ud800 byte", filler(150)]
    documents = [Document(text, id=str(i), metadata={"title": "Notes"}) for i, text in enumerate(texts)]
    nodes = [NodeWithScore(node=node) for node in (TextNode(text=HIT), ImageNode(), TextNode(text=MISS))]

    def run(**place):
        with pytest.warns(UserWarning, match="cannot read 1 of the documents"):
            kept = CrossAttentionDocumentCompressor(**place, **options).compress_documents(documents, Q)
        with pytest.warns(UserWarning, match="cannot read 1 of the documents"):
            found = CrossAttentionPostprocessor(**place, **options).postprocess_nodes(nodes, query_str=Q)
        rows = [(one.id + one.page_content, one.metadata) for one in kept] + [
            (one.node_id, one.metadata) for one in found
        ]
        return [{"id": key, **row, "relevance_spans": str(row.get("relevance_spans"))} for key, row in rows]

    local, url = run(model=tiny_folder, dtype="float32", device="cpu"), serve()
    monkeypatch.setattr(CrossAttentionFilter, "from_pretrained", None)
    assert run(base_url=f"{url}/") == [pytest.approx(row, abs=1e-4) for row in local]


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
    def read(self, requests, check, real=FocusedScorer.read):
        if any(request.query == "boom" for request in requests):
            raise RuntimeError("secret")
        return real(self, requests, check)

    monkeypatch.setattr(FocusedScorer, "read", read)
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


def test_a_full_queue_refuses_and_the_client_gives_up_after_four_attempts(serve, held, monkeypatch):
    url, sent = serve(max_queue=1), []
    monkeypatch.setattr(remote, "_client", lambda _: httpx.Client(event_hooks={"request": [sent.append]}))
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

    monkeypatch.setattr(remote, "_client", lambda _: httpx.Client(transport=httpx.MockTransport(handle)))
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


def test_the_token_is_required_and_never_shown(serve, monkeypatch):
    url, nodes = serve("s3cret"), [NodeWithScore(node=TextNode(text=HIT))]
    assert [httpx.post(url + path, json=BODY).status_code for path in ("/filter", "/v1/rerank", "/v2/rerank")] == [
        401
    ] * 3
    with pytest.raises(PermissionError, match="token"):
        CrossAttentionPostprocessor(base_url=url, api_key="wrong").postprocess_nodes(nodes, query_str=Q)
    component = CrossAttentionPostprocessor(base_url=url, api_key="s3cret", threshold=0)
    assert "s3cret" not in repr(component) + component.to_json()
    copies = [copy.deepcopy(component), pickle.loads(pickle.dumps(component))]
    assert all(one.postprocess_nodes(nodes, query_str=Q) for one in copies)
    monkeypatch.setenv(remote.TOKEN_VARIABLE, "s3cret")
    assert CrossAttentionPostprocessor.from_json(component.to_json()).postprocess_nodes(nodes, query_str=Q)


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


def test_bad_input_gets_a_4xx_that_names_the_cause(serve):
    cases = [
        ("/filter", b"{", 400, "not valid JSON"),
        ("/filter", b"\xff\xfe\x00", 400, "not valid JSON"),
        ("/filter", b"[" * 4000, 400, "not valid JSON"),
        ("/filter", b"[]", 400, "JSON object"),
        ("/filter", {"documents": []}, 400, 'no "query"'),
        ("/filter", BODY | {"query": " "}, 400, "query is blank"),
        ("/filter", BODY | {"query": 3}, 400, "query must be a string"),
        ("/filter", BODY | {"documents": HIT}, 400, "must be a list"),
        ("/filter", BODY | {"topn": 1}, 400, "'topn' is not an option"),
        ("/filter", BODY | {"top_n": 0}, 400, "top_n must"),
        ("/filter", BODY | {"threshold": 10**400}, 400, "too large"),
        ("/filter", BODY | {"recall": 0.9}, 400, "needs a calibration"),
        ("/filter", BODY | {"documents": [CHINESE], "on_unscored": "raise"}, 400, "cannot read"),
        ("/filter", BODY | {"documents": [filler(300)]}, 413, "over 900 tokens"),
        ("/filter", BODY | {"documents": ["a " * 3000]}, 413, "over 5,000 bytes"),
        ("/v1/rerank", BODY | {"documents": [{"body": HIT}]}, 400, "documents[0]"),
        ("/v2/rerank", BODY | {"query": None}, 400, '"query" must'),
        ("/v2/rerank", BODY | {"max_tokens_per_doc": "all"}, 400, "max_tokens_per_doc must"),
        ("/rerank", BODY, 404, "Not Found"),
    ]
    with httpx.Client(base_url=serve(max_body=5000, max_tokens=900)) as client:
        for path, body, status, cause in cases:
            response = client.post(path, **{"content" if isinstance(body, bytes) else "json": body})
            assert (response.status_code, cause in response.json()["message"]) == (status, True), response.text
        assert client.post("/filter", json=BODY | {"documents": []}).json()["kept"] == []
        assert client.get("/health").json() == {"status": "ok", "method": "query", "requests": 0}


def test_coheres_own_clients_work(serve, tiny):
    url, expected = serve("key"), tiny.filter(Q, TEXTS, threshold=0, relative=False).kept
    v2 = cohere.ClientV2("key", base_url=url)
    found = v2.rerank(model="any", query=Q, documents=TEXTS, top_n=3).results
    assert [one.index for one in found] == [one.index for one in expected[:3]]
    assert [one.relevance_score for one in found] == pytest.approx([one.score for one in expected[:3]], abs=1e-4)
    cut = v2.rerank(model="any", query=Q, documents=[f"{HIT} {MISS}", HIT], max_tokens_per_doc=len(HIT) + 1).results
    assert cut[0].relevance_score == cut[1].relevance_score

    documents = [{"text": text, "shelf": "a"} for text in TEXTS]
    found = cohere.Client("key", base_url=url).rerank(query=Q, documents=documents, return_documents=True).results
    assert [one.document.text for one in found] == [one.text for one in expected]


@pytest.mark.parametrize(("flag", "cause"), [("--max-queue=0", "max_queue must"), ("--api-key=", "token is blank")])
def test_bad_flags_are_named(capsys, flag, cause):
    assert main(["serve", flag]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_listens_on_loopback(tiny_folder):
    command = [sys.executable, "-m", "rag_filters", "serve", f"--model={tiny_folder}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert len(scores(httpx.post(f"{url}/filter", json=BODY, timeout=60).json())) == 4
        finally:
            process.terminate()
