"""The saved form of a checker: `checker.json`, its head, an adapter and, if bundled, the base model."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rag_filters.checks import check_count, check_number
from rag_filters.models.folders import Weights, read_settings, settings_json, write_folder
from rag_filters.models.hub import ADAPTER_FOLDERS, CARD_FILE, CHECKER_FILE, HEAD_FILES

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CheckerSettings:
    """What `rag-filters-train build check` fits.

    Attributes:
        frozen_layers: How many of the encoder's layers lie below the adapter.
        threshold: A sentence is supported if its score is at least this.
        own_threshold: The stricter threshold for the sentences of our own generator.
        figure_penalty: What a sentence loses in log odds for a figure whose value the sources and the question lack.
    """

    frozen_layers: int
    threshold: float = 0.5
    own_threshold: float = 0.5
    figure_penalty: float = 0.0

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_count("frozen_layers", self.frozen_layers, 1)
        check_number("threshold", self.threshold, 0, 1)
        check_number("own_threshold", self.own_threshold, 0, 1)
        check_number("figure_penalty", self.figure_penalty, 0)


@dataclass(frozen=True)
class StoredChecker:
    """Everything that decides a checker's verdicts."""

    encoder: Weights
    head: bytes = field(repr=False)
    settings: CheckerSettings
    card: bytes = field(default=b"", repr=False)

    @classmethod
    def read(cls, folder: Path) -> "StoredChecker":
        """Read a folder. No base model is fetched."""
        table, card = read_settings(path := folder / CHECKER_FILE, FORMAT_VERSION), folder / CARD_FILE
        try:
            return cls(
                Weights.read(table["encoder"], folder),
                (folder / table["head"]).read_bytes(),
                CheckerSettings(**table["settings"]),
                card.read_bytes() if card.exists() else b"",
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid settings file ({type(error).__name__}: {error}).") from error

    def save(self, folder: Path) -> None:
        """Write a folder. If the process is killed, it holds either the old checker or the new one."""
        encoder, files = self.encoder.saved("encoder")
        head = HEAD_FILES.replace("*", hashlib.sha256(self.head).hexdigest()[:12])
        table = {"format_version": FORMAT_VERSION, "encoder": encoder, "head": head, "settings": asdict(self.settings)}
        files |= {head: self.head, CARD_FILE: self.card, CHECKER_FILE: settings_json(table)}
        old = (HEAD_FILES, "encoder-*/*", f"{ADAPTER_FOLDERS}/adapter_*") if (folder / CHECKER_FILE).exists() else ()
        write_folder(folder, files, old)
