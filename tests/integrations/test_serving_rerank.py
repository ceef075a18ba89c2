"""The rerank routes, called by other projects' own clients."""

import cohere
import httpx
import pytest
from llama_index.core.schema import NodeWithScore, TextNode

from samples import CHINESE, HIT, MISS, Q, filler
from servers import BODY, TEXTS, serve

__all__ = ["serve"]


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


def ranked(tiny, texts=TEXTS):
    return tiny.filter(Q, texts, threshold=0, relative=False).kept


def test_coheres_relevant_spans_index_the_original(serve, small):
    client = cohere.ClientV2("key", base_url=serve(model=small))
    text = f"{filler(60)}\n\n   Café ﬁne. {HIT} {filler(60, 1)}"

    def spans(documents=(MISS, text, CHINESE, ""), cut=None, **asked):
        found = client.rerank(model="any", query=Q, documents=documents, max_tokens_per_doc=cut, relevant_spans=asked)
        return {one.index: one.relevant_spans for one in found.results if one.relevant_spans}

    for cut in (None, 130):
        ((index, (best, *_)),) = spans(cut=cut, mode="enabled").items()
        assert (index, HIT in text[best.start : best.end], 0.1 < best.score <= 1) == (1, True, True)
        assert best.end - best.start < len(text) / 3
    assert all(one.end < text.index(HIT) for one in spans([text], 30, mode="enabled", threshold=0)[0])
    twice = [f"{text} {text}"]
    first, *others = spans(twice, mode="enabled", threshold=0)[0]
    assert first.score >= max(one.score for one in others)
    assert spans(twice, mode="enabled", threshold=0, max_spans=1) == {0: [first]}
    assert spans(mode="disabled") == spans(mode="enabled", threshold=1) == {}


def test_a_document_may_lack_rank_fields(serve, tiny):
    documents = [{"body": HIT, "title": "Kiln"}, {"body": MISS}, {"title": "Notes", "body": None}, {"other": HIT}]
    client = cohere.Client("key", base_url=serve())
    found = client.rerank(query=Q, documents=documents, rank_fields=["title", "body", "title"], return_documents=True)
    expected = ranked(tiny, [f"Kiln\n\n{HIT}", MISS, "Notes", ""])
    assert [(one.index, one.document.text) for one in found.results] == [(one.index, one.text) for one in expected]
    assert "documents[3]" in found.meta.warnings[0]


def test_the_bodies_that_litellm_sends_are_answered(serve, tiny):
    url, expected = serve(), ranked(tiny)
    found = httpx.post(f"{url}/v2/rerank", json=BODY | {"model": "any", "return_documents": True}).json()["results"]
    assert [(one["index"], one["document"]) for one in found] == [(one.index, {"text": one.text}) for one in expected]
    body = {"query": Q, "texts": TEXTS, "raw_scores": False, "truncation_direction": "Right", "return_text": True}
    rows = [{"index": one.index, "score": pytest.approx(one.score, abs=1e-4), "text": one.text} for one in expected]
    assert httpx.post(f"{url}/rerank", json=body | {"top_n": 2}).json() == rows[:2]
    found = httpx.post(f"{url}/rerank", json={"query": Q, "texts": TEXTS, "raw_scores": True}).json()
    assert found == [{"index": one.index, "score": pytest.approx(one.raw_score, abs=1e-4)} for one in expected]


@pytest.mark.parametrize("provider", ["cohere", "huggingface"])
def test_litellm_works(serve, tiny, monkeypatch, provider):
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
        monkeypatch.setenv(f"LITELLM_LOCAL_{name}", "True")
    import litellm

    found = litellm.rerank(f"{provider}/any", Q, TEXTS, api_base=serve("key"), api_key="key").results
    assert [(one["index"], one["document"]["text"]) for one in found] == [(one.index, one.text) for one in ranked(tiny)]


def test_llama_indexs_tei_reranker_works(serve, tiny):
    tei = pytest.importorskip("llama_index.postprocessor.tei_rerank")
    reranker = tei.TextEmbeddingInference(top_n=3, base_url=serve("key"), auth_token="Bearer key")
    found = reranker.postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in TEXTS], query_str=Q)
    expected = [(one.text, pytest.approx(one.score, abs=1e-4)) for one in ranked(tiny)[:3]]
    assert [(one.text, one.score) for one in found] == expected


def test_vllms_body_is_answered(serve, tiny):
    found = httpx.post(f"{serve()}/rerank", json=BODY | {"model": "any", "truncate_prompt_tokens": 512}).json()
    assert [(one["index"], one["document"]["text"]) for one in found["results"]] == [
        (one.index, one.text) for one in ranked(tiny)
    ]
