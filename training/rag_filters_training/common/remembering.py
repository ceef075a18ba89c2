"""Keeping slow results on disk, so that a killed run resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4


def remembered(folder: Path, key: object, compute: Callable[[], Any]) -> Any:
    """A JSON value, kept for each `repr` of a key. Threads and processes may share the folder."""
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid4().hex}.partial")
        partial.write_text(json.dumps(compute()), encoding="utf-8")
        partial.replace(path)
    return json.loads(path.read_bytes())
