"""The filter as a LangChain document compressor."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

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

from rag_filters.components.filtering import FilterComponent, dropped_records
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.langchain.inputs import checked, unpack
from rag_filters.passages import Passage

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

    def _passages(self, documents: Sequence[Document]) -> list[Passage]:
        return [Passage(d.page_content, self._heading(d.metadata), d.id) for d in checked(documents)]

    def _copies(self, documents: Sequence[Document], result: FilterResult) -> list[Document]:
        def copy(one: ScoredPassage, verdict: dict[str, Any]) -> Document:
            document = documents[one.index]
            text = self._pruned_text(one) or document.page_content
            return document.model_copy(update={"page_content": text, "metadata": deepcopy(document.metadata) | verdict})

        return [copy(*returned) for returned in self._returned(result)]


def _event(result: FilterResult) -> dict[str, Any]:
    return {"threshold": result.threshold, "dropped": dropped_records(result)}
