"""The saved form of a filter: `rag_filters.json`, the head's weights, adapters and, if bundled, the base model."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rag_filters.checks import check_choice
from rag_filters.filtering.calibration import DEFAULT_RULE, Calibration, Rule, Thresholds
from rag_filters.filtering.scoring import CrossEncoderSettings, FocusedSettings, QueryFreeSettings, Windowing
from rag_filters.models.adapters import Adapter
from rag_filters.models.files import CODE_FILES, DamagedFileError, further_files, is_cross_encoder
from rag_filters.models.folders import clear_killed_saves, matching, read_settings, settings_json, write_folder
from rag_filters.models.hub import (
    ADAPTER_FOLDERS,
    BASE_FILES,
    CARD_FILE,
    FILTER_HEAD_FILES,
    SETTINGS_FILE,
    SUMMARIZER_FILE,
    Hub,
    check_base,
)
from rag_filters.models.peft_folders import base_of, is_peft_folder, is_plain_lora, merged

FORMAT_VERSION = 4

Method = Literal["query", "summary"]

NEEDS_A_QUERY = "A cross-encoder needs a query. To filter without one (method='summary'), use 'base' or 'small'."


@dataclass(frozen=True)
class TiedCalibration(Calibration):
    """A calibration of format 3, whose floor follows its threshold.

    The floor's odds are `floor["odds"]` times the threshold's odds, and the floor is capped at `floor["ceiling"]`.
    """

    floor: dict[str, float] = field(default_factory=dict)

    def bar(self, recall: float | None = None) -> Thresholds:
        """The threshold, and the floor derived from it. The stored scores already allow for the floor."""
        threshold = super().bar(recall).threshold
        odds = self.floor["odds"] * threshold
        return Thresholds(threshold, min(odds / (odds + 1 - threshold), math.nextafter(self.floor["ceiling"], 2)))


def calibration_name(method: Method, relative: bool) -> str:
    """Each way of scoring has a calibration of its own."""
    return "summary" if method == "summary" else "relative" if relative else "absolute"


@dataclass(frozen=True)
class StoredFilter:
    """Everything that decides a filter's verdicts.

    Attributes:
        base_folder: Where the Hugging Face model is on this machine. Not saved.
        base_model: Its hub id, if it came from the hub.
        base_revision: Its commit there.
        bundled: Whether a saved folder holds its own copy of the base model.
        method: The scorer that runs when there is a query.
        query_free: The query-free scorer's settings.
        query: The query-focused scorer's settings, if there is a trained head.
        head: That head's weights, as the bytes of a safetensors file.
        adapters: What each scorer merges into the base model.
        calibrations: By `calibration_name`.
        card: The model card, which carries the weights' licence.
        cross_encoder: The settings of a base model that scores pairs by itself. A head may read its states.
    """

    base_folder: Path
    base_model: str | None = None
    base_revision: str | None = None
    bundled: bool = True
    method: Method = "summary"
    query_free: QueryFreeSettings = field(default_factory=QueryFreeSettings)
    query: FocusedSettings | None = None
    head: bytes = field(default=b"", repr=False)
    adapters: Mapping[Method, Adapter] = field(default_factory=dict)
    calibrations: Mapping[str, Calibration] = field(default_factory=dict, repr=False)
    card: bytes = field(default=b"", repr=False)
    cross_encoder: CrossEncoderSettings | None = None

    def __post_init__(self) -> None:
        """Require the parts that the method needs."""
        check_choice("method", self.method, "query", "summary")
        if self.cross_encoder and self.method == "summary":
            raise ValueError(NEEDS_A_QUERY)
        if self.method == "query" and not (self.query or self.cross_encoder):
            raise ValueError(
                "method='query' needs a trained cross-attention head, and this model has none. "
                "Use 'base' or 'small', train one with `rag-filters-train build`, or pass method='summary'."
            )

    @classmethod
    def open(cls, model: str | os.PathLike[str], hub: Hub, revision: str | None = None) -> "StoredFilter":
        """Find a saved filter, a PEFT folder or a stock model, and fetch what it needs."""
        folder = hub.locate(model, revision)
        if (folder / SETTINGS_FILE).exists():
            stored = read_filter(folder).fetched(hub)
        elif is_peft_folder(folder):
            name, base = base_of(folder, hub)
            if not is_plain_lora(folder, base):
                return cls.open(merged(folder, base, hub), hub)
            stored = cls.open(name, hub, None if Path(name).expanduser().is_dir() else base.name)
            stored = replace(stored, adapters={"query" if stored.cross_encoder else "summary": Adapter.read(folder)})
        else:
            stored = cls(folder) if Path(model).expanduser().is_dir() else cls(folder, str(model), folder.name, False)
            if is_cross_encoder(folder):
                stored = replace(stored, method="query", cross_encoder=CrossEncoderSettings())
        check_base(stored.base_folder, str(model))
        return stored

    def fetched(self, hub: Hub) -> "StoredFilter":
        """The same filter with its base model on this machine."""
        return self if self.bundled else replace(self, base_folder=hub.fetch(str(self.base_model), self.base_revision))

    def rule(self, calibration: str) -> Rule:
        """The rule for a new calibration. Only a list-relative one looks at the rest of a list."""
        if calibration != "relative":
            return Rule()
        current = self.calibrations.get(calibration)
        return current.rule if current and current.rule.emptied else DEFAULT_RULE

    def check_target(self, folder: Path) -> None:
        """Refuse a folder that saving would damage or cannot write to."""
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(f"{folder} is a file. A model is saved as a folder.")
        clear_killed_saves(folder)
        stock = (
            self._copies_base(folder) and (folder / "config.json").exists() and not (folder / SETTINGS_FILE).exists()
        )
        if stock or (folder / SUMMARIZER_FILE).exists():
            raise FileExistsError(f"{folder} holds another model, which saving would overwrite. Choose a new folder.")

    def save(self, folder: Path) -> None:
        """Write a folder. If the process is killed, the folder holds either the old filter or the new one."""
        self.check_target(folder)
        base = (*BASE_FILES, *further_files(self.base_folder)) if self._copies_base(folder) else ()
        files = (path for path in matching(self.base_folder, *base) if path.is_file())
        contents: dict[str, bytes | Path] = {path.relative_to(self.base_folder).as_posix(): path for path in files}
        contents |= {name: data for adapter in self.adapters.values() for name, data in adapter.files.items()}
        contents |= {self._head_file: self.head, CARD_FILE: self.card, SETTINGS_FILE: self._settings_json()}
        old_files = (FILTER_HEAD_FILES, f"{ADAPTER_FOLDERS}/adapter_*") if (folder / SETTINGS_FILE).exists() else ()
        write_folder(folder, contents, replaces=(*old_files, *(_old_base_patterns(folder) if base else ())))

    def _copies_base(self, folder: Path) -> bool:
        return self.bundled and folder.resolve() != self.base_folder

    @property
    def _head_file(self) -> str:
        return FILTER_HEAD_FILES.replace("*", hashlib.sha256(self.head).hexdigest()[:12])

    def _settings_json(self) -> bytes:
        table: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "base_model": self.base_model,
            "base_revision": self.base_revision,
            "bundled": self.bundled,
            "method": self.method,
            "summary": asdict(self.query_free),
            "query": self.query and asdict(self.query),
            "step_file": self._head_file if self.head else None,
            "adapters": {method: adapter.folder_name for method, adapter in self.adapters.items()},
        }
        if self.cross_encoder:
            table["cross_encoder"] = asdict(self.cross_encoder)
        table["calibrations"] = {
            name: {"fingerprint": _fingerprints(table, name, self)[0], **asdict(calibration)}
            for name, calibration in self.calibrations.items()
        }
        return settings_json(table)


def _old_base_patterns(folder: Path) -> set[str]:
    """Patterns of the base model's files that a save replaces. Scripts stay, since they may be the user's own."""
    try:
        return {*BASE_FILES, *further_files(folder)} - {CODE_FILES}
    except DamagedFileError:
        return set(BASE_FILES)


def read_filter(folder: Path) -> StoredFilter:
    """Read a saved filter. Its base model is not fetched."""
    path = folder / SETTINGS_FILE
    table = read_settings(path, FORMAT_VERSION)
    try:
        check_choice("format_version", table.get("format_version"), 1, 2, 3, FORMAT_VERSION)
        head = (folder / table["step_file"]).read_bytes() if table["step_file"] else b""
        query, reranker = table["query"], table.get("cross_encoder")
        reranker = reranker and CrossEncoderSettings(
            **{key: value for key, value in reranker.items() if key != "floor_odds"}
        )
        stored = StoredFilter(
            folder,
            **{key: table[key] for key in ("base_model", "base_revision", "bundled", "method")},
            query_free=QueryFreeSettings(**table["summary"]),
            query=query and FocusedSettings(**query | {"windowing": Windowing(**query["windowing"])}),
            head=head,
            # Format 1 has no adapters.
            adapters={method: Adapter.read(folder / name) for method, name in table.get("adapters", {}).items()},
            calibrations={name: _read_calibration(name, entry) for name, entry in table["calibrations"].items()},
            card=(folder / CARD_FILE).read_bytes() if (folder / CARD_FILE).exists() else b"",
            cross_encoder=reranker,
        )
        stale = [n for n, c in table["calibrations"].items() if c["fingerprint"] not in _fingerprints(table, n, stored)]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid settings file ({type(error).__name__}: {error}).") from error
    if stale:
        raise ValueError(
            f"The {stale[0]!r} calibration in {path} does not match the fingerprint of the folder's settings and "
            "weights: one of them was changed. Restore it, or calibrate the original model again."
        )
    return stored


def _read_calibration(name: str, entry: Mapping[str, Any]) -> Calibration:
    """Parse a saved calibration. Formats 1 to 3 have no rule. Format 3's floor for `relative=False` is ignored."""
    if name == "relative" and entry.get("floor", {}).get("odds"):
        return TiedCalibration(entry["scores"], entry["recall"], floor=entry["floor"])
    rule = Rule(**entry["rule"] | {"bounds": tuple(entry["rule"]["bounds"])}) if "rule" in entry else Rule()
    return Calibration(entry["scores"], entry["recall"], rule, tuple(entry.get("answerabilities", ())))


def _fingerprints(table: Mapping[str, Any], calibration: str, stored: StoredFilter) -> list[str]:
    """Digests of what a calibration's scores depend on. They read the stored JSON, so upgrades cannot change them.

    Saving writes the first. The others are for formats 1 and 2, which hashed an adapter with its original line endings.
    """
    method: Method = "summary" if calibration == "summary" else "query"
    scorer = table[method] or table["cross_encoder"]
    settings = json.dumps([table["base_model"], table["base_revision"], scorer], sort_keys=True)
    content = settings.encode() + (stored.head if method == "query" else b"")
    adapter = stored.adapters.get(method)
    forms = [adapter.content(), adapter.content(b"\r\n"), adapter.config + adapter.weights] if adapter else [b""]
    return [hashlib.sha256(content + form).hexdigest() for form in forms]
