"""The summarizer in LlamaIndex and LangChain, with no key for any LLM."""

import asyncio
import pickle

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnablePassthrough
from llama_index.core.schema import NodeWithScore, TextNode

from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain
from rag_filters.llama_index import CrossAttentionPostprocessor, HQFSSynthesizer, build_query_engine
from rag_filters.summarizing.results import NOT_ANSWERED
from samples import HIT, MISS, Q

NODES = [NodeWithScore(node=TextNode(text=text, id_=f"n{i}")) for i, text in enumerate([MISS, f"Hello. {HIT}"])]
CITATION = {"sentence": 0, "text": HIT, "supported": True, "index": 1, "start": 7, "end": 7 + len(HIT), "id": "n1"}


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.parametrize("nodes", [NODES, []], ids=["nodes", "empty"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_way_to_synthesize(nodes, streaming, asynchronous):
    synthesizer = HQFSSynthesizer(streaming=streaming)

    async def read():
        response = await synthesizer.asynthesize(Q, nodes)
        return response, "".join([part async for part in response.async_response_gen()]) if streaming else str(response)

    if asynchronous:
        response, text = asyncio.run(read())
    else:
        response = synthesizer.synthesize(Q, nodes)
        text = "".join(response.response_gen) if streaming else str(response)
    assert (text, response.source_nodes) == (HIT if nodes else NOT_ANSWERED, nodes)
    assert (response.metadata["answered"], response.metadata["citations"]) == (bool(nodes), [CITATION] * bool(nodes))


def test_an_engine_retrieves_filters_and_answers(index):
    engine = build_query_engine(index)
    response = engine.query(Q)
    assert (str(response), [node.text for node in response.source_nodes]) == (HIT, [HIT])
    assert str(asyncio.run(engine.aquery("thanks!"))) == NOT_ANSWERED


def test_an_engine_takes_a_retriever_and_another_filter(index):
    retriever, options = index.as_retriever(similarity_top_k=3), {"mode": "extractive"}
    assert len(build_query_engine(retriever, filter=False, **options).query(Q).source_nodes) == 3
    own = CrossAttentionPostprocessor(model="small", min_keep=2)
    assert len(build_query_engine(retriever, filter=own, **options).query(Q).source_nodes) == 2
    assert len(build_query_engine(retriever, **options).query("Summarize the documents").source_nodes) == 3


def test_the_chain_follows_the_compressor(retriever):
    steps = CrossAttentionDocumentCompressor(model="small") | pickle.loads(pickle.dumps(HQFSChain()))
    chain = {"input": RunnablePassthrough(), "context": retriever} | steps
    found = chain.invoke(Q)
    assert (found["answer"], found["answered"], found["citations"][0]["id"]) == (HIT, True, "d0")
    assert asyncio.run(chain.ainvoke("thanks!")) == {"answer": NOT_ANSWERED, "answered": False, "citations": []}


@pytest.mark.parametrize("key", ["section", "header_path", "Header 2", "title"])
def test_metadata_tells_sections_apart(key):
    hours = {"Shop": "Opens at nine.", "Library": "Opens at ten.", "Pool": "Opens at six."}
    context = [Document(text, metadata={key: name}) for name, text in hours.items()]
    found = HQFSChain(mode="extractive").invoke({"input": "When does the library open?", "context": context})
    assert found["answer"] == hours["Library"]


@pytest.mark.parametrize("adapter", [HQFSChain, HQFSSynthesizer])
@pytest.mark.parametrize("options", [{"mode": "short"}, {"length": 0}, {"layout": "X"}, {"top_n": 3}])
def test_bad_settings_fail_at_construction(adapter, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        adapter(**options)
