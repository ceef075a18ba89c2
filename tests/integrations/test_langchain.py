import asyncio
import copy
import json
import pickle
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool

from cancelling import passes_after_cancelling
from rag_filters import CrossAttentionFilter
from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain
from rag_filters.langchain.inputs import unpack
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler

try:
    from langchain_classic.retrievers import ContextualCompressionRetriever
except ModuleNotFoundError:  # LangChain 0.3
    from langchain.retrievers import ContextualCompressionRetriever


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_custom_event(self, name, data, **_):
        self.events.append((name, data))


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda runnable, *arguments: runnable.invoke(*arguments)
    return lambda runnable, *arguments: asyncio.run(runnable.ainvoke(*arguments))


def compressor(**options):
    return CrossAttentionDocumentCompressor(**{"model": "small", **options})


def test_in_a_compression_retriever(retriever, invoke):
    listener = Listener()
    filtered = ContextualCompressionRetriever(base_compressor=compressor(), base_retriever=retriever)
    (document,) = invoke(filtered, Q, {"callbacks": [listener]})
    assert (document.id, document.page_content, document.metadata["tags"]) == ("d0", HIT, ["a"])
    ((name, data),) = listener.events
    assert name == "rag_filters"
    assert {record["id"] for record in data["dropped"]} == {d.id for d in retriever.invoke(Q)} - {"d0"}
    assert all(record["score"] < data["threshold"] for record in data["dropped"])
    assert data["kept"] == [
        {"index": 0, "id": "d0", "score": document.metadata["relevance_score"], "reason": "relevant"}
    ]
    assert {record["reason"] for record in data["dropped"]} == {"irrelevant"}
    assert set(data) == {"threshold", "answerability", "kept", "dropped"}


def test_in_a_chain(retriever, invoke):
    listener = Listener()
    chain = {"input": RunnablePassthrough(), "context": retriever, "user": lambda _: "u1"} | compressor()
    state = invoke(chain, Q, {"callbacks": [listener]})
    assert (state["input"], state["user"], [d.page_content for d in state["context"]]) == (Q, "u1", [HIT])
    assert len(listener.events) == 1
    assert invoke(chain, "thanks!")["context"] == []


@pytest.mark.filterwarnings("ignore:This model has no calibration")
def test_the_summary_method_gives_the_cores_scores(retriever, invoke):
    options = {"method": "summary", "alpha": 0.8, "beta": 0.1}
    component = compressor(threshold=0, order="input", **options)
    found = invoke(ContextualCompressionRetriever(base_compressor=component, base_retriever=retriever), Q)
    expected = CrossAttentionFilter.from_pretrained("small", **options).filter(None, [d.page_content for d in found])
    assert [d.metadata["relevance_score"] for d in found] == pytest.approx(expected.scores)
    assert len(invoke(component, {"context": found})["context"]) == 4


def test_inputs_are_copied_and_metadata_is_plain():
    documents = [Document(HIT, id="same", metadata={"tags": ["a"]}), Document(HIT, id="same"), Document(MISS)]
    before = copy.deepcopy(documents)
    first, second = compressor().compress_documents(documents, Q)
    first.metadata["tags"].append("b")
    assert documents == before
    assert second.id == "same"
    assert [type(value) for value in second.metadata.values()] == [float, bool, bool, str]
    json.dumps(first.metadata)


def test_annotate_only_drops_nothing():
    with pytest.warns(UserWarning, match="cannot read"):
        found = compressor(annotate_only=True).compress_documents([Document(t) for t in (MISS, CHINESE, HIT)], Q)
    verdicts = [(d.page_content, d.metadata["relevance_kept"], d.metadata["relevance_scored"]) for d in found]
    assert verdicts == [(MISS, False, True), (CHINESE, True, False), (HIT, True, True)]


def test_only_the_named_metadata_is_read():
    def score(metadata, **options):
        document = Document("Every Tuesday.", metadata=metadata)
        return compressor(min_keep=1, **options).compress_documents([document], Q)[0].metadata["relevance_score"]

    assert score({"topic": "Kiln"}) == score({}) != score({"title": "Kiln"})
    assert score({"topic": "Kiln"}, metadata_keys=["topic"]) == score({"title": "Kiln"})


def test_an_empty_list_loads_no_model(invoke):
    assert invoke(CrossAttentionDocumentCompressor(model="./missing"), {"input": Q, "context": []})["context"] == []


def test_on_error():
    documents = [Document(MISS), Document(HIT)]
    with pytest.raises(FileNotFoundError, match="missing"):
        CrossAttentionDocumentCompressor(model="./missing").compress_documents(documents, Q)
    with pytest.warns(UserWarning, match="missing"):
        found = CrossAttentionDocumentCompressor(model="./missing", on_error="keep").compress_documents(documents, Q)
    assert [(d.page_content, d.metadata["relevance_scored"]) for d in found] == [(MISS, False), (HIT, False)]


@pytest.mark.parametrize(
    ("state", "cause"),
    [({"context": [Document(HIT)]}, "blank"), ({"input": " ", "context": [Document(HIT)]}, "blank"), (Q, "context")],
)
def test_bad_chain_input_is_named(state, cause):
    with pytest.raises(ValueError, match=cause):
        compressor().invoke(state)


def test_a_used_compressor_can_be_copied_pickled_and_dumped():
    original = compressor(top_n=1)
    documents = [Document(MISS), Document(HIT)]
    expected = original.compress_documents(documents, Q)
    rebuilt = CrossAttentionDocumentCompressor.model_validate_json(original.model_dump_json())
    for other in (copy.deepcopy(original), pickle.loads(pickle.dumps(original)), rebuilt):
        assert other.compress_documents(documents, Q) == expected


def test_async_work_leaves_the_event_loop(monkeypatch):
    threads, run = [], CrossAttentionFilter.filter
    monkeypatch.setattr(
        CrossAttentionFilter, "filter", lambda *a, **k: threads.append(threading.get_ident()) or run(*a, **k)
    )
    asyncio.run(compressor().acompress_documents([Document(HIT)], Q))
    assert len(threads) == 1
    assert threading.get_ident() not in threads


def reasons(documents):
    return [(d.page_content, d.metadata["relevance_reason"]) for d in documents]


def test_pins_copies_and_a_budget_give_their_reasons():
    long = f"{HIT} It is fired every Tuesday at noon, and it cools for two days."
    documents = [Document(HIT), Document(HIT), Document(long), Document(MISS, metadata={"legal": True})]
    documents += [Document(UNRELATED[1], metadata={"legal": no}) for no in (False, "False", None, 0, float("nan"))]
    component = compressor(pin_key="legal", dedupe=True, max_tokens=11, tokenizer=str.split, annotate_only=True)
    found = [reason for _, reason in reasons(component.compress_documents(documents, Q))]
    assert found == ["relevant", "duplicate", "budget", "pinned", *["irrelevant"] * 5]


def test_a_pinned_document_survives_a_failure_and_top_n():
    documents = [Document(HIT), Document(UNRELATED[1]), Document(MISS, metadata={"legal": 1})]
    component = CrossAttentionDocumentCompressor(model="./missing", on_error="keep", top_n=2, pin_key="legal")
    with pytest.warns(UserWarning, match="missing"):
        assert reasons(component.compress_documents(documents, Q)) == [(HIT, "unreadable"), (MISS, "pinned")]


def test_a_named_tokenizer_counts_and_is_dumped():
    component = compressor(tokenizer="google-bert/bert-base-uncased", max_tokens=8)
    rebuilt = CrossAttentionDocumentCompressor.model_validate(component.model_dump())
    assert reasons(rebuilt.compress_documents([Document(HIT)], Q)) == [(HIT, "relevant")]
    assert rebuilt.model_copy(update={"max_tokens": 7}).compress_documents([Document(HIT)], Q) == []


@pytest.mark.parametrize("options", [{"tokenizer": 5}, {"tokenizer": len, "base_url": "http://127.0.0.1:8000"}])
def test_a_tokenizer_that_cannot_count_is_refused_at_once(options):
    with pytest.raises(ValueError, match="tokenizer"):
        CrossAttentionDocumentCompressor(**options)


@pytest.mark.parametrize("key", ["input", "question", "query"])
def test_the_query_may_have_any_of_its_usual_keys(key, invoke):
    state = {"input": None, key: Q, "context": [Document(MISS), Document(HIT)]}
    assert reasons(invoke(compressor(), state)["context"]) == [(HIT, "relevant")]
    assert unpack({"question": "Another?", "query": "A third?", "context": [], "input": Q})[1] == Q


def test_the_summarizer_answers_a_question_key():
    state = {"question": Q, "context": [Document(" ".join([*UNRELATED[:4], HIT]))]}
    assert HQFSChain(mode="extractive").invoke(state)["answer"] == HIT


@pytest.mark.parametrize("query", ["", " ", "\u200b"])
def test_a_blank_tool_query_does_not_end_the_run(query, invoke):
    source = RunnableLambda(lambda _: [Document(HIT)])
    filtered = ContextualCompressionRetriever(base_compressor=compressor(on_error="keep"), base_retriever=source)
    with pytest.warns(UserWarning, match="blank"):
        assert invoke(create_retriever_tool(filtered, "search", "Search."), {"query": query}) == HIT


def test_inherited_callbacks_get_the_event(invoke):
    async def later(query):
        return await compressor().acompress_documents([Document(HIT)], query)

    listener = Listener()
    step = RunnableLambda(lambda query: compressor().compress_documents([Document(HIT)], query), later)
    invoke(step, Q, {"callbacks": [listener]})
    assert [name for name, _ in listener.events] == ["rag_filters"]


def test_start_index_is_true_or_gone_after_pruning():
    texts = [" ".join([*UNRELATED[1:5], HIT]), " ".join([HIT, *UNRELATED[1:], HIT])]
    documents = [Document(text, metadata={"start_index": 100}) for text in texts]
    whole, gapped = compressor(model="base", prune=True, order="input", threshold=0).compress_documents(documents, Q)
    assert whole.metadata["start_index"] > 100
    assert texts[0][whole.metadata["start_index"] - 100 :] == whole.page_content
    assert "[...]" in gapped.page_content
    assert "start_index" not in gapped.metadata
    assert whole.metadata["original_start_index"] == gapped.metadata["original_start_index"] == 100


def test_a_cancelled_call_stops_computing(tiny_folder, monkeypatch):
    component = CrossAttentionDocumentCompressor(model=tiny_folder, on_error="keep")
    state = {"input": Q, "context": [Document(filler(400, seed)) for seed in range(40)]}
    assert passes_after_cancelling(lambda: component.ainvoke(state), monkeypatch) == 0
