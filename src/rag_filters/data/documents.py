"""Turning files, folders and standard input into passages."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from rag_filters.data.examples import parse_passage
from rag_filters.data.textfiles import decode, json_lines, plain_suffix, read_text
from rag_filters.passages import Passage

_JSONL = (".jsonl", ".ndjson")
_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", *_JSONL)


def read_documents(paths: Sequence[str]) -> list[tuple[str, Passage]]:
    """Each document with the place that it came from. `-` is standard input."""
    documents: list[tuple[str, Passage]] = []
    for name in paths:
        if name == "-":
            documents += _from_stdin()
        else:
            for path in _files(Path(name)):
                text = read_text(path)
                documents += (
                    _from_jsonl(text, str(path)) if plain_suffix(path) in _JSONL else [(str(path), Passage(text))]
                )
    return documents


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    files = sorted(file for file in visible if file.is_file())
    if skipped := [file for file in files if plain_suffix(file) not in _SUFFIXES]:
        kinds = ", ".join(_SUFFIXES)
        warnings.warn(f"Skipped {len(skipped)} file(s), such as {skipped[0]}: folders give {kinds}.", stacklevel=1)
    return [file for file in files if plain_suffix(file) in _SUFFIXES]


def _from_jsonl(text: str, name: str) -> Iterator[tuple[str, Passage]]:
    for where, row in json_lines(text, name):
        yield where, Passage(row) if isinstance(row, str) else parse_passage(row, where)


def _from_stdin() -> Iterator[tuple[str, Passage]]:
    """JSONL if it starts like JSONL, and otherwise one document."""
    text = decode(sys.stdin.buffer.read(), "stdin")
    if text.lstrip().startswith("{"):
        yield from _from_jsonl(text, "stdin")
    elif text.strip():
        yield "stdin", Passage(text)
