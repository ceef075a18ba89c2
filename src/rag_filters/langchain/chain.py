"""The summarizer as a LangChain runnable."""

from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableSerializable
from pydantic import ConfigDict

from rag_filters.components.summarizing import SummarizerComponent, citation_records
from rag_filters.langchain.inputs import checked, unpack
from rag_filters.passages import Passage
from rag_filters.summarizing.results import Summary


class HQFSChain(SummarizerComponent, RunnableSerializable[dict[str, Any], dict[str, Any]]):
    """Turns `{"input": query, "context": documents}` into `{"answer", "answered", "citations"}`, with no LLM.

    `ainvoke` does the work in a thread.
    """

    model_config = ConfigDict(extra="forbid")

    def invoke(self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        """Answer `input["input"]` from `input["context"]`. With no query, summarize."""
        return self._call_with_config(self._answer, input, config, **kwargs)

    def _answer(self, state: dict[str, Any]) -> dict[str, Any]:
        documents, query = unpack(state)
        passages = []
        for document in checked(documents):
            title, section = self.describe(document.metadata)
            passages.append(Passage(document.page_content, title, document.id, section))
        summary = Summary(tuple(self.sentences(query, passages)))
        citations = [row for n, one in enumerate(summary.sentences) for row in citation_records(n, one, passages)]
        return {"answer": summary.text, "answered": summary.answered, "citations": citations}
