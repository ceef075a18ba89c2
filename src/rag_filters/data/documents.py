"""Turning files, folders and standard input into passages."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from rag_filters.data.examples import parse_passage
from rag_filters.data.textfiles import NoHeaderError, Row, TextFile, csv_rows, json_items, json_lines, plain_suffix
from rag_filters.passages import MOST_CHARACTERS, MOST_DOCUMENTS, Passage

_JSONL = (".jsonl", ".ndjson")
_FOLDER_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", *_JSONL)
# Prose may open with a bracket too: "[1] Smith" or "[link](page)".
_JSON_ARRAY = re.compile(r'\s*\[\s*(?:\{\s*"|"(?:[^"\\]|\\.)*+"\s*(?:,|\]\s*\Z)|\]\s*\Z)')

# The place that a document came from, and the document.
Found = tuple[str, Passage]


def read_documents(paths: Sequence[str]) -> Iterator[Found]:
    """Yield each document as it is read. `-` is standard input."""
    for name in paths:
        if name == "-":
            with TextFile.stdin() as file:
                yield from _from_stdin(file)
            continue
        files, skipped = document_files(Path(name))
        if linked := [entry for entry in skipped if entry.is_dir()]:
            warnings.warn(
                f"Skipped {len(linked)} linked folder(s), such as {linked[0]}. Name each to read it.", stacklevel=1
            )
        if skipped := [entry for entry in skipped if not entry.is_dir()]:
            kinds = ", ".join(_FOLDER_SUFFIXES)
            warnings.warn(f"Skipped {len(skipped)} file(s), such as {skipped[0]}: folders give {kinds}.", stacklevel=1)
        for path in files:
            with TextFile.open(path) as file:
                yield from _from_file(file, plain_suffix(path))


def read_call(paths: Sequence[str]) -> list[Found]:
    """Read the documents for one call, and raise a ValueError as soon as they exceed a call's limits."""
    documents: list[Found] = []
    size = 0
    for where, passage in read_documents(paths):
        documents.append((where, passage))
        size += len(passage.text) + len(passage.heading)
        if len(documents) > MOST_DOCUMENTS or size > MOST_CHARACTERS:
            limit = "50 MB" if size > MOST_CHARACTERS else f"{MOST_DOCUMENTS:,} documents"
            raise ValueError(f"{where}: the input is too large, since the limit is {limit} a call. Split the list.")
    return documents


def document_files(path: Path) -> tuple[list[Path], list[Path]]:
    """The files that are read for a path, and the files and linked folders in it that are not."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        return [path], []
    visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    readable = {
        file: file.is_file() and plain_suffix(file) in _FOLDER_SUFFIXES
        for file in sorted(visible)
        if file.is_file() or file.is_symlink()
    }
    return [file for file, read in readable.items() if read], [file for file, read in readable.items() if not read]


def _from_file(file: TextFile, suffix: str) -> Iterator[Found]:
    if suffix in _JSONL:
        return _from_rows(json_lines(file.lines(), file.name))
    if suffix == ".json":
        return _from_json(file.rest(), file.name)
    if suffix in (".csv", ".tsv"):
        return _from_table(file.rest(), file.name)
    return iter([(file.name, Passage(file.rest(), source=file.name))])


def _from_stdin(file: TextFile) -> Iterator[Found]:
    """Read standard input as JSONL or a JSON array if it starts like one, and otherwise as one document."""
    lines, head = file.lines(), []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    text = "".join(head)
    if text.lstrip().startswith("{"):
        return _from_rows(json_lines(chain(head, lines), file.name))
    text += file.rest()
    if _JSON_ARRAY.match(text):
        return _from_json(text, file.name)
    return iter([(file.name, Passage(text))] if text.strip() else [])


def _from_rows(rows: Iterable[Row]) -> Iterator[Found]:
    for where, row in rows:
        yield where, Passage(row) if isinstance(row, str) else parse_passage(row, where)


def _from_json(text: str, name: str) -> Iterator[Found]:
    rows = list(json_items(text, name))
    if rows and not any(isinstance(row, str) or (isinstance(row, dict) and "text" in row) for _, row in rows):
        return _as_single_document(text, name, 'an array of strings, or of objects with "text"')
    return _from_rows(rows)


def _from_table(text: str, name: str) -> Iterator[Found]:
    blank = []
    try:
        for where, row in csv_rows(text, name, ("text",)):
            title, identifier = (row.get(column, "").strip() or None for column in ("title", "id"))
            yield where, Passage(row["text"].strip(), title, identifier)
            if not row["text"].strip():
                blank.append(where)
    except NoHeaderError:
        yield from _as_single_document(text, name, 'a header row with the column "text"')
    if blank:
        warnings.warn(f"{len(blank)} row(s) have no text, such as {blank[0]}.", stacklevel=1)


def _as_single_document(text: str, name: str, needed: str) -> Iterator[Found]:
    warnings.warn(f"{name} is read as one document. A list of documents needs {needed}.", stacklevel=1)
    yield name, Passage(text)
