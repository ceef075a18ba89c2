"""What the LangChain and LlamaIndex components share: their settings, and the call into the filter."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from rag_filters.checks import check_number
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.remote import RemoteFilter
from rag_filters.filtering.results import FilterResult, OnUnscored, Order, ScoredPassage, Selection
from rag_filters.filtering.settings import SummarySettings
from rag_filters.filtering.stored import Method
from rag_filters.models.hub import SETTINGS_FILE
from rag_filters.models.process import loading
from rag_filters.passages import Passage
from rag_filters.remote import TOKEN_VARIABLE, Server


def _as_name(value: object) -> object:
    """Paths, torch devices and torch dtypes become strings, which any serializer can write."""
    return str(value) if isinstance(value, os.PathLike) or type(value).__module__ == "torch" else value


_Name = Annotated[str, BeforeValidator(_as_name)]
_SUMMARY_OPTIONS = ("alpha", "beta", "delta", "layer", "ngram")
_LOAD_OPTIONS = ("model", "method", *_SUMMARY_OPTIONS, "device", "dtype", "cache_dir", "local_files_only")

# Components are copied and pickled, so they hold settings alone and their filters live here.
_filters: dict[Hashable, tuple[int | None, CrossAttentionFilter]] = {}


class FilterComponent(BaseModel):
    """The settings of a filter component. `CrossAttentionFilter` describes those that it shares."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    model: _Name = "base"
    method: Method | None = None
    alpha: float | None = None
    beta: float | None = None
    delta: float | None = None
    layer: int | None = None
    ngram: int | None = None
    device: _Name | None = None
    dtype: _Name | None = None
    cache_dir: _Name | None = None
    local_files_only: bool = False

    base_url: str | None = None
    """The address of `rag-filters serve`. With it, no model is loaded here."""
    api_key: SecretStr | None = Field(default=None, exclude=True)
    """The server's token. It is never serialized, and defaults to $RAG_FILTERS_API_KEY."""
    timeout: float = 60.0
    """How many seconds to wait for the server."""

    recall: float | None = None
    threshold: float | None = None
    top_n: int | None = None
    min_keep: int = 0
    relative: bool = True
    order: Order = "score"
    on_unscored: OnUnscored = "keep"

    annotate_only: bool = False
    """Drop nothing and keep the order, but record each verdict in the metadata."""
    metadata_keys: list[str] = ["title"]
    """The metadata that the scorer reads in front of the text."""
    on_error: Literal["raise", "keep"] = "raise"
    """With "keep", a failure to load or score passes the documents through unscored, with a warning."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        Selection(**self._selection_options())
        SummarySettings(**{name: value for name in _SUMMARY_OPTIONS if (value := getattr(self, name)) is not None})
        check_number("timeout", self.timeout, 0, ends=False)
        if self.base_url is not None:
            address = urlsplit(self.base_url)
            if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
                raise ValueError("base_url must look like http://127.0.0.1:8000.")
            defaults = FilterComponent.model_fields
            if given := [n for n in _LOAD_OPTIONS if n != "method" and getattr(self, n) != defaults[n].default]:
                raise ValueError(f"With base_url the server chooses the model, so give {given[0]} to it instead.")
        return self

    def warm_up(self) -> None:
        """Load the model ahead of the first request. No forward pass runs, so a CPU server may fork afterwards.

        With `base_url`, check that the server is up.
        """
        _ = self._load().method

    def _selection_options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(Selection)}

    def _load(self) -> CrossAttentionFilter | RemoteFilter:
        if self.base_url is not None:
            token = self.api_key.get_secret_value() if self.api_key else os.environ.get(TOKEN_VARIABLE, "")
            return RemoteFilter(Server(self.base_url, token.strip(), self.timeout))
        options = {name: getattr(self, name) for name in _LOAD_OPTIONS}
        key = tuple(options.values())
        settings = Path(self.model).expanduser() / SETTINGS_FILE
        saved_at = settings.stat().st_mtime_ns if settings.is_file() else None

        def stale() -> bool:
            return key not in _filters or _filters[key][0] != saved_at

        if stale():
            with loading():
                if stale():
                    _filters[key] = (saved_at, CrossAttentionFilter.from_pretrained(**options))
        return _filters[key][1]

    def _heading(self, metadata: Mapping[str, Any]) -> str:
        return ", ".join(str(metadata[key]) for key in self.metadata_keys if metadata.get(key) not in (None, ""))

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
        kept = {passage.index for passage in result.kept}
        return [
            (p, {"relevance_score": p.score, "relevance_scored": p.scored, "relevance_kept": p.index in kept})
            for p in (result.passages if self.annotate_only else result.kept)
        ]


def dropped_records(result: FilterResult) -> list[dict[str, Any]]:
    """What callbacks hear about each dropped document. It holds none of the text."""
    return [{"index": p.index, "id": p.passage.id, "score": p.score} for p in result.dropped]
