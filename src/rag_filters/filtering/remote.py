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
        # An option at its default is left out, since an older server may not know it.
        given = {name: value for name, value in options.items() if value != getattr(Selection(), name)}
        answer = self.server.ask("POST", "filter", {"query": query, "documents": documents, **given}, "threshold")
        rows = sorted([*answer["kept"], *answer["dropped"]], key=lambda row: row["index"])
        scored = (
            ScoredPassage(row["index"], passage, row["score"], row["raw_score"], row["scored"], _spans(row))
            for passage, row in zip(passages, rows, strict=True)
        )
        return FilterResult(tuple(scored), answer["threshold"], Selection(**options))


def _spans(row: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    return tuple((start, end) for start, end in row.get("spans", ()))
