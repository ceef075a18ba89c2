"""The filter as a LangChain document compressor."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForChainRun, CallbackManagerForChainRun, Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import RunnableConfig, RunnableSerializable
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)
from pydantic import BaseModel, ConfigDict

from rag_filters.components.filtering import FilterComponent, event_data
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.langchain.inputs import Retrieved, checked, unpack
from rag_filters.models.process import in_thread
from rag_filters.passages import Passage

_EVENT = "rag_filters"


class CrossAttentionDocumentCompressor(
    FilterComponent, BaseDocumentCompressor, RunnableSerializable[dict[str, Any], dict[str, Any]]
):
    """Drops irrelevant documents, and returns copies of the rest with `metadata["relevance_score"]`.

    Give it to a `ContextualCompressionRetriever`, or put it in a `|` chain, where it takes and returns
    `{"input": query, "context": documents}`. Callbacks get a custom event, "rag_filters", with every verdict.
    """

    model_config = ConfigDict(extra="forbid")

    def compress_documents(
        self, documents: Sequence[Document], query: str | None, callbacks: Callbacks = None
    ) -> list[Document]:
        """Return scored copies of the documents that the filter keeps."""
        if not documents:
            return []
        result = self._filter(documents, query)
        manager = get_callback_manager_for_config(ensure_config({"callbacks": callbacks}))
        manager.on_custom_event(_EVENT, event_data(result), run_id=manager.parent_run_id)
        return self._copies(documents, result)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str | None, callbacks: Callbacks = None
    ) -> list[Document]:
        """Like `compress_documents`, with the work done in a thread. Cancelling the call stops it."""
        if not documents:
            return []
        result = await in_thread(self._filter, documents, query)
        manager = get_async_callback_manager_for_config(ensure_config({"callbacks": callbacks}))
        await manager.on_custom_event(_EVENT, event_data(result), run_id=manager.parent_run_id)
        return self._copies(documents, result)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """What `as_tool` and LangServe ask for."""
        return Retrieved

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """What `invoke` returns."""
        return Retrieved

    def invoke(self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        """Filter `input["context"]` for its "input", "question" or "query". Other keys pass through."""

        def run(state: dict[str, Any], run_manager: CallbackManagerForChainRun) -> dict[str, Any]:
            kept = self.compress_documents(*unpack(state), run_manager.get_child(), **kwargs)
            return {**state, "context": kept}

        return self._call_with_config(run, input, config)

    async def ainvoke(
        self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Like `invoke`, with the work done in a thread."""

        async def run(state: dict[str, Any], run_manager: AsyncCallbackManagerForChainRun) -> dict[str, Any]:
            kept = await self.acompress_documents(*unpack(state), run_manager.get_child(), **kwargs)
            return {**state, "context": kept}

        return await self._acall_with_config(run, input, config)

    def _filter(self, documents: Sequence[Document], query: str | None) -> FilterResult:
        passages = [self._passage(Passage(d.page_content, id=d.id), d.metadata) for d in checked(documents)]
        return self._judge(query, passages, [self._is_pinned(d.metadata) for d in documents])

    def _copies(self, documents: Sequence[Document], result: FilterResult) -> list[Document]:
        def copy(scored: ScoredPassage, verdict: dict[str, Any]) -> Document:
            document = documents[scored.index]
            text = self._pruned_text(scored) or document.page_content
            metadata = deepcopy(document.metadata) | verdict
            if self.prune and not self.annotate_only:
                _update_start_index(metadata, scored.spans)
            return document.model_copy(update={"page_content": text, "metadata": metadata})

        return [copy(*returned) for returned in self._returned(result)]


def _update_start_index(metadata: dict[str, Any], spans: Sequence[tuple[int, int]]) -> None:
    """Move a splitter's `start_index` to where the pruned text starts, or remove it if that text has gaps."""
    metadata.pop("original_start_index", None)
    # A splitter writes -1 where it cannot find the chunk. Some stores give numbers back as floats.
    if isinstance(start := metadata.get("start_index"), int | float) and start >= 0:
        metadata["original_start_index"] = start
        if len(spans) == 1:
            metadata["start_index"] = start + spans[0][0]
        else:
            del metadata["start_index"]
