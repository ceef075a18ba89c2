"""Saving a model's folder so that a killed process never leaves it half written, and reading it back."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rag_filters.models.adapters import Adapter
from rag_filters.models.files import read_json
from rag_filters.models.hub import (
    ADAPTER_FOLDERS,
    BASE_FILES,
    CHECKER_FILE,
    FILTER_HEAD_FILES,
    SETTINGS_FILE,
    SUMMARIZER_FILE,
    SUMMARIZER_PARTS,
    Hub,
    check_whole,
)

_STAGING = ".saving-"
# Files with a digest in their path, which a later model does not overwrite.
_NAMED_BY_CONTENT = (FILTER_HEAD_FILES, f"{ADAPTER_FOLDERS}/adapter_*", *SUMMARIZER_PARTS)


def write_folder(folder: Path, contents: Mapping[str, bytes | Path], replaces: Iterable[str]) -> None:
    """Stage every file, move them in with the settings last, and only then remove the old ones.

    Args:
        folder: Made if need be.
        contents: Bytes, or a file to copy, by path within the folder.
        replaces: Patterns of the files that belong to the model that was there before.
    """
    folder.mkdir(parents=True, exist_ok=True)
    patterns = [*replaces, *(_NAMED_BY_CONTENT if clear_killed_saves(folder) else ())]
    replaced = matching(folder, *patterns)
    contents = {name: content for name, content in contents.items() if content}
    staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
    with FileLock(staging / "lock"):
        try:
            for name, content in contents.items():
                (path := staging / "partial" / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, Path):
                    shutil.copyfile(content, path)
                else:
                    path.write_bytes(content)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        _move_in((staging / "partial").rename(staging / "whole"), folder)
        for path in set(replaced).difference(folder / name for name in contents):
            path.unlink()
        for path in matching(folder, *{pattern.partition("/")[0] for pattern in patterns}):
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()
    shutil.rmtree(staging, ignore_errors=True)


def clear_killed_saves(folder: Path) -> bool:
    """Clean up after killed saves. Finish any that had staged all of its files, and return whether there was one."""
    finished = False
    for staging in matching(folder, f"{_STAGING}*"):
        if staging.is_symlink() or not staging.is_dir():
            continue
        try:
            with FileLock(staging / "lock", timeout=0):
                if (staging / "whole").is_dir() and not (staging / "whole").is_symlink():
                    _move_in(staging / "whole", folder)
                    finished = True
        except Timeout:
            continue  # That save is still running.
        shutil.rmtree(staging, ignore_errors=True)
    return finished


def _move_in(staged: Path, folder: Path) -> None:
    files = [path for path in staged.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: path.name in (SETTINGS_FILE, SUMMARIZER_FILE, CHECKER_FILE)):
        (target := folder / path.relative_to(staged)).parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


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
        """A local folder, or a hub model pinned to its latest commit."""
        if Path(model).expanduser().is_dir():
            return cls(folder=Path(model).expanduser().resolve())
        return cls(model, hub.fetch(model, any_type=True).name)

    @classmethod
    def read(cls, entry: Mapping[str, Any], folder: Path) -> "Weights":
        """Open what `saved` wrote into a folder."""
        model_folder, adapter = (entry[key] and folder / entry[key] for key in ("folder", "adapter"))
        return cls(entry["model"], entry["revision"], model_folder, adapter and Adapter.read(adapter))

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
