"""A filter component's settings, and the call into the filter."""

import os
import pickle
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, create_model, field_serializer, field_validator, model_validator

from rag_filters.client import RemoteFilter
from rag_filters.components.base import Component
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.scoring import QueryFreeSettings
from rag_filters.filtering.selection import Candidate, Selection
from rag_filters.filtering.stored import Method
from rag_filters.models.hub import SETTINGS_FILE, Hub
from rag_filters.models.tokenizer import named_counter
from rag_filters.passages import Passage

_QUERY_FREE_OPTIONS = ("alpha", "beta", "delta", "layer", "ngram")
# Pin values that count as false. They come from stores that hold only strings, and from tables with empty cells.
_FALSE_STRINGS = ("false", "no", "0", "nan")


if TYPE_CHECKING:

    class _Selecting(Component, Selection): ...

else:
    _Selecting = create_model(
        "_Selecting", __base__=Component, **{f.name: (f.type, f.default) for f in fields(Selection)}
    )


class FilterComponent(_Selecting):
    """The settings of a filter component. `CrossAttentionFilter` describes those that it shares."""

    load_options: ClassVar[tuple[str, ...]] = (
        *Component.load_options,
        *_QUERY_FREE_OPTIONS,
        "cuda_graphs",
        "trust_remote_code",
    )

    method: Method | None = None
    alpha: float | None = None
    beta: float | None = None
    delta: float | None = None
    layer: int | None = None
    ngram: int | None = None
    cuda_graphs: bool = False
    trust_remote_code: bool = False

    pin_key: str | None = None
    """A document whose metadata is true under this key is never dropped or pruned."""
    tokenizer: Any = Field(default=None, repr=False)
    """Counts for `max_tokens`: what `filter` takes, or a Hugging Face id or a tokenizer.json."""

    annotate_only: bool = False
    """Drop nothing and keep the order, but record each verdict in the metadata."""
    on_error: Literal["raise", "keep"] = "raise"
    """With "keep", a blank query or a failure to load or score passes the documents through, with a warning."""

    @field_validator("tokenizer")
    @classmethod
    def _check_tokenizer(cls, value: object) -> object:
        if not (isinstance(value, str | os.PathLike | None) or callable(getattr(value, "encode", value))):
            raise ValueError(f"tokenizer must be a name, a function or have encode, got {type(value).__name__}.")
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_serializer("tokenizer")
    def _dump_tokenizer(self, value: object) -> str | None:
        return value if isinstance(value, str) else None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        Selection(**self._selection_options())
        QueryFreeSettings(**{name: value for name in _QUERY_FREE_OPTIONS if (value := getattr(self, name)) is not None})
        if self.tokenizer is not None and self.base_url is not None:
            raise ValueError("With base_url the server counts max_tokens itself, so it takes no tokenizer.")
        return self

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Copies share the tokenizer, which may be large or hold a lock."""
        memo = {} if memo is None else memo
        memo[id(self.tokenizer)] = self.tokenizer
        return super().__deepcopy__(memo)

    def __getstate__(self) -> dict[Any, Any]:
        """Leave out a tokenizer that cannot be pickled. LlamaIndex would delete it from the original."""
        try:
            pickle.dumps(self.tokenizer)
        except (pickle.PicklingError, AttributeError, TypeError):
            warnings.warn("The tokenizer cannot be pickled, so the copy counts with the model's own.", stacklevel=2)
            return self.model_copy(update={"tokenizer": None}).__getstate__()
        return super().__getstate__()

    def warm_up(self) -> None:
        """Load the model ahead of the first request. No forward pass runs, so a CPU server may fork afterwards.

        With `base_url`, check that the server is up.
        """
        _ = self._load().method, self._token_counter()

    def _selection_options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(Selection)}

    def _load(self) -> CrossAttentionFilter | RemoteFilter:
        if server := self._server():
            return RemoteFilter(server)
        return self._cached(CrossAttentionFilter.from_pretrained, SETTINGS_FILE, method=self.method)

    def _token_counter(self) -> object:
        is_name = isinstance(self.tokenizer, str)
        return named_counter(self.tokenizer, Hub(self.cache_dir, self.local_files_only)) if is_name else self.tokenizer

    def _is_pinned(self, metadata: Mapping[str, Any]) -> bool:
        value = None if self.pin_key is None else metadata.get(self.pin_key)
        return bool(value) and str(value).strip().lower() not in _FALSE_STRINGS

    def _judge(self, query: str | None, passages: Sequence[Passage], pins: Sequence[bool]) -> FilterResult:
        """Filter a non-empty list of passages. `pins` has one flag for each, true if it is pinned."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        try:
            if not (query or "").strip() and (self.method or self._load().method) != "summary":
                raise ValueError("The query is missing or blank. Pass one, or use method='summary', which needs none.")
            return self._load().filter(
                None if self.method == "summary" else query,
                passages,
                pinned=[index for index, pinned in enumerate(pins) if pinned],
                tokenizer=self._token_counter(),
                **self._selection_options(),
            )
        except Exception as error:
            if self.on_error == "raise":
                raise
            warnings.warn(f"Filtering failed, so the documents are kept unscored: {error}", stacklevel=2)
            unscored = tuple(ScoredPassage(index, passage, scored=False) for index, passage in enumerate(passages))
            candidates = tuple(Candidate(pinned=pinned) for pinned in pins)
            return FilterResult(unscored, 0.0, Selection(top_n=self.top_n, order=self.order), _candidates=candidates)

    def _returned(self, result: FilterResult) -> list[tuple[ScoredPassage, dict[str, Any]]]:
        """List the passages to return, each with the metadata to add to its document's copy."""
        kept = {passage.index: passage for passage in result.kept}

        def verdict(doc: ScoredPassage) -> dict[str, Any]:
            spans = {"relevance_spans": list(map(list, kept.get(doc.index, doc).spans))} if self.prune else {}
            added = {"relevance_score": doc.score, "relevance_scored": doc.scored, "relevance_kept": doc.index in kept}
            return added | {"relevance_reason": doc.reason} | spans

        return [(passage, verdict(passage)) for passage in (result.passages if self.annotate_only else kept.values())]

    def _pruned_text(self, scored: ScoredPassage) -> str | None:
        """Return the pruned text for a document's copy, or None if the copy keeps the original text."""
        return scored.text if not self.annotate_only and scored.text != scored.passage.text else None


def event_data(result: FilterResult) -> dict[str, Any]:
    """The payload that callbacks receive about a call. It holds none of the text."""
    lists = {
        name: [{"index": p.index, "id": p.passage.id, "score": p.score, "reason": p.reason} for p in passages]
        for name, passages in (("kept", result.kept), ("dropped", result.dropped))
    }
    return {"threshold": result.threshold, "answerability": result.answerability, **lists}
