"""Tables in any plain-text form, and lists of JSON records. Each comes with the offsets where its rows start."""

import csv
import html
import re
from collections.abc import Callable, Sequence

from rag_filters.text.lines import Block, Line

_MIN_LINES = 3
_RULE = re.compile(r"(?=.*[-=─═]{3}|.*[|:]-)[-=+|: \t\u2500-\u257f]+")
_COLUMN_GAP = re.compile(r"(?<=\S) {2,}+(?=\S)")
_HTML_TABLE = re.compile(r"</?(?:table|thead|tbody|tr|td|th)\b", re.IGNORECASE)
_HTML_ROW = re.compile(r"<tr\b", re.IGNORECASE)
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")
_BAR = re.compile("[|│║]")
_JSON_KEY = re.compile(r'"[^"\n]{1,200}" ?:')
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{}:,]')
# The csv module refuses longer cells.
_MAX_LINE_CHARS = 100_000
# Each row is read with its columns' names, so a very long header would be repeated many times over.
_MAX_HEADER_CHARS = 1000


def table_at(text: str, lines: Sequence[Line], first: int) -> Block | None:
    """The HTML, drawn, delimited or aligned table that starts at a line, if one does."""
    if _HTML_TABLE.match(lines[first].text):
        return _html_table(text, lines, first)
    for row_test in (_drawn, _delimited, _aligned):
        fits = row_test(lines, first)
        extent = range(first, next((i for i in range(first, len(lines)) if not _is_row(lines[i], fits)), len(lines)))
        rows = [i for i in extent if not _RULE.fullmatch(lines[i].text)]
        if len(rows) >= _MIN_LINES - (row_test is _drawn or len(rows) < len(extent)):
            # With a rule under every row, a row may have several lines.
            ruled = [i for i in rows if i > first and _RULE.fullmatch(lines[i - 1].text) and i != rows[0]]
            return Block("table", extent, cuts=tuple(lines[i].start for i in (ruled if len(ruled) > 1 else rows[1:])))
        if len(extent) > 2 * _MIN_LINES:
            return Block("code", extent)
    return None


def record_starts(text: str, start: int, end: int) -> tuple[int, ...]:
    """The start offset of each object in the outermost list of some JSON. Brackets need not balance.

    >>> record_starts('[{"a": [{}]}, {"a": "}{"}', 0, 25)
    (1, 14)
    """
    if not _JSON_KEY.search(text, start, min(end, start + 2000)):
        return ()
    starts, depth, record_depth, previous = [], 0, None, ""
    for token in _JSON_TOKEN.finditer(text, start, end):
        if token[0] == "{" and record_depth is None and previous in ("[", ",", "}"):
            starts.append(token.start())
            record_depth = depth
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        record_depth = None if record_depth is not None and depth <= record_depth else record_depth
        previous = token[0]
    return tuple(starts) if len(starts) > 1 else ()


def row_cells(row: str) -> list[str]:
    """The cells of a table's row or header, in any of the forms that are read here.

    >>> row_cells("| a | b |"), row_cells('a,"b, c"'), row_cells("<tr><th>a</th><th>b</th></tr>"), row_cells("a   b c")
    (['a', 'b'], ['a', 'b, c'], ['a', 'b'], ['a', 'b c'])
    """
    if _HTML_TABLE.match(row):
        return [" ".join(html.unescape(_TAG.sub(" ", cell)).split()) for cell in _HTML_CELL.split(row)[1:]]
    line = next((line for line in row.splitlines() if not _RULE.fullmatch(line)), "").strip()
    if _JSON_KEY.search(line):
        return [line]
    if _BAR.search(line):
        return [cell.strip() for cell in _BAR.split(line.strip("|│║"))]
    mark = _delimiter(line)
    return [cell.strip() for cell in (_fields(line, mark) if mark else _COLUMN_GAP.split(line))]


def named_cells(header: str, row: str) -> list[tuple[str, str]]:
    """A row's cells that are not empty, each with its column's name. Empty if the row does not fit the header.

    >>> named_cells("| Plan | Fee |", "| Basic | 40 |")
    [('Plan', 'Basic'), ('Fee', '40')]
    """
    names, cells = row_cells(header[:_MAX_HEADER_CHARS]), row_cells(row)
    pairs = zip(names, cells, strict=True) if len(names) == len(cells) > 1 else ()
    return [(name, cell) for name, cell in pairs if cell]


def _delimiter(line: str) -> str:
    """The line's likeliest delimiter, or "". Prose has a space after each comma, and CSV does not."""
    counts = {"\t": 100 * line.count("\t"), **{mark: len(re.findall(f"[{mark}](?=\\S)", line)) for mark in ",;|"}}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ""


def _fields(line: str, mark: str) -> list[str]:
    return line.split(mark) if len(line) > _MAX_LINE_CHARS or mark == "\t" else next(csv.reader([line], delimiter=mark))


def _is_row(line: Line, fits: Callable[[Line], bool]) -> bool:
    return bool(line.text) and (bool(_RULE.fullmatch(line.text)) or fits(line))


def _html_table(text: str, lines: Sequence[Line], first: int) -> Block:
    last = next((i for i in range(first, len(lines)) if "</table" in lines[i].text.lower()), len(lines) - 1)
    rows = [row.start() for row in _HTML_ROW.finditer(text, lines[first].start, lines[last].end)]
    return Block("table", range(first, last + 1), cuts=tuple(rows[1:]))


def _drawn(lines: Sequence[Line], first: int) -> Callable[[Line], bool]:
    """A test for rows drawn with bars. A row needs two, or one if the table's second line is a Markdown rule."""
    ruled = any(_RULE.fullmatch(line.text) and "|" in line.text for line in lines[first + 1 : first + 2])
    return lambda line: len(_BAR.findall(line.text)) > (not ruled)


def _delimited(lines: Sequence[Line], first: int) -> Callable[[Line], bool]:
    mark = _delimiter(lines[first].text)
    if mark in ("", "\t"):  # Empty cells at the ends of a line of TSV have been trimmed off.
        return lambda line: bool(mark) and mark in line.text
    columns = len(_fields(lines[first].text, mark))
    return lambda line: mark in line.text and _delimiter(line.text) == mark and len(_fields(line.text, mark)) == columns


def _aligned(lines: Sequence[Line], first: int) -> Callable[[Line], bool]:
    """A test for rows that all share a column's start or end. Justified prose has wide gaps too, but at random."""
    shared: set[int] | None = None

    def fits(line: Line) -> bool:
        nonlocal shared
        gaps = list(_COLUMN_GAP.finditer(line.text))
        if not any(len(gap[0]) > 2 for gap in gaps) and 2 * len(gaps) < line.text.count(" ") - 2 * len(gaps):
            return False
        edges = {line.indent + gap.end() for gap in gaps} | {-line.indent - gap.start() for gap in gaps}
        edges |= {-line.indent - len(line.text)} if gaps else set()
        shared = edges if shared is None else shared & edges
        return bool(shared)

    return fits
