"""Cutting any text into its smallest parts, by exact offsets. `units` says which of them belong together."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from rag_filters.text.blocks import ITEM, SPEAKER, read_blocks
from rag_filters.text.lines import Block, Line, read_lines, trim
from rag_filters.text.sentences import sentences

Kind = Literal["sentence", "heading", "header", "row", "code"]

# Every segment carries its headings, so a very long one would be repeated without end.
_LONGEST_HEADING = 300


@dataclass(frozen=True)
class Segment:
    """A piece of a text that is never cut.

    Attributes:
        start: Its first character.
        end: One past its last. It neither starts nor ends with white space.
        kind: A "header" is what stands above a table's rows, a "row" may be a JSON record, and "code" is a whole block.
        headings: The headings above it, outermost first.
        speaker: The "Name:" that opens its line of a transcript.
    """

    start: int
    end: int
    kind: Kind
    headings: tuple[str, ...] = ()
    speaker: str = ""


class Placed(NamedTuple):
    """A block, its first line that is not blank, and the numbers of its segments."""

    block: Block
    line: Line
    parts: range


def split(text: str) -> list[Segment]:
    r"""Cover everything but white space, in order.

    >>> text = "# Kiln\nDr. Ito fires it on Tuesdays. See [the rota. It is new](a.md).\n- Bring clay"
    >>> [text[part.start : part.end] for part in split(text)]
    ['# Kiln', 'Dr. Ito fires it on Tuesdays.', 'See [the rota. It is new](a.md).', '- Bring clay']
    """
    return read(text)[0]


def read(text: str) -> tuple[list[Segment], list[Placed]]:
    """A text's segments, and the blocks that they make."""
    lines = read_lines(text)
    segments: list[Segment] = []
    placed = []
    above: dict[int, str] = {}
    for block in read_blocks(text, lines):
        line = lines[block.lines.start]
        if block.kind == "heading":
            above = {level: name for level, name in above.items() if level < block.level}
            above[block.level] = block.name[:_LONGEST_HEADING]
        speaker, headings = SPEAKER.match(line.text) if block.kind == "text" else None, tuple(above.values())
        first = len(segments)
        for kind, start, end in _cut(text, block, line, lines[block.lines[-1]].end):
            if start < end:
                segments.append(Segment(start, end, kind, headings, speaker[1] if speaker else ""))
        if len(segments) > first:
            placed.append(Placed(block, line, range(first, len(segments))))
    return segments, placed


def _cut(text: str, block: Block, line: Line, end: int) -> Iterator[tuple[Kind, int, int]]:
    if block.kind == "table":
        for number, span in enumerate(pairwise([line.start, *block.cuts, end])):
            yield "row" if number else "header", *trim(text, *span)
    elif block.kind == "heading" or block.kind == "code":
        yield block.kind, *trim(text, line.start, end)
    else:
        marker = ITEM.match(line.text)
        yield from (("sentence", *span) for span in sentences(text, line.start, end, marker.end() if marker else 0))
