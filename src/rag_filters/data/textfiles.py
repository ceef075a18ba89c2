"""Reading UTF-8 text, JSON lines and CSV, with errors that name the file and the line."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any


def read_text(path: Path) -> str:
    """Read a file, unpacking it if its name ends in `.gz`."""
    data = path.read_bytes()
    try:
        return decode(gzip.decompress(data) if path.suffix.lower() == ".gz" else data, str(path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error


def plain_suffix(path: Path) -> str:
    """A file's suffix in lower case, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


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


def csv_rows(text: str, name: str, *headers: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row that is not blank as (where it starts, its cells by lower-case column name).

    The header is the first row that holds all the columns of one of `headers`, whichever delimiter parts them.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        columns: list[str] = []
        where = f"{name}, line 1"
        try:
            for cells in reader:
                names = [cell.strip().lower() for cell in cells]
                if not columns:
                    columns = names if any(set(header) <= set(names) for header in headers) else []
                elif any(names) and names != columns:
                    yield where, _by_column(columns, cells, where)
                where = f"{name}, line {reader.line_num + 1}"
        except csv.Error as error:
            if columns:
                raise ValueError(f"{where}: not valid CSV ({error}). Check the row's quotation marks.") from error
        if columns:
            return
    raise ValueError(f"{name} needs a header row with the columns {' or '.join(', '.join(h) for h in headers)}.")


def _by_column(columns: Sequence[str], cells: Sequence[str], where: str) -> dict[str, str]:
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise ValueError(f"{where}: the header names the column {repeated[0]!r} twice. Rename one.")
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise ValueError(f"{where}: {len(cells)} cells under {len(columns)} columns. Put quotation marks around text.")
    return dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
