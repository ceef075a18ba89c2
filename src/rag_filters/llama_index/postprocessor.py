"""The filter as a LlamaIndex node postprocessor."""

from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle, TextNode
from pydantic import ConfigDict, Field, model_validator

from rag_filters.components.filtering import FilterComponent, event_data
from rag_filters.filtering.results import ScoredPassage
from rag_filters.llama_index.nodes import as_passage, with_stable_hash
from rag_filters.models.process import in_thread

_dispatcher = get_dispatcher(__name__)


class CrossAttentionPostprocessor(FilterComponent, BaseNodePostprocessor):
    """Drops irrelevant nodes, and returns copies of the rest with our score.

    The retriever's score moves to `metadata["retrieval_score"]`. Nothing that we add reaches an LLM, an
    embedding model or `node.hash`. The `RERANKING` callback's end payload has every verdict.
    """

    model_config = ConfigDict(extra="forbid")

    empty_text: str | None = Field(default=None, pattern=r"\S")
    """When nothing is kept, return one node with this text, so that a chat engine or a tool still has a context."""

    @model_validator(mode="before")
    @classmethod
    def _without_class_name(cls, data: Any) -> Any:
        """Drop the "class_name" key, which LlamaIndex adds to every dump."""
        if isinstance(data, dict) and data.get("class_name") == cls.class_name():
            return {key: value for key, value in data.items() if key != "class_name"}
        return data

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex serializes this component."""
        return "CrossAttentionPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        kept = self._filter(nodes, query_bundle) if nodes else []
        if kept or self.empty_text is None:
            return kept
        placeholder = TextNode(text=self.empty_text)
        _add_hidden_metadata(placeholder, {"relevance_placeholder": True})
        return [NodeWithScore(node=placeholder, score=0.0)]

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return await in_thread(self._postprocess_nodes, nodes, query_bundle)

    def _filter(self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None) -> list[NodeWithScore]:
        query = query_bundle.query_str if query_bundle else None
        top_n = self.top_n or len(nodes)
        _dispatcher.event(ReRankStartEvent(query=query_bundle, nodes=nodes, top_n=top_n, model_name=self.model))
        payload: dict[str, Any] = {
            EventPayload.NODES: nodes,
            EventPayload.MODEL_NAME: self.model,
            EventPayload.QUERY_STR: query,
            EventPayload.TOP_K: top_n,
        }
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            passages = [as_passage(item.node, self) for item in nodes]
            result = self._judge(query, passages, [self._is_pinned(item.node.metadata) for item in nodes])
            kept = [self._copy(nodes[p.index], p, verdict) for p, verdict in self._returned(result)]
            event.on_end({EventPayload.NODES: kept, **event_data(result)})
        _dispatcher.event(ReRankEndEvent(nodes=kept))
        return kept

    def _copy(self, item: NodeWithScore, scored: ScoredPassage, verdict: dict[str, Any]) -> NodeWithScore:
        node = with_stable_hash(item.node.model_copy(deep=True))
        if text := self._pruned_text(scored):
            node.set_content(text)
            node.embedding = None
            if isinstance(node, TextNode):
                node.start_char_idx = node.end_char_idx = None
        # After another of our filters, the node's score is ours and the retriever's is already in the metadata.
        refiltered = "retrieval_score" in node.metadata and item.score == node.metadata.get("relevance_score")
        old_score = node.metadata["retrieval_score"] if refiltered else item.score
        _add_hidden_metadata(node, verdict | {"retrieval_score": None if old_score is None else float(old_score)})
        return NodeWithScore(node=node, score=item.score if self.annotate_only else scored.score)


def _add_hidden_metadata(node: BaseNode, added: dict[str, Any]) -> None:
    node.metadata.update(added)
    for excluded in (node.excluded_llm_metadata_keys, node.excluded_embed_metadata_keys):
        excluded.extend([key for key in added if key not in excluded])
