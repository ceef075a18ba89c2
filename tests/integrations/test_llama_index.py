import asyncio
import copy
import json
import pickle

import numpy as np
import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import MetadataReplacementPostProcessor
from llama_index.core.schema import (
    ImageNode,
    MediaResource,
    MetadataMode,
    Node,
    NodeRelationship,
    NodeWithScore,
    RelatedNodeInfo,
    TextNode,
)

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


def test_a_missing_query_is_an_error_and_an_empty_list_loads_no_model():
    with pytest.raises(ValueError, match="missing or blank"):
        postprocessor().postprocess_nodes(nodes(HIT))
    assert CrossAttentionPostprocessor(model="./missing").postprocess_nodes([], query_str=Q) == []


def test_a_used_postprocessor_can_be_copied_pickled_and_dumped():
    original, given = postprocessor(top_n=1), nodes(MISS, HIT)
    expected = original.postprocess_nodes(given, query_str=Q)
    rebuilt = CrossAttentionPostprocessor.from_json(original.to_json())
    for other in (copy.deepcopy(original), pickle.loads(pickle.dumps(original)), rebuilt, original):
        assert other.postprocess_nodes(given, query_str=Q) == expected
