"""The filter as a LangChain document compressor."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

try:
    from langchain_core.callbacks import (
        AsyncCallbackManager,
        AsyncCallbackManagerForChainRun,
        CallbackManager,
        CallbackManagerForChainRun,
        Callbacks,
    )
    from langchain_core.documents import BaseDocumentCompressor, Document
    from langchain_core.runnables import RunnableConfig, RunnableSerializable
    from langchain_core.runnables.config import run_in_executor
    from pydantic import ConfigDict
except ModuleNotFoundError as error:
    raise ImportError("rag_filters.langchain needs the 'langchain' extra: rag-filters[langchain].") from error

from rag_filters.components import FilterComponent, dropped_records
from rag_filters.filtering.results import FilterResult
from rag_filters.passages import Passage

__all__ = ["CrossAttentionDocumentCompressor"]

_EVENT = "rag_filters"


class CrossAttentionDocumentCompressor(
    FilterComponent, BaseDocumentCompressor, RunnableSerializable[dict[str, Any], dict[str, Any]]
):
    """Drops irrelevant documents, and returns copies of the rest with `metadata["relevance_score"]`.

    Give it to a `ContextualCompressionRetriever`, or put it in a `|` chain, where it takes and returns
    `{"input": query, "context": documents}`. Callbacks get a custom event, "rag_filters", with what was dropped.
    """

    model_config = ConfigDict(extra="forbid")

    def compress_documents(
        self, documents: Sequence[Document], query: str | None, callbacks: Callbacks = None
    ) -> list[Document]:
        """Return scored copies of the documents that the filter keeps."""
        if not documents:
            return []
        result = self._judge(query, self._passages(documents))
        manager = CallbackManager.configure(callbacks)
        manager.on_custom_event(_EVENT, _event(result), run_id=manager.parent_run_id)
        return self._copies(documents, result)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str | None, callbacks: Callbacks = None
    ) -> list[Document]:
        """Like `compress_documents`, with the work done in a thread."""
        if not documents:
            return []
        result = await run_in_executor(None, self._judge, query, self._passages(documents))
        manager = AsyncCallbackManager.configure(callbacks)
        await manager.on_custom_event(_EVENT, _event(result), run_id=manager.parent_run_id)
        return self._copies(documents, result)

    def invoke(self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        """Filter `input["context"]` for `input["input"]`. Other keys pass through."""

        def run(state: dict[str, Any], run_manager: CallbackManagerForChainRun) -> dict[str, Any]:
            kept = self.compress_documents(*_unpack(state), run_manager.get_child(), **kwargs)
            return {**state, "context": kept}

        return self._call_with_config(run, input, config)

    async def ainvoke(
        self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Like `invoke`, with the work done in a thread."""

        async def run(state: dict[str, Any], run_manager: AsyncCallbackManagerForChainRun) -> dict[str, Any]:
            kept = await self.acompress_documents(*_unpack(state), run_manager.get_child(), **kwargs)
            return {**state, "context": kept}

        return await self._acall_with_config(run, input, config)

    def _passages(self, documents: Sequence[Document]) -> list[Passage]:
        for index, document in enumerate(documents):
            if not isinstance(document, Document):
                raise TypeError(f"Item {index} must be a LangChain Document, got {type(document).__name__}.")
        return [Passage(d.page_content, self._heading(d.metadata), d.id) for d in documents]

    def _copies(self, documents: Sequence[Document], result: FilterResult) -> list[Document]:
        return [
            documents[p.index].model_copy(update={"metadata": deepcopy(documents[p.index].metadata) | verdict})
            for p, verdict in self._returned(result)
        ]


def _unpack(state: object) -> tuple[Sequence[Document], str | None]:
    if not isinstance(state, Mapping) or "context" not in state:
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f'In a chain the compressor takes {{"input": query, "context": documents}}, got {found}.')
    return state["context"], state.get("input")


def _event(result: FilterResult) -> dict[str, Any]:
    return {"threshold": result.threshold, "dropped": dropped_records(result)}
