"""A filter that runs in `rag-filters serve`. It loads no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rag_filters.filtering.results import FilterResult, ScoredPassage, Selection
from rag_filters.passages import OpaquePassage, Passage
from rag_filters.remote import Server


@dataclass(frozen=True)
class RemoteFilter:
    """Stands in for `CrossAttentionFilter`."""

    server: Server

    @property
    def method(self) -> str:
        """The scorer that the server runs when there is a query."""
        return str(self.server.ask("GET", "health", None, "method")["method"])

    def filter(self, query: str | None, passages: Sequence[Passage], **options: Any) -> FilterResult:
        """Like `CrossAttentionFilter.filter`, with the server's warnings given here."""
        documents = [None if isinstance(p, OpaquePassage) else {"text": p.text, "title": p.heading} for p in passages]
        answer = self.server.ask("POST", "filter", {"query": query, "documents": documents, **options}, "threshold")
        rows = sorted([*answer["kept"], *answer["dropped"]], key=lambda row: row["index"])
        scored = (
            ScoredPassage(row["index"], passage, row["score"], row["raw_score"], row["scored"])
            for passage, row in zip(passages, rows, strict=True)
        )
        return FilterResult(tuple(scored), answer["threshold"], Selection(**options))
