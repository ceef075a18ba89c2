"""Where the weights of a ranker, a generator or a checker are, and how a saved folder names them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rag_filters.models.adapters import Adapter
from rag_filters.models.folders import matching
from rag_filters.models.hub import BASE_FILES, Hub, check_whole


@dataclass(frozen=True)
class Weights:
    """A model from the hub or from a folder, with its adapter.

    Attributes:
        model: The hub id that it started from, if it did.
        revision: Its commit.
        folder: A whole Hugging Face model that is saved with it, and used in place of the hub's.
        adapter: What is merged into the model.
    """

    model: str | None = None
    revision: str | None = None
    folder: Path | None = None
    adapter: Adapter | None = None

    @classmethod
    def stock(cls, model: str, hub: Hub) -> "Weights":
        """A local folder, or a hub model at today's commit."""
        if Path(model).expanduser().is_dir():
            return cls(folder=Path(model).expanduser().resolve())
        return cls(model, hub.fetch(model, any_type=True).name)

    @classmethod
    def read(cls, entry: Mapping[str, Any], folder: Path) -> "Weights":
        """Open what `saved` wrote into a folder."""
        own, adapter = (entry[key] and folder / entry[key] for key in ("folder", "adapter"))
        return cls(entry["model"], entry["revision"], own, adapter and Adapter.read(adapter))

    def locate(self, hub: Hub) -> Path:
        """The model's folder, downloaded if need be."""
        folder = self.folder or hub.fetch(str(self.model), self.revision, any_type=True)
        check_whole(folder, self.model or str(folder))
        return folder

    @property
    def identity(self) -> str:
        """A name that changes whenever the weights do."""
        return self._model_digest() + (f"-{self.adapter.folder_name}" if self.adapter else "")

    def saved(self, role: str) -> tuple[dict[str, Any], dict[str, bytes | Path]]:
        """Its entry in the settings, and its files."""
        name = self.folder and f"{role}-{self._model_digest()}"
        files: dict[str, bytes | Path] = dict(self.adapter.files) if self.adapter else {}
        files |= {f"{name}/{path.name}": path for path in (matching(self.folder, *BASE_FILES) if self.folder else ())}
        adapter = self.adapter and self.adapter.folder_name
        return {"model": self.model, "revision": self.revision, "folder": name, "adapter": adapter}, files

    def _model_digest(self) -> str:
        digest = hashlib.sha256(repr((self.model, self.revision)).encode())
        for path in matching(self.folder, *BASE_FILES) if self.folder else ():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]
