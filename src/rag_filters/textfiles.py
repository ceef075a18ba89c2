"""Reading UTF-8 text and JSON lines, with errors that name the file and the line."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def read_text(path: Path) -> str:
    """Read a file, unpacking it if its name ends in `.gz`."""
    data = path.read_bytes()
    try:
        return decode(gzip.decompress(data) if path.suffix.lower() == ".gz" else data, str(path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error


def decode(data: bytes, name: str) -> str:
    """Decode UTF-8 with or without a byte order mark, and with any line endings."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise ValueError(f"{name} is not UTF-8 text (it holds NUL bytes). Save it as UTF-8.")
    return text


def json_lines(text: str, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each line that is not blank as (where it is, its value)."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield where, json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"{where}: not valid JSON ({error.msg}). Put one object on each line.") from error
