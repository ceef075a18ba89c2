"""The filter as a LlamaIndex node postprocessor."""

from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from pydantic import ConfigDict

from rag_filters.components.filtering import FilterComponent, dropped_records
from rag_filters.filtering.results import ScoredPassage
from rag_filters.llama_index.nodes import as_passage

_dispatcher = get_dispatcher(__name__)


class CrossAttentionPostprocessor(FilterComponent, BaseNodePostprocessor):
    """Drops irrelevant nodes, and returns copies of the rest with our score.

    The retriever's score moves to `metadata["retrieval_score"]`. Nothing that we add reaches an LLM or an
    embedding model. The `RERANKING` callback's end payload lists what was dropped under "dropped".
    """

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex serializes this component."""
        return "CrossAttentionPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if not nodes:
            return []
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
            result = self._judge(query, [as_passage(item.node, self._heading(item.node.metadata)) for item in nodes])
            kept = [self._copy(nodes[p.index], p, verdict) for p, verdict in self._returned(result)]
            event.on_end({EventPayload.NODES: kept, "threshold": result.threshold, "dropped": dropped_records(result)})
        _dispatcher.event(ReRankEndEvent(nodes=kept))
        return kept

    def _copy(self, item: NodeWithScore, scored: ScoredPassage, verdict: dict[str, Any]) -> NodeWithScore:
        node = item.node.model_copy(deep=True)
        if text := self._pruned_text(scored):
            node.set_content(text)
            node.embedding = None
            if isinstance(node, TextNode):
                node.start_char_idx = node.end_char_idx = None
        # After another of our filters, the node's score is ours and the retriever's is already in the metadata.
        refiltered = "retrieval_score" in node.metadata and item.score == node.metadata.get("relevance_score")
        retrieved = node.metadata["retrieval_score"] if refiltered else item.score
        added = verdict | {"retrieval_score": None if retrieved is None else float(retrieved)}
        node.metadata.update(added)
        for excluded in (node.excluded_llm_metadata_keys, node.excluded_embed_metadata_keys):
            excluded.extend([key for key in added if key not in excluded])
        return NodeWithScore(node=node, score=item.score if self.annotate_only else scored.score)
