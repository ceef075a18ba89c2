"""Writing a model folder so that a kill never leaves half of one, and reading its settings file."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rag_filters.models.hub import read_json


def write_folder(folder: Path, contents: Mapping[str, bytes | Path], replaces: Iterable[str]) -> None:
    """Stage every file, move them in in order, and only then remove the old ones.

    Args:
        folder: Made if need be.
        contents: Bytes, or a file to copy, by path within the folder. The settings, which name the rest, come last.
        replaces: Patterns of the files that belong to the model that was there before.
    """
    folder.mkdir(parents=True, exist_ok=True)
    replaced = matching(folder, *replaces)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as staging:
        staged = {}
        for number, (name, content) in enumerate(contents.items()):
            if content:
                path = staged[folder / name] = Path(staging, str(number))
                if isinstance(content, Path):
                    shutil.copyfile(content, path)
                else:
                    path.write_bytes(content)
        for target, path in staged.items():
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
    for path in set(replaced).difference(staged):
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()


def matching(folder: Path, *patterns: str) -> list[Path]:
    """The files that match any of the patterns."""
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def settings_json(table: Mapping[str, Any]) -> bytes:
    """One line for each key, so that long lists of numbers do not bury the settings."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def read_settings(path: Path, newest: int) -> dict[str, Any]:
    """Read a settings file, unless a later release wrote it."""
    table = read_json(path)
    version = table.get("format_version")
    if isinstance(version, int) and version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than this release's {newest}. Upgrade rag-filters."
        )
    return table
