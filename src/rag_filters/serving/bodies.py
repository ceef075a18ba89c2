"""Reading and writing strict JSON, and the checks that every route makes of it."""

import json
import math
from collections.abc import Callable, Mapping
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any

from rag_filters.passages import Passage, check_document_count

Body = Mapping[str, Any]


class _Decoder(json.JSONDecoder):
    """Python's scanner lets other threads run. The C one holds the GIL for over a second on 10 MB of small lists."""

    def __init__(self) -> None:
        super().__init__(parse_float=_finite, parse_constant=_finite)
        self.scan_once = py_make_scanner(self)


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:50]} is not a finite number")
    return value


def decode(content: bytes | bytearray) -> Body:
    """A request's object. It holds nothing that a reply could not repeat."""
    try:
        body = json.loads(content, cls=_Decoder)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The body is not valid JSON: {error}") from error
    if not isinstance(body, dict):
        raise ValueError(f"The body must be a JSON object, got {type(body).__name__}.")
    return body


def encode(value: object) -> bytes:
    """Escaped to ASCII, since a client's text may hold a lone surrogate."""
    return json.dumps(value, allow_nan=False).encode()


def check_keys(body: Body, *optional: str, required: tuple[str, ...] = ("query", "documents")) -> None:
    """Refuse a key that is missing or unknown."""
    if missing := [key for key in required if key not in body]:
        raise ValueError(f'The body has no "{missing[0]}".')
    if unknown := [key for key in body if key not in (*required, *optional)]:
        raise ValueError(f"{unknown[0][:50]!r} is not an option. This route takes {', '.join((*required, *optional))}.")


def read_passages(body: Body, parse: Callable[[object, str], Passage], key: str = "documents") -> list[Passage]:
    """A body's documents. `parse` takes each one, and its name for errors."""
    if not isinstance(documents := body[key], list):
        raise ValueError(f'"{key}" must be a list, got {type(documents).__name__}.')
    check_document_count(len(documents))
    return [parse(document, f"{key}[{index}]") for index, document in enumerate(documents)]
