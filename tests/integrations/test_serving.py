"""`rag-filters serve` and the adapters' `base_url`, on loopback with a tiny model."""

import copy
import pickle
import subprocess
import sys

import httpx
import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from llama_index.core.schema import ImageNode, NodeWithScore, TextNode

from rag_filters import CrossAttentionFilter
from rag_filters import client as remote
from rag_filters.cli.main import main
from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain
from rag_filters.llama_index import CrossAttentionPostprocessor
from rag_filters.serving.limits import server_token
from samples import BUDGET, CHINESE, HANDBOOK, HIT, MISS, Q, filler
from servers import BODY, TEXTS, scores, serve

__all__ = ["serve"]


@pytest.mark.parametrize(
    ("query", "mode"), [(Q, "auto"), (Q, "abstractive"), (BUDGET, "extractive"), ("Who won?", "extractive")]
)
def test_a_remote_summary_equals_a_local_one(serve, summarizer, query, mode):
    state = {"input": query, "context": [Document(MISS), Document(HANDBOOK, id="a", metadata={"section": "Rules"})]}
    assert HQFSChain(base_url=serve(), mode=mode).invoke(state) == HQFSChain(mode=mode).invoke(state)


def test_an_llm_writes_from_a_servers_evidence_and_is_checked_there(serve, summarizer):
    reply = "They fire the kiln on Tuesdays. A firing costs 80 pounds."
    chain = HQFSChain(base_url=serve(), llm=FakeListChatModel(responses=[reply]))
    found = chain.invoke({"input": Q, "context": [Document(MISS), Document(HIT, id="a")]})
    assert (found["answer"], found["citations"][0]["id"]) == (f"{reply} [unsupported]", "a")


def test_the_routes_give_verdicts_and_reasons(serve, summarizer):
    url = serve()
    checked = httpx.post(f"{url}/check", json={"answer": f"{HIT} It is 9.", "documents": [HIT]}, timeout=120).json()
    assert [one["supported"] for one in checked["sentences"]] == [True, False]
    assert httpx.post(f"{url}/summarize", json={"query": Q, "documents": [CHINESE]}).json()["reason"] == "unreadable"
    for body in ({"documents": [HIT]}, {"answer": 1, "documents": [HIT]}, {"answer": " ", "documents": [HIT]}):
        refused = httpx.post(f"{url}/check", json=body)
        assert (refused.status_code, "answer" in refused.json()["message"]) == (400, True)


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


def test_the_token_is_required_and_never_shown(serve, monkeypatch):
    url, nodes = serve("s3cret"), [NodeWithScore(node=TextNode(text=HIT))]
    paths = ("/filter", "/summarize", "/check", "/rerank", "/v1/rerank", "/v2/rerank")
    assert {httpx.post(url + path, json=BODY).status_code for path in paths} == {401}
    with pytest.raises(PermissionError, match="token"):
        CrossAttentionPostprocessor(base_url=url, api_key="wrong").postprocess_nodes(nodes, query_str=Q)
    component = CrossAttentionPostprocessor(base_url=url, api_key="s3cret", threshold=0)
    assert "s3cret" not in repr(component) + component.to_json()
    copies = [copy.deepcopy(component), pickle.loads(pickle.dumps(component))]
    assert all(one.postprocess_nodes(nodes, query_str=Q) for one in copies)
    monkeypatch.setenv(remote.TOKEN_VARIABLE, "s3cret")
    assert CrossAttentionPostprocessor.from_json(component.to_json()).postprocess_nodes(nodes, query_str=Q)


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
        ("/v1/rerank", BODY | {"documents": [{"year": 1}], "rank_fields": ["year"]}, 400, "strings in year"),
        ("/v1/rerank", b'{"query": "q", "documents": [{"text": "a", "n": 1e999}]}', 400, "1e999 is not a finite"),
        ("/v1/rerank", b'{"query": "q", "documents": [{"text": "a", "n": NaN}]}', 400, "NaN is not a finite"),
        ("/v2/rerank", BODY | {"relevant_spans": True}, 400, '"relevant_spans" must'),
        ("/v2/rerank", BODY | {"relevant_spans": {"mode": "on"}}, 400, "relevant_spans.mode must"),
        ("/rerank", {"query": Q}, 400, 'no "texts"'),
        ("/rerank", {"query": Q, "texts": [HIT, 3]}, 400, "texts[1]"),
        ("/v3/rerank", BODY, 404, "Not Found"),
    ]
    with httpx.Client(base_url=serve(max_body=5000, max_tokens=900)) as client:
        for path, body, status, cause in cases:
            response = client.post(path, **{"content" if isinstance(body, bytes) else "json": body})
            assert (response.status_code, cause in response.json()["message"]) == (status, True), response.text
        assert client.post("/filter", json=BODY | {"documents": []}).json()["kept"] == []
        assert client.get("/health").json() == {"status": "ok", "method": "query", "requests": 0}


@pytest.mark.parametrize(("flag", "cause"), [("--max-queue=0", "max_queue must"), ("--api-key=", "token is blank")])
def test_bad_flags_are_named(capsys, flag, cause):
    assert main(["serve", flag]) == 1
    assert cause in capsys.readouterr().err


def test_the_environments_token_is_trimmed_and_may_not_be_blank(monkeypatch):
    monkeypatch.setenv(remote.TOKEN_VARIABLE, " s3cret\n")
    assert (server_token(), server_token("other")) == ("s3cret", "other")
    monkeypatch.setenv(remote.TOKEN_VARIABLE, " ")
    with pytest.raises(ValueError, match=f"blank.*{remote.TOKEN_VARIABLE}"):
        server_token()


def test_the_command_shortens_the_wait_for_the_gil(tiny_folder, monkeypatch):
    intervals = []
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: intervals.append("serving"))
    assert main(["serve", f"--model={tiny_folder}", "--port=0"]) == 0
    assert (intervals[0] < sys.getswitchinterval() / 10, intervals[1:]) == (True, ["serving"])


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
