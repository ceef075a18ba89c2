import asyncio
import copy
import json
import pickle
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import RunnablePassthrough

from rag_filters import CrossAttentionFilter
from rag_filters.langchain import CrossAttentionDocumentCompressor
from samples import CHINESE, HIT, MISS, Q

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
    return CrossAttentionDocumentCompressor(model="small", **options)


def test_in_a_compression_retriever(retriever, invoke):
    listener = Listener()
    filtered = ContextualCompressionRetriever(base_compressor=compressor(), base_retriever=retriever)
    (document,) = invoke(filtered, Q, {"callbacks": [listener]})
    assert (document.id, document.page_content, document.metadata["tags"]) == ("d0", HIT, ["a"])
    ((name, data),) = listener.events
    assert name == "rag_filters"
    assert {record["id"] for record in data["dropped"]} == {d.id for d in retriever.invoke(Q)} - {"d0"}
    assert all(record["score"] < data["threshold"] for record in data["dropped"])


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
    assert [type(value) for value in second.metadata.values()] == [float, bool, bool]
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
