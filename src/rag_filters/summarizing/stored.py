"""The saved form of a summarizer: `hqfs.json`, adapters and, if bundled, whole models."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.adapters import Adapter
from rag_filters.models.folders import matching, read_settings, settings_json, write_folder
from rag_filters.models.hub import (
    ADAPTER_FOLDERS,
    BASE_FILES,
    CARD_FILE,
    SETTINGS_FILE,
    SHIPPED,
    SUMMARIZER_FILE,
    SUMMARIZER_PARTS,
    Hub,
    check_whole,
)
from rag_filters.summarizing.hqfs.blend import Blend
from rag_filters.summarizing.hqfs.settings import GeneratorSettings, RankerSettings

FORMAT_VERSION = 1
_MULTILINGUAL = "multilingual"


@dataclass(frozen=True)
class Part:
    """The weights of the ranker or of the generator.

    Attributes:
        model: The hub id that they started from, if they did.
        revision: Its commit.
        folder: A whole Hugging Face model that is saved with the summarizer, and used in place of the hub's.
        adapter: What is merged into the model.
    """

    model: str | None = None
    revision: str | None = None
    folder: Path | None = None
    adapter: Adapter | None = None

    @classmethod
    def stock(cls, model: str, hub: Hub) -> "Part":
        """A local folder, or a hub model at today's commit."""
        if Path(model).expanduser().is_dir():
            return cls(folder=Path(model).expanduser().resolve())
        return cls(model, hub.fetch(model, any_type=True).name)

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


@dataclass(frozen=True)
class StoredSummarizer:
    """Everything that decides a summarizer's answers. With no generator, it can only extract.

    `multilingual` is a filter that finds quotations wherever the query or a source is not English.
    """

    ranker: Part
    ranker_settings: RankerSettings
    blend: Blend | None = field(default=None, repr=False)
    generator: Part | None = None
    generator_settings: GeneratorSettings = field(default_factory=GeneratorSettings)
    card: bytes = field(default=b"", repr=False)
    multilingual: StoredFilter | None = None

    @classmethod
    def open(cls, model: str | os.PathLike[str], hub: Hub) -> "StoredSummarizer":
        """Read the shipped summarizer, a folder or a hub repository. No English base model is fetched."""
        if model == _MULTILINGUAL:
            return replace(cls.open("base", hub), multilingual=StoredFilter.open(model, hub))
        folder = SHIPPED / "hqfs" if model == "base" else hub.locate(model)
        path = folder / SUMMARIZER_FILE
        if not path.exists():
            raise ValueError(
                f"{str(model)!r} is not a summarizer: it has no {SUMMARIZER_FILE}. "
                "Use 'base', 'multilingual', or a folder from `rag-filters-train ranker` and `generator`."
            )
        table = read_settings(path, FORMAT_VERSION)
        multilingual = StoredFilter.open(folder / _MULTILINGUAL, hub) if table.get(_MULTILINGUAL) else None

        def part(entry: dict[str, Any]) -> Part:
            own, adapter = (entry[key] and folder / entry[key] for key in ("folder", "adapter"))
            return Part(entry["model"], entry["revision"], own, adapter and Adapter.read(adapter))

        try:
            check_choice("format_version", table.get("format_version"), FORMAT_VERSION)
            return cls(
                part(table["ranker"]),
                RankerSettings(**table["ranker_settings"]),
                table["blend"] and Blend.parse(table["blend"]),
                table["generator"] and part(table["generator"]),
                GeneratorSettings(**table["generator_settings"]),
                (folder / CARD_FILE).read_bytes() if (folder / CARD_FILE).exists() else b"",
                multilingual,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid settings file ({type(error).__name__}: {error}).") from error

    def bundled(self, hub: Hub) -> "StoredSummarizer":
        """The same summarizer with its models fetched, which saving then copies."""
        generator = self.generator and replace(self.generator, folder=self.generator.locate(hub))
        ranker = replace(self.ranker, folder=self.ranker.locate(hub))
        multilingual = self.multilingual and replace(self.multilingual, bundled=True)
        return replace(self, ranker=ranker, generator=generator, multilingual=multilingual)

    def save(self, folder: Path) -> None:
        """Write a folder. A kill leaves the old summarizer or the new one."""
        check_target(folder)
        ranker, files = self.ranker.saved("ranker")
        generator, more = self.generator.saved("generator") if self.generator else (None, {})
        table: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "ranker": ranker,
            "ranker_settings": asdict(self.ranker_settings),
            "generator": generator,
            "generator_settings": asdict(self.generator_settings),
            "blend": self.blend and asdict(self.blend),
        }
        if self.multilingual:
            self.multilingual.save(folder / _MULTILINGUAL)
            table[_MULTILINGUAL] = True
        own = (*SUMMARIZER_PARTS, f"{ADAPTER_FOLDERS}/adapter_*") if (folder / SUMMARIZER_FILE).exists() else ()
        write_folder(folder, files | more | {CARD_FILE: self.card, SUMMARIZER_FILE: settings_json(table)}, own)


def check_target(folder: Path) -> None:
    """Refuse a folder that saving a summarizer would damage or cannot write to."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. A model is saved as a folder.")
    if matching(folder, SETTINGS_FILE, "config.json"):
        raise FileExistsError(f"{folder} holds another model. Choose a new folder.")
