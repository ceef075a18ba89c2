"""A query engine that retrieves, filters and answers with no LLM, or with yours."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.indices.base import BaseIndex
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle

from rag_filters.components.base import Component
from rag_filters.llama_index.postprocessor import CrossAttentionPostprocessor
from rag_filters.llama_index.synthesizer import HQFSSynthesizer
from rag_filters.summarizing.intent import read_query
from rag_filters.text.cleaning import clean

_TOP_K = 10


class _TopicFilter(CrossAttentionPostprocessor):
    """Skips filtering for a request with no topic, such as "Summarize this", since every node is relevant to it."""

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        general = query_bundle is None or read_query(clean(query_bundle.query_str)).general
        return nodes if general else super()._postprocess_nodes(nodes, query_bundle)


def build_query_engine(
    source: BaseIndex[Any] | BaseRetriever,
    *,
    similarity_top_k: int | None = None,
    node_postprocessors: Sequence[BaseNodePostprocessor] | None = None,
    filter: bool | CrossAttentionPostprocessor = True,
    callback_manager: CallbackManager | None = None,
    **options: Any,
) -> RetrieverQueryEngine:
    """Make an engine whose `source_nodes` are the nodes that the filter kept.

    Args:
        source: An index, or a retriever of yours.
        similarity_top_k: How many nodes to retrieve from an index. 10 by default.
        node_postprocessors: Yours, which run before the filter.
        filter: False for no filter, or a postprocessor to use in place of the default one.
        callback_manager: By default, LlamaIndex's global one.
        options: Those of `HQFSSynthesizer`, and those of the default filter, such as `recall`. The two share their
            device, cache, server and metadata keys. `model` is the synthesizer's.
    """
    if isinstance(source, BaseIndex):
        retriever = source.as_retriever(similarity_top_k=_TOP_K if similarity_top_k is None else similarity_top_k)
    elif not isinstance(source, BaseRetriever):
        raise TypeError(f"source must be a LlamaIndex index or retriever, got {type(source).__name__}.")
    elif similarity_top_k is not None:
        raise ValueError("similarity_top_k is for an index. Set it on the retriever instead.")
    else:
        retriever = source
    if not isinstance(filter, bool | BaseNodePostprocessor):
        raise TypeError(f"filter must be True, False or a CrossAttentionPostprocessor, got {filter!r}.")
    shared = Component.model_fields.keys() - {"model"}
    filter_only = options.keys() & CrossAttentionPostprocessor.model_fields.keys() - Component.model_fields.keys()
    synthesizer = HQFSSynthesizer(
        callback_manager=callback_manager, **{k: options[k] for k in options.keys() - filter_only}
    )
    steps = list(node_postprocessors or ())
    if filter is True and not any(isinstance(step, CrossAttentionPostprocessor) for step in steps):
        steps.append(_TopicFilter(**{k: v for k, v in options.items() if k in shared | filter_only}))
    elif filter_only:
        raise ValueError(f"{min(filter_only)} is for the default filter, which is not in use. Give it to your own.")
    elif not isinstance(filter, bool):
        steps.append(filter)
    return RetrieverQueryEngine(retriever, synthesizer, steps, callback_manager)
