import asyncio
import copy
import json
import pickle
import threading

import numpy as np
import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import MetadataReplacementPostProcessor
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import (
    ImageNode,
    IndexNode,
    MediaResource,
    MetadataMode,
    Node,
    NodeRelationship,
    NodeWithScore,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.tools import RetrieverTool

from cancelling import passes_after_cancelling
from rag_filters import CrossAttentionFilter
from rag_filters.llama_index import CrossAttentionPostprocessor
from samples import HIT, MISS, UNRELATED, Q, filler


@pytest.fixture(params=["sync", "async"])
def ask(request):
    def ask(index, component, query):
        engine = index.as_query_engine(llm=MockLLM(), similarity_top_k=4, node_postprocessors=[component])
        return engine.query(query) if request.param == "sync" else asyncio.run(engine.aquery(query))

    return ask


def postprocessor(**options):
    return CrossAttentionPostprocessor(model="small", **options)


def nodes(*texts):
    return [NodeWithScore(node=TextNode(text=text), score=0.25) for text in texts]


def test_in_a_query_engine(index, ask):
    response = ask(index, postprocessor(), Q)
    assert [item.text for item in response.source_nodes] == [HIT]
    prompt = str(response)  # MockLLM answers with its prompt.
    assert HIT in prompt
    assert not any(text in prompt for text in [*UNRELATED, "relevance_", "retrieval_score"])
    assert all(node.metadata == {} for node in index.docstore.docs.values())
    assert ask(index, postprocessor(), "thanks!").source_nodes == []


@pytest.mark.filterwarnings("ignore:This model has no calibration")
def test_the_summary_method_gives_the_cores_scores(index, ask):
    options = {"method": "summary", "alpha": 0.8, "beta": 0.1}
    component = postprocessor(threshold=0, order="input", **options)
    found = ask(index, component, Q).source_nodes
    expected = CrossAttentionFilter.from_pretrained("small", **options).filter(None, [item.text for item in found])
    assert [item.score for item in found] == pytest.approx(expected.scores)
    assert len(component.postprocess_nodes(found)) == 4


def test_default_chunks_are_read_to_their_end(embedding):
    documents = [Document(text=f"{filler(650)} {HIT}"), Document(text=filler(650, seed=1))]
    chunks = VectorStoreIndex.from_documents(documents, embed_model=embedding).as_retriever().retrieve(Q)
    assert [item.text[-len(HIT) :] for item in postprocessor().postprocess_nodes(chunks, query_str=Q)] == [HIT]


def test_nodes_are_copied_whole():
    links = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id="file")}
    node = TextNode(text=HIT, metadata={"tags": ["a"]}, relationships=links, excluded_llm_metadata_keys=["tags"])
    given = [NodeWithScore(node=node, score=np.float32(0.25))]
    before = copy.deepcopy(given)
    (item,) = postprocessor().postprocess_nodes(given, query_str=Q)
    assert (item.node_id, item.node.relationships) == (node.node_id, links)
    assert (item.score, item.metadata["retrieval_score"]) == (item.metadata["relevance_score"], 0.25)
    for mode in (MetadataMode.LLM, MetadataMode.EMBED):
        assert item.get_content(mode) == node.get_content(mode)
    json.dumps(item.metadata)
    item.metadata["tags"].append("b")
    assert given == before


def test_filtering_twice_keeps_the_retrievers_score():
    once = postprocessor().postprocess_nodes(nodes(HIT), query_str=Q)
    (twice,) = postprocessor().postprocess_nodes(once, query_str=Q)
    assert twice.metadata["retrieval_score"] == 0.25
    assert twice.node.excluded_llm_metadata_keys == once[0].node.excluded_llm_metadata_keys


def test_images_pass_through_and_other_node_types_are_read():
    given = [
        ImageNode(image="aGk="),
        ImageNode(image="aGk=", text="Figure 3"),
        Node(image_resource=MediaResource(data=b"aGk=")),
        Node(text_resource=MediaResource(text=HIT)),
        Node(text_resource=MediaResource(text=MISS)),
        TextNode(text=""),
    ]
    with pytest.warns(UserWarning, match="cannot read 3"):
        found = postprocessor().postprocess_nodes([NodeWithScore(node=node) for node in given], query_str=Q)
    assert [item.node_id for item in found] == [given[i].node_id for i in (3, 0, 1, 2)]
    assert [item.metadata["relevance_scored"] for item in found] == [True, False, False, False]
    assert isinstance(found[1].node, ImageNode)


def test_it_reads_the_text_that_a_window_replacement_left():
    given = [NodeWithScore(node=TextNode(text=MISS, metadata={"window": HIT}))]
    replaced = MetadataReplacementPostProcessor("window").postprocess_nodes(given)
    assert [item.text for item in postprocessor().postprocess_nodes(replaced, query_str=Q)] == [HIT]


def test_annotate_only_changes_neither_order_nor_scores():
    found = postprocessor(annotate_only=True).postprocess_nodes(nodes(MISS, HIT), query_str=Q)
    assert [(item.score, item.metadata["relevance_kept"]) for item in found] == [(0.25, False), (0.25, True)]


def test_callbacks_and_instrumentation(monkeypatch):
    events = []

    class Recorder(BaseEventHandler):
        def handle(self, event, **_):
            events.append(event)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Recorder()])
    debug, given = LlamaDebugHandler(), nodes(MISS, HIT)
    found = postprocessor(callback_manager=CallbackManager([debug])).postprocess_nodes(given, query_str=Q)
    start, end = events
    assert (start.class_name(), start.top_n, start.nodes) == ("ReRankStartEvent", 2, given)
    assert (end.class_name(), end.nodes) == ("ReRankEndEvent", found)
    ((_, finished),) = debug.get_event_pairs(CBEventType.RERANKING)
    assert [record["id"] for record in finished.payload["dropped"]] == [given[0].node_id]
    assert finished.payload["kept"] == [
        {"index": 1, "id": given[1].node_id, "score": found[0].score, "reason": "relevant"}
    ]
    assert "answerability" in finished.payload


def test_a_missing_query_is_an_error_and_an_empty_list_loads_no_model():
    with pytest.raises(ValueError, match="missing or blank"):
        postprocessor().postprocess_nodes(nodes(HIT))
    assert CrossAttentionPostprocessor(model="./missing").postprocess_nodes([], query_str=Q) == []


def test_a_used_postprocessor_can_be_copied_pickled_and_dumped():
    original, given = postprocessor(top_n=1), nodes(MISS, HIT)
    expected = original.postprocess_nodes(given, query_str=Q)
    rebuilt = CrossAttentionPostprocessor.from_json(original.to_json())
    validated = CrossAttentionPostprocessor.model_validate(original.model_dump())
    for other in (copy.deepcopy(original), pickle.loads(pickle.dumps(original)), rebuilt, validated, original):
        assert other.postprocess_nodes(given, query_str=Q) == expected


def test_pins_copies_and_a_budget():
    given = nodes(HIT, HIT, f"{HIT} It is fired every Tuesday at noon, and it cools for two days.", MISS)
    given[3].node.metadata["legal"] = True
    component = postprocessor(pin_key="legal", dedupe=True, max_tokens=11, tokenizer=str.split)
    found = component.postprocess_nodes(given, query_str=Q)
    assert [(item.text, item.metadata["relevance_reason"]) for item in found] == [(HIT, "relevant"), (MISS, "pinned")]
    assert found[0].get_content(MetadataMode.LLM) == HIT


def test_a_tokenizer_with_a_lock_breaks_no_copy_and_no_dump():
    class Locked:
        lock = None

        def encode(self, text):
            return text.split()

    tokenizer = Locked()
    tokenizer.lock = threading.Lock()
    original = postprocessor(max_tokens=6, tokenizer=tokenizer)
    with pytest.warns(UserWarning, match="tokenizer cannot be pickled"):
        unpickled = pickle.loads(pickle.dumps(original))
    for other in (unpickled, CrossAttentionPostprocessor.from_json(original.to_json())):
        assert (other.max_tokens, other.tokenizer) == (6, None)
    for same in (original, copy.deepcopy(original), original.model_copy(deep=True)):
        assert same.tokenizer is tokenizer
    assert pickle.loads(pickle.dumps(postprocessor(tokenizer=str.split))).tokenizer is str.split


class Fixed(BaseRetriever):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def _retrieve(self, query_bundle):
        return self.found


@pytest.mark.parametrize("engine", [ContextChatEngine, CondensePlusContextChatEngine])
@pytest.mark.parametrize("call", ["chat", "achat", "stream_chat"])
def test_empty_text_lets_a_chat_engine_ask_its_llm(engine, call):
    steps = [postprocessor(empty_text="No notes apply.")]
    chat = engine.from_defaults(Fixed(nodes(MISS, HIT)), llm=MockLLM(), node_postprocessors=steps)
    reply = asyncio.run(chat.achat("thanks!")) if call == "achat" else getattr(chat, call)("thanks!")
    prompt = "".join(reply.response_gen) if call == "stream_chat" else str(reply)
    assert "No notes apply." in prompt
    assert not any(text in prompt for text in (HIT, MISS, "relevance_"))
    assert [item.metadata for item in reply.source_nodes] == [{"relevance_placeholder": True}]


@pytest.mark.parametrize(("texts", "told"), [([MISS], "Nothing."), ([], "Nothing."), ([MISS, HIT], HIT)])
def test_empty_text_gives_a_retriever_tool_words(texts, told):
    tool = RetrieverTool.from_defaults(Fixed(nodes(*texts)), [postprocessor(empty_text="Nothing.")])
    assert tool.call(Q).content.strip() == asyncio.run(tool.acall(Q)).content.strip() == told


def test_a_blank_tool_query_does_not_end_the_run():
    with pytest.warns(UserWarning, match="blank"):
        output = RetrieverTool.from_defaults(Fixed(nodes(HIT)), [postprocessor(on_error="keep")]).call("")
    assert output.content.strip() == HIT


@pytest.mark.parametrize(
    "node",
    [
        TextNode(text=HIT, metadata={"page": 1}),
        IndexNode(text=HIT, index_id="a"),
        Node(text_resource=MediaResource(text=HIT)),
        Document(text=HIT, metadata={"page": 1}),
    ],
    ids=lambda node: type(node).__name__,
)
def test_a_copy_keeps_its_hash_and_is_stored_like_its_original(node):
    (once,) = postprocessor(prune=True).postprocess_nodes([NodeWithScore(node=node)], query_str=Q)
    (twice,) = postprocessor().postprocess_nodes([once], query_str="Which day is the kiln fired?")
    for other in (once, twice, copy.deepcopy(once), pickle.loads(pickle.dumps(once))):
        assert isinstance(other.node, type(node))
        assert other.node.hash == node.hash
    assert type(node).from_dict(once.node.to_dict()) == once.node != twice.node
    store = SimpleDocumentStore()
    store.add_documents([once.node])
    assert store.get_document(node.node_id) == once.node
    once.node.metadata["page"] = 2
    assert once.node.hash != node.hash


def test_a_fusion_retriever_sees_one_node():
    given = nodes(HIT)
    lists = [given, *(postprocessor().postprocess_nodes(given, query_str=query) for query in (Q, "kiln fired"))]
    fusion = QueryFusionRetriever(list(map(Fixed, lists)), MockLLM(), num_queries=1, use_async=False)
    assert [item.text for item in fusion.retrieve(Q)] == [HIT]


def test_a_cancelled_call_stops_computing(tiny_folder, monkeypatch):
    component = CrossAttentionPostprocessor(model=tiny_folder)
    given = nodes(*(filler(400, seed) for seed in range(40)))
    assert passes_after_cancelling(lambda: component.apostprocess_nodes(given, query_str=Q), monkeypatch) == 0
