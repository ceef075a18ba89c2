"""The summarizer in LlamaIndex and LangChain, with no key for any LLM, and with fake ones."""

import asyncio
import pickle

import pytest
from langchain_classic.chains import create_retrieval_chain
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableGenerator, RunnablePassthrough
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.schema import NodeWithScore, TextNode

from rag_filters.langchain import CrossAttentionDocumentCompressor, HQFSChain
from rag_filters.llama_index import CrossAttentionPostprocessor, HQFSSynthesizer, build_query_engine
from rag_filters.summarizing.hqfs.generator import Draft, Generator
from rag_filters.summarizing.results import NOT_ANSWERED
from samples import HIT, MISS, Q

NODES = [NodeWithScore(node=TextNode(text=text, id_=f"n{i}")) for i, text in enumerate([MISS, f"Hello. {HIT}"])]
CITATION = {"sentence": 0, "text": HIT, "supported": True, "index": 1, "start": 7, "end": 7 + len(HIT), "id": "n1"}
CITATION |= {"score": 1.0, "title": None, "source": None}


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
    declined = {"answer": NOT_ANSWERED, "answered": False, "reason": "no_answer", "citations": []}
    assert asyncio.run(chain.ainvoke("thanks!")) == declined | {"supported": True, "dropped": [], "truncated": False}


@pytest.mark.parametrize("key", ["section", "header_path", "Header 2", "title"])
def test_metadata_tells_sections_apart(key):
    hours = {"Shop": "Opens at nine.", "Library": "Opens at ten.", "Pool": "Opens at six."}
    context = [Document(text, metadata={key: name}) for name, text in hours.items()]
    found = HQFSChain(mode="extractive").invoke({"input": "When does the library open?", "context": context})
    assert found["answer"] == f"Library\n{hours['Library']}"


@pytest.mark.parametrize("adapter", [HQFSChain, HQFSSynthesizer])
@pytest.mark.parametrize("options", [{"mode": "short"}, {"length": 0}, {"layout": "X"}, {"top_n": 3}])
def test_bad_settings_fail_at_construction(adapter, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        adapter(**options)


REPLY = "They fire the kiln on Tuesdays. It is fired at 9. Hello."
CHECKED = ["They fire the kiln on Tuesdays.", " It is fired at 9. [unsupported]", " Hello."]
STATE = {"input": Q, "context": [Document(node.text) for node in NODES]}


class Scripted(MockLLM):
    def complete(self, prompt, formatted=False, **kwargs):
        assert HIT in prompt
        return CompletionResponse(text=REPLY)

    def stream_complete(self, prompt, formatted=False, **kwargs):
        return (CompletionResponse(text="", delta=letter) for letter in self.complete(prompt).text)


async def gathered(chunks):
    return [chunk async for chunk in chunks]


@pytest.mark.parametrize("streaming", [False, True])
def test_an_llm_writes_for_the_synthesizer(streaming):
    synthesizer = HQFSSynthesizer(llm=Scripted(), streaming=streaming)

    async def read():
        response = await synthesizer.asynthesize(Q, NODES)
        return await gathered(response.async_response_gen()) if streaming else str(response)

    response = synthesizer.synthesize(Q, NODES)
    found = list(response.response_gen) if streaming else str(response)
    assert found == asyncio.run(read()) == (CHECKED if streaming else "".join(CHECKED))
    assert (response.metadata["reason"], response.metadata["citations"][0]["id"]) == ("answered", "n1")
    assert synthesizer.synthesize(Q, NODES[:1]).metadata["reason"] == "no_answer"


def test_an_llm_writes_for_the_chain_and_its_stream_adds_up():
    chain = HQFSChain(llm=FakeListChatModel(responses=[REPLY]))
    whole, chunks = chain.invoke(STATE), list(chain.stream(STATE))
    assert [chunk["answer"] for chunk in chunks] == [*CHECKED, ""]
    assert whole == asyncio.run(chain.ainvoke(STATE))
    # A stream's sentences are scored before the later ones are written.
    added = sum(chunks[1:], chunks[0])
    assert [row | {"score": 0} for row in added["citations"]] == [row | {"score": 0} for row in whole["citations"]]
    assert added | {"citations": []} == whole | {"citations": [], "supported": False}
    assert asyncio.run(gathered(chain.astream(STATE))) == chunks


def test_a_sentence_is_streamed_before_the_next_is_written(monkeypatch):
    monkeypatch.setattr("rag_filters.summarizing.writing._TOO_BRIEF", 0)
    letters = iter(REPLY)
    stream = HQFSChain(llm=RunnableGenerator(lambda _: (yield from letters))).stream(STATE)
    assert next(stream)["answer"] == CHECKED[0]
    assert "".join(letters).endswith("Hello.")
    drafts = iter([Draft(HIT, 0.0), Draft(MISS, 0.0)])
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts)
    stream = HQFSChain().stream({"context": STATE["context"]})
    assert next(stream)["answer"] == HIT
    assert [one.text for one in drafts] == [MISS]


@pytest.mark.parametrize(
    ("adapter", "llm"), [(HQFSChain, FakeListChatModel(responses=[""])), (HQFSSynthesizer, MockLLM())]
)
def test_a_bad_llm_fails_at_construction(adapter, llm):
    for options in ({"llm": "gpt"}, {"llm": llm, "mode": "extractive"}):
        with pytest.raises((TypeError, ValueError), match="llm"):
            adapter(**options)


def test_metadata_that_is_hidden_from_the_llm_reaches_neither_it_nor_the_answer():
    class Echo(MockLLM):
        def complete(self, prompt, formatted=False, **kwargs):
            return CompletionResponse(text=prompt, raw={"choices": [{"finish_reason": "length"}]})

    hidden = {"title": "Secret", "section": "Private", "file_name": "classified.md"}
    nodes = [NodeWithScore(node=TextNode(text=HIT, metadata=hidden, excluded_llm_metadata_keys=list(hidden))), NODES[0]]
    for options in ({}, {"mode": "extractive"}, {"llm": Echo(), "prompt": "{context_str}", "unsupported": "flag"}):
        response = HQFSSynthesizer(**options).synthesize(Q, nodes)
        assert HIT in str(response)
        assert [word for word in ("Secret", "Private", "classified") if word in str(response)] == []
        assert response.metadata["truncated"] == ("llm" in options)


def test_a_citation_has_its_title_and_source_and_the_text_for_no_answer_can_be_chosen():
    chain, context = (
        HQFSChain(no_answer_text="Ask the desk."),
        [Document(HIT, metadata={"source": "docs/kiln-rota.md"})],
    )
    (cited,) = chain.invoke({"input": Q, "context": context})["citations"]
    assert (cited["title"], cited["source"]) == ("kiln rota", "docs/kiln-rota.md")
    assert chain.invoke({"input": "Who won the World Cup?", "context": context})["answer"] == "Ask the desk."


def test_an_engine_takes_the_filters_options(index):
    assert len(build_query_engine(index, min_keep=3, length=30).query(Q).source_nodes) == 3
    with pytest.raises(ValueError, match="recall"):
        build_query_engine(index, filter=False, recall=0.9)


@pytest.mark.filterwarnings("ignore:This API is in beta")
def test_both_runnables_are_tools():
    given = {"input": Q, "context": [{"page_content": MISS}, {"page_content": HIT}]}
    found = HQFSChain().as_tool().invoke(given)
    assert (found["answer"], set(found)) == (HIT, set(HQFSChain().get_output_schema().model_fields))
    assert [one.page_content for one in CrossAttentionDocumentCompressor().as_tool().invoke(given)["context"]] == [HIT]


def test_the_chain_answers_in_a_retrieval_chain(retriever):
    assert create_retrieval_chain(retriever, HQFSChain().pick("answer")).invoke({"input": Q})["answer"] == HIT
