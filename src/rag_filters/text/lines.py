"""A text's lines with their offsets, and the blocks that runs of them make."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

Span = tuple[int, int]

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Line(NamedTuple):
    """A line without the white space around it, and the column at which it starts."""

    text: str
    start: int
    end: int
    indent: int


@dataclass(frozen=True)
class Block:
    """Lines that belong together.

    Attributes:
        kind: "text" is prose, and an "item" is prose after a bullet or a number.
        lines: Their line numbers.
        name: A heading's text, without its marks.
        level: A heading's level, from 1.
        cuts: In a table or a list of records, the offset at which each row but the header starts.
    """

    kind: Literal["text", "item", "heading", "code", "table"]
    lines: range
    name: str = ""
    level: int = 0
    cuts: tuple[int, ...] = ()


def read_lines(text: str) -> list[Line]:
    """Every line, blank ones too."""
    spans = ((match.start(), *trim(text, *match.span())) for match in _LINE.finditer(text))
    lines = [
        Line(text[start:end], start, end, len(text[line_start:start].lstrip("\ufeff\f").expandtabs()))
        for line_start, start, end in spans
    ]
    # Splitters strip a chunk, so a sentence that runs on from its first line has lost that line's indentation.
    if (
        len(lines) > 1
        and not lines[0].indent
        and lines[0].text[:1].isalpha()
        and not lines[0].text.endswith((":", "{"))
    ):
        words = lines[0].text.count(" ") + 1
        if words > 6 or (words > 1 and lines[1].text[:1].islower()) or lines[0].text.endswith("."):
            lines[0] = lines[0]._replace(indent=lines[1].indent if lines[1].text else 0)
    return lines


def trim(text: str, start: int, end: int) -> Span:
    """A span without the white space or byte order mark at its ends."""
    part = text[start:end]
    body = part.lstrip().lstrip("\ufeff").lstrip()
    start += len(part) - len(body)
    return start, start + len(body.rstrip())
