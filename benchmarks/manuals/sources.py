"""The list of manuals, read from `sources.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_SOURCES = Path(__file__).with_name("sources.toml")


@dataclass(frozen=True)
class Manual:
    """Where one manual comes from and how it is processed. `sources.toml` describes the fields."""

    name: str
    split: Literal["train", "validation", "test"]
    subject: str
    licence: str
    registry: Literal["debian", "pypi"]
    package: str
    version: str
    files: list[str]
    format: Literal["markdown", "rst", "asciidoc", "text", "man", "html", "pdf"]
    splitter: Literal["langchain", "llamaindex"]
    sha256: str
    pages: list[int] | None = None
    until: str | None = None

    def text_path(self, out: Path) -> Path:
        """Return where a build in `out` keeps this manual's text."""
        return out / "texts" / f"{self.name}.txt"


def load_manuals() -> dict[str, Manual]:
    """Return the manuals by name."""
    rows = tomllib.loads(_SOURCES.read_text(encoding="utf-8"))["manual"]
    return {row["name"]: Manual(**row) for row in rows}


def load_converters() -> dict[str, str]:
    """Return the version of each converter that the checksums were made with."""
    return tomllib.loads(_SOURCES.read_text(encoding="utf-8"))["converters"]
