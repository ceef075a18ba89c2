"""The saved form of a summarizer: `hqfs.json`, its filter and its checker, adapters and, if bundled, whole models."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rag_filters.checking.stored import StoredChecker
from rag_filters.checks import check_choice
from rag_filters.filtering.stored import StoredFilter, read_filter
from rag_filters.models.folders import Weights, matching, read_settings, settings_json, write_folder
from rag_filters.models.hub import (
    ADAPTER_FOLDERS,
    CARD_FILE,
    LENGTH_FILES,
    SETTINGS_FILE,
    SHIPPED,
    SUMMARIZER_FILE,
    SUMMARIZER_PARTS,
    Hub,
    read_json,
)
from rag_filters.summarizing import format_1
from rag_filters.summarizing.hqfs.blend import Blend
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings, RankerSettings
from rag_filters.summarizing.intent import INTENT_FILE, Intents
from rag_filters.summarizing.quoting import QuoteSettings

FORMAT_VERSION = 2


@dataclass(frozen=True)
class StoredSummarizer:
    """Everything that decides a summarizer's answers.

    Attributes:
        ranker: Picks the sentences for a summary.
        ranker_settings: How it reads them.
        checker: Judges written sentences.
        intents: Tells what a query asks for.
        filter: Finds quotations, and declines. Only a summarizer from format 1 may have none.
        quoting: The cut-offs that were fitted to that filter.
        blend: Joins the ranker's scores with word cues.
        generator: Writes summaries. With none, they can only be extracted.
        generator_settings: How it writes.
        card: The model card, which carries the weights' licence.
        multilingual: Finds quotations wherever the query or a source is not English.
        lengths: A safetensors file with the length tokens of a generator whose decoder reads them.
    """

    ranker: Weights
    ranker_settings: RankerSettings
    checker: StoredChecker
    intents: Intents = field(repr=False)
    filter: StoredFilter | None
    quoting: QuoteSettings
    blend: Blend | None = field(default=None, repr=False)
    generator: Weights | None = None
    generator_settings: GeneratorSettings = field(default_factory=GeneratorSettings)
    card: bytes = field(default=b"", repr=False)
    multilingual: StoredFilter | None = None
    lengths: bytes = field(default=b"", repr=False)

    @classmethod
    def open(cls, model: str | os.PathLike[str], hub: Hub, revision: str | None = None) -> "StoredSummarizer":
        """Read the shipped summarizer, a folder or a hub repository. No base model is fetched."""
        if model == "multilingual":
            return replace(cls.open("base", hub, revision), multilingual=read_filter(SHIPPED / "multilingual"))
        folder = SHIPPED / "hqfs" if model == "base" and revision is None else hub.locate(model, revision)
        path = folder / SUMMARIZER_FILE
        if not path.exists():
            raise ValueError(
                f"{str(model)!r} is not a summarizer: it has no {SUMMARIZER_FILE}. "
                "Use 'base', 'multilingual', or a folder from `rag-filters-train`."
            )
        table = read_settings(path, FORMAT_VERSION)
        try:
            check_choice("format_version", table.get("format_version"), 1, FORMAT_VERSION)
            table = format_1.upgraded(table) if table["format_version"] == 1 else table
            return cls(
                Weights.read(table["ranker"], folder),
                RankerSettings(**table["ranker_settings"]),
                StoredChecker.read(folder / table["checker"]),
                Intents(**read_json(folder / table["intents"])),
                table["filter"] and read_filter(folder / table["filter"]),
                QuoteSettings.parse(table["quoting"]),
                table["blend"] and Blend.parse(table["blend"]),
                table["generator"] and Weights.read(table["generator"], folder),
                GeneratorSettings(**table["generator_settings"]),
                (folder / CARD_FILE).read_bytes() if (folder / CARD_FILE).exists() else b"",
                table["multilingual"] and read_filter(folder / table["multilingual"]),
                (folder / table["lengths"]).read_bytes() if table.get("lengths") else b"",
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid settings file ({type(error).__name__}: {error}).") from error

    def with_layout(self, layout: str | None) -> "StoredSummarizer":
        """A copy with another layout of the generator's input, if one is given."""
        settings = self.generator_settings
        return self if layout is None else replace(self, generator_settings=replace(settings, layout=layout))

    def located(self, stored: StoredFilter, hub: Hub) -> StoredFilter:
        """One of its filters, with the base model on this machine."""
        copy = None if stored.bundled else self._copy_of(stored.base_model, stored.base_revision)
        return replace(stored, base_folder=copy) if copy else stored.fetched(hub)

    @property
    def located_checker(self) -> StoredChecker:
        """Its checker, using the generator's copy of the base model if they share one."""
        base = self.checker.encoder
        return replace(
            self.checker, encoder=replace(base, folder=base.folder or self._copy_of(base.model, base.revision))
        )

    def bundled(self, hub: Hub) -> "StoredSummarizer":
        """The same summarizer with its base models fetched, so that saving copies each of them once."""

        def fetched(weights: Weights) -> Weights:
            return replace(weights, folder=weights.locate(hub))

        def bundle_filter(stored: StoredFilter | None) -> StoredFilter | None:
            shared = not stored or bundle._copy_of(stored.base_model, stored.base_revision)
            return stored if shared or not stored else replace(stored.fetched(hub), bundled=True)

        bundle = replace(self, ranker=fetched(self.ranker), generator=self.generator and fetched(self.generator))
        if not bundle.located_checker.encoder.folder:
            bundle = replace(bundle, checker=replace(self.checker, encoder=fetched(self.checker.encoder)))
        return replace(bundle, filter=bundle_filter(self.filter), multilingual=bundle_filter(self.multilingual))

    def save(self, folder: Path) -> None:
        """Write a folder. If the process is killed, each model in it is left either wholly old or wholly new."""
        check_target(folder)
        ranker, files = self.ranker.saved("ranker")
        generator, extra = self.generator.saved("generator") if self.generator else (None, {})
        lengths = LENGTH_FILES.replace("*", hashlib.sha256(self.lengths).hexdigest()[:12])
        table: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "intents": INTENT_FILE.name,
            "quoting": asdict(self.quoting),
            "ranker": ranker,
            "ranker_settings": asdict(self.ranker_settings),
            "generator": generator,
            "generator_settings": asdict(self.generator_settings),
            "lengths": lengths if self.lengths else None,
            "blend": self.blend and asdict(self.blend),
        }
        for name, model in {"filter": self.filter, "checker": self.checker, "multilingual": self.multilingual}.items():
            table[name] = model and name
            if model:
                model.save(folder / name)
        files |= extra | {INTENT_FILE.name: self.intents.to_bytes(), CARD_FILE: self.card, lengths: self.lengths}
        stale = (*SUMMARIZER_PARTS, f"{ADAPTER_FOLDERS}/adapter_*") if (folder / SUMMARIZER_FILE).exists() else ()
        write_folder(folder, files | {SUMMARIZER_FILE: settings_json(table)}, stale)

    def _copy_of(self, model: str | None, revision: str | None) -> Path | None:
        """The folder in which the generator or the checker holds a hub model."""
        holders = filter(None, (self.generator, self.checker.encoder))
        return next(
            (w.folder for w in holders if w.folder and model and (w.model, w.revision) == (model, revision)),
            None,
        )


def check_target(folder: Path) -> None:
    """Refuse a folder that saving a summarizer would damage or cannot write to."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. A model is saved as a folder.")
    if matching(folder, SETTINGS_FILE, "config.json"):
        raise FileExistsError(f"{folder} holds another model. Choose a new folder.")
