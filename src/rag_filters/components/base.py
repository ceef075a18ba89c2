"""The settings that every component has, and where its model comes from."""

import os
from collections.abc import Callable, Collection, Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from rag_filters.checks import check_number
from rag_filters.client import TOKEN_VARIABLE, Server
from rag_filters.models.process import loading
from rag_filters.passages import SECTION_KEYS, SOURCE_KEYS, TITLE_KEYS, Passage, with_metadata

T = TypeVar("T")


def _as_name(value: object) -> object:
    """Paths, torch devices and torch dtypes become strings, which any serializer can write."""
    return str(value) if isinstance(value, os.PathLike) or type(value).__module__ == "torch" else value


_Name = Annotated[str, BeforeValidator(_as_name)]

# Components are copied and pickled, so they hold only settings, and their models are cached here.
_loaded: dict[Hashable, tuple[int | None, Any]] = {}


class Component(BaseModel):
    """A model to load, or a server to call."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    # The fields that go to `from_pretrained`. With `base_url` the server chooses them, so they cannot be set.
    load_options: ClassVar[tuple[str, ...]] = (
        "model",
        "device",
        "dtype",
        "cache_dir",
        "local_files_only",
        "revision",
        "token",
    )

    model: _Name = "base"
    device: _Name | None = None
    dtype: _Name | None = None
    cache_dir: _Name | None = None
    local_files_only: bool = False
    revision: str | None = None
    token: SecretStr | None = Field(default=None, exclude=True)
    """Hugging Face's token. It is never serialized."""

    base_url: str | None = None
    """The address of `rag-filters serve`. With it, no model is loaded here."""
    api_key: SecretStr | None = Field(default=None, exclude=True)
    """The server's token. It is never serialized, and defaults to $RAG_FILTERS_API_KEY."""
    timeout: float = 60.0
    """How many seconds to wait for the server."""

    metadata_keys: list[str] = list(TITLE_KEYS)
    """The metadata that makes a document's title, which the model reads in front of the text."""
    section_keys: list[str] = list(SECTION_KEYS)
    """The metadata that names the sections above a text, outermost first."""
    source_keys: list[str] = list(SOURCE_KEYS)
    """The metadata that holds a document's path or address. With no title, the file's name stands in for one."""

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        check_number("timeout", self.timeout, 0, ends=False)
        if self.base_url is not None:
            address = urlsplit(self.base_url)
            if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
                raise ValueError("base_url must look like http://127.0.0.1:8000.")
            defaults = type(self).model_fields
            if changed := [name for name in self.load_options if getattr(self, name) != defaults[name].default]:
                raise ValueError(f"With base_url the server chooses the model, so give {changed[0]} to it instead.")
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Restore from a pickle. A field that the pickle lacks takes its default."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in vars(self):
                vars(self)[name] = field.get_default(call_default_factory=True)

    def _server(self) -> Server | None:
        token = self.api_key.get_secret_value() if self.api_key else os.environ.get(TOKEN_VARIABLE, "")
        return None if self.base_url is None else Server(self.base_url, token.strip(), self.timeout)

    def _cached(self, load: Callable[..., T], settings_file: str, **extra: Any) -> T:
        """Return the process's cached model, and reload it if its settings file has changed since it was loaded."""
        options = {name: getattr(self, name) for name in self.load_options} | extra
        key = (settings_file, *options.values())
        settings = Path(self.model).expanduser() / settings_file
        saved_at = settings.stat().st_mtime_ns if settings.is_file() else None

        def stale() -> bool:
            return key not in _loaded or _loaded[key][0] != saved_at

        if stale():
            with loading():
                if stale():
                    _loaded[key] = (saved_at, load(**options | {"token": self.token and self.token.get_secret_value()}))
        model: T = _loaded[key][1]
        return model

    def _passage(self, passage: Passage, metadata: Mapping[str, Any], hidden_keys: Collection[str] = ()) -> Passage:
        """Return the passage with the title, sections and source from its metadata."""
        return with_metadata(passage, metadata, self.metadata_keys, self.section_keys, self.source_keys, hidden_keys)
