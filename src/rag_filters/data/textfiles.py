"""Reading UTF-8 text, JSON and CSV, with errors that name the file and the line."""

import csv
import gzip
import io
import json
import sys
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from rag_filters.passages import MOST_CHARACTERS

# The most characters read before parsing: one call's limit on text, and as much again for JSON or CSV syntax.
MOST_UNPARSED = 2 * MOST_CHARACTERS

_DOCUMENT_FORMATS = {
    ".pdf": "a PDF",
    **dict.fromkeys((".doc", ".docx"), "a Word document"),
    **dict.fromkeys((".xls", ".xlsx"), "an Excel workbook"),
    **dict.fromkeys((".ppt", ".pptx"), "a PowerPoint presentation"),
    **dict.fromkeys((".odt", ".ods", ".odp"), "an OpenDocument file"),
    ".epub": "an EPUB book",
}

# A value's location, such as "docs.jsonl, line 3", and the value.
Row = tuple[str, Any]


class TextFile:
    """A UTF-8 file that is read lazily. It may have a byte order mark, and any line endings."""

    def __init__(self, data: IO[bytes] | gzip.GzipFile, name: str) -> None:
        """Take an open stream, and its name for errors."""
        self.name = name
        self._text = io.TextIOWrapper(data, encoding="utf-8-sig")

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["TextFile"]:
        """Open a file, unpacking it if its name ends in `.gz`."""
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as data:
            if kind := _DOCUMENT_FORMATS.get(plain_suffix(path)):
                raise ValueError(f"{path} is {kind}, and only text can be read. Extract its text first.")
            yield cls(data, str(path))

    @classmethod
    @contextmanager
    def stdin(cls) -> Iterator["TextFile"]:
        """Read standard input, and leave it open."""
        file = cls(sys.stdin.buffer, "stdin")
        try:
            yield file
        finally:
            file._text.detach()

    def rest(self) -> str:
        """Read the rest of the file."""
        return self._read(self._text.read, MOST_UNPARSED)

    def lines(self) -> Iterator[str]:
        """Yield the remaining lines. Each line's length is limited, but their number is not."""
        while line := self._read(self._text.readline, MOST_UNPARSED):
            yield line

    def _read(self, read: Callable[[int], str], limit: int | None) -> str:
        try:
            text = read(-1 if limit is None else limit + 1)
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end]
            raise ValueError(f"{self.name} is not UTF-8 text (at {near!r}). Save it as UTF-8.") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{self.name} is not a whole gzip file: {error}") from error
        if "\0" in text:
            raise ValueError(f"{self.name} is not UTF-8 text (it holds NUL bytes). Save it as UTF-8.")
        if limit is not None and len(text) > limit:
            raise ValueError(f"{self.name} is too large: over {limit:,} characters, and a call takes 50 MB. Split it.")
        return text


def read_text(path: Path) -> str:
    """Read a whole file of any size, such as a training corpus."""
    with TextFile.open(path) as file:
        return file._read(file._text.read, None)


def plain_suffix(path: Path) -> str:
    """A file's suffix in lower case, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def json_lines(lines: str | Iterable[str], name: str) -> Iterator[Row]:
    """Yield the value of each line that is not blank."""
    for number, line in enumerate(lines.split("\n") if isinstance(lines, str) else lines, 1):
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield where, _parse_json(line, where)
            except json.JSONDecodeError as error:
                raise ValueError(f"{where}: not valid JSON ({error.msg}). Put one object on each line.") from error


def json_items(text: str, name: str) -> Iterator[Row]:
    """Yield the items of a JSON array, a single value that is not an array, or the values of JSON lines."""
    try:
        value = _parse_json(text, name)
    except json.JSONDecodeError as error:
        if text.strip() and (error.msg != "Extra data" or "\n" in text[: error.pos].strip()):
            raise ValueError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from error
        return json_lines(text, name)
    if isinstance(value, list):
        return ((f"{name}, item {number}", item) for number, item in enumerate(value, 1))
    return iter([(name, value)])


def _parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(f"{where}: the JSON is nested too deeply to read.") from None


class NoHeaderError(ValueError):
    """A table lacks the columns that were asked for."""


class _Header(NamedTuple):
    line: int
    columns: list[str]
    delimiter: str


def csv_rows(text: str, name: str, *headers: Collection[str]) -> Iterator[Row]:
    """Yield each row that is not blank, as its cells by lower-case column name.

    The header is the first row that holds all the columns of one of `headers`, with any supported delimiter.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = text.split("\n")
    start, columns, delimiter = _find_header(lines, name, headers)
    unquoted = delimiter in "\t|" and _is_unquoted(lines[start - 1 :], delimiter)
    reader = _reader(islice(lines, start, None), delimiter, unquoted)
    row_start = start
    try:
        for cells in reader:
            where, end = f"{name}, line {row_start + 1}", start + reader.line_num
            if end - row_start > 1 and _may_be_rows(lines[row_start:end], cells, delimiter):
                warnings.warn(f"{where}: its quotation marks make one row of all up to line {end}.", stacklevel=1)
            if any(names := _column_names(cells)) and names != columns:
                yield where, _by_column(columns, cells, where)
            row_start = end
    except csv.Error as error:
        cause = f"not valid CSV ({error}). Check the row's quotation marks."
        raise ValueError(f"{name}, line {row_start + 1}: {cause}") from error


def _reader(lines: Iterable[str], delimiter: str, unquoted: bool = False, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    terminated = (f"{line}\n" for line in lines)
    return csv.reader(terminated, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def _column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _find_header(lines: Sequence[str], name: str, headers: Sequence[Collection[str]]) -> _Header:
    header = None
    for delimiter in "\t,;|" if plain_suffix(Path(name)) == ".tsv" else ",;\t|":
        reader = _reader(islice(lines, header and header.line - 1), delimiter, strict=False)
        widest = 0
        for names in map(_column_names, reader):
            width = sum(map(bool, names))
            # A data cell may happen to match a one-column header, so such a match counts only above the table.
            if any(set(needed) <= set(names) and (len(needed) > 1 or widest < max(width, 2)) for needed in headers):
                header = _Header(reader.line_num, names, delimiter)
                break
            widest = max(widest, width)
    if header is None:
        raise NoHeaderError(f"{name} needs a header row with the columns {' or '.join(map(', '.join, headers))}.")
    return header


def _is_unquoted(lines: Sequence[str], delimiter: str) -> bool:
    """Whether quotation marks are plain text: each line is a whole row, and CSV quoting would break the rows."""
    filled, width = [line for line in lines if line.strip()], lines[0].count(delimiter) + 1
    if width == 1 or '"' in lines[0] or any(line.count(delimiter) + 1 != width for line in filled):
        return False
    try:
        return sum(len(cells) == width for cells in _reader(filled, delimiter)) != len(filled)
    except csv.Error:
        return True


def _may_be_rows(lines: Sequence[str], cells: Sequence[str], delimiter: str) -> bool:
    """Whether a multi-line row might really be several rows, whose stray quotation marks happen to pair up."""
    if delimiter == "\t":
        return len(cells) == 1 or any("\t" in cell for cell in cells)
    return len(cells) > 2 and all(line.count(delimiter) + 1 == len(cells) for line in lines if line.strip())


def _by_column(columns: Sequence[str], cells: Sequence[str], where: str) -> dict[str, str]:
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise ValueError(f"{where}: the header names the column {repeated[0]!r} twice. Rename one.")
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise ValueError(f"{where}: {len(cells)} cells under {len(columns)} columns. Put quotation marks around text.")
    return dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
