"""Reading a model's JSON files."""

import json
from pathlib import Path
from typing import Any


class DamagedFileError(OSError, ValueError):
    """A model's file is there, and cannot be read."""


def parse_json(path: Path) -> Any:
    """Whatever a file holds."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: it is not valid JSON ({error}).") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a settings file."""
    if not isinstance(value := parse_json(path), dict):
        raise ValueError(f"{path} must hold a JSON object.")
    return value
