"""A filter component's settings, and the call into the filter."""

import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import create_model, model_validator

from rag_filters.client import RemoteFilter
from rag_filters.components.base import Component
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.query_free.settings import QueryFreeSettings
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection
from rag_filters.filtering.stored import Method
from rag_filters.models.hub import SETTINGS_FILE
from rag_filters.passages import Passage

_QUERY_FREE_OPTIONS = ("alpha", "beta", "delta", "layer", "ngram")


if TYPE_CHECKING:

    class _Selecting(Component, Selection): ...

else:
    _Selecting = create_model(
        "_Selecting", __base__=Component, **{f.name: (f.type, f.default) for f in fields(Selection)}
    )


class FilterComponent(_Selecting):
    """The settings of a filter component. `CrossAttentionFilter` describes those that it shares."""

    load_options: ClassVar[tuple[str, ...]] = (*Component.load_options, *_QUERY_FREE_OPTIONS, "cuda_graphs")

    method: Method | None = None
    alpha: float | None = None
    beta: float | None = None
    delta: float | None = None
    layer: int | None = None
    ngram: int | None = None
    cuda_graphs: bool = False

    annotate_only: bool = False
    """Drop nothing and keep the order, but record each verdict in the metadata."""
    on_error: Literal["raise", "keep"] = "raise"
    """With "keep", a failure to load or score passes the documents through unscored, with a warning."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        Selection(**self._selection_options())
        QueryFreeSettings(**{name: value for name in _QUERY_FREE_OPTIONS if (value := getattr(self, name)) is not None})
        return self

    def warm_up(self) -> None:
        """Load the model ahead of the first request. No forward pass runs, so a CPU server may fork afterwards.

        With `base_url`, check that the server is up.
        """
        _ = self._load().method

    def _selection_options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(Selection)}

    def _load(self) -> CrossAttentionFilter | RemoteFilter:
        if server := self._server():
            return RemoteFilter(server)
        return self._cached(CrossAttentionFilter.from_pretrained, SETTINGS_FILE, method=self.method)

    def _judge(self, query: str | None, passages: Sequence[Passage]) -> FilterResult:
        """Filter a list that is not empty."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        if not (query or "").strip() and (self.method or self._load().method) != "summary":
            raise ValueError("The query is missing or blank. Pass one, or use method='summary', which needs none.")
        try:
            return self._load().filter(
                None if self.method == "summary" else query, passages, **self._selection_options()
            )
        except Exception as error:
            if self.on_error == "raise":
                raise
            warnings.warn(f"Filtering failed, so the documents are kept unscored: {error}", stacklevel=2)
            unscored = tuple(ScoredPassage(index, passage, scored=False) for index, passage in enumerate(passages))
            return FilterResult(unscored, 0.0, Selection(top_n=self.top_n))

    def _returned(self, result: FilterResult) -> list[tuple[ScoredPassage, dict[str, Any]]]:
        """The documents to hand back, each with the metadata to add to its copy."""
        kept = {passage.index: passage for passage in result.kept}

        def verdict(one: ScoredPassage) -> dict[str, Any]:
            spans = {"relevance_spans": list(map(list, kept.get(one.index, one).spans))} if self.prune else {}
            found = {"relevance_score": one.score, "relevance_scored": one.scored, "relevance_kept": one.index in kept}
            return found | spans

        return [(one, verdict(one)) for one in (result.passages if self.annotate_only else kept.values())]

    def _pruned_text(self, one: ScoredPassage) -> str | None:
        """The text that a returned copy takes in place of its own, if any."""
        return one.text if not self.annotate_only and one.text != one.passage.text else None


def dropped_records(result: FilterResult) -> list[dict[str, Any]]:
    """What callbacks hear about each dropped document. It holds none of the text."""
    return [{"index": p.index, "id": p.passage.id, "score": p.score} for p in result.dropped]
