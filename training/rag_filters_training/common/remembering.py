"""Keeping slow results on disk, so that a killed run resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


def remembered(folder: Path, key: object, compute: Callable[[], Any]) -> Any:
    """A JSON value, computed once for each `repr` of a key."""
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(compute()), encoding="utf-8")
        partial.replace(path)
    return json.loads(path.read_bytes())
