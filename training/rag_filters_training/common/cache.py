"""Caching slow results on disk under a digest of their inputs, so that a killed run resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from rag_filters.filtering.stored import Method, StoredFilter
from rag_filters.models.files import weight_files


def weights_identity(stored: StoredFilter, method: Method) -> str:
    """A folder name for the base model, with that scorer's adapter if it has one."""
    adapter = stored.adapters.get(method)
    suffix = f"-{adapter.folder_name}" if adapter else ""
    if stored.base_revision:
        return stored.base_revision + suffix
    digest = hashlib.sha256()
    for path in sorted(weight_files(stored.base_folder)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40] + suffix


def short_digest(*parts: object) -> str:
    """A short hash that changes whenever any of the parts does."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def remembered(folder: Path, key: object, compute: Callable[[], Any]) -> Any:
    """Compute a JSON value, cached by the key's `repr`. Threads and processes may share the folder."""
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid4().hex}.partial")
        partial.write_text(json.dumps(compute()), encoding="utf-8")
        partial.replace(path)
    return json.loads(path.read_bytes())
