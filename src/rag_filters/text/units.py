"""The nested units of a text: which segments belong together, and what each needs in order to be understood."""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from rag_filters.text.blocks import ITEM
from rag_filters.text.lines import Span
from rag_filters.text.segments import Placed, Segment, read, refers_back

# Lengths are in characters. Up to these, a list of bullets and a term with its description usually stay whole.
_MAX_LIST, _MAX_ENTRY = 1200, 500
_MAX_QUESTION, _MAX_ANSWER, _MAX_LABEL, _MAX_STEP = 250, 1500, 60, 2500
_MAX_DEPTH, _MAX_INDENT = 8, 80
# A directive, a quoted block, or a word that is set off in front, as in "Warning:" and "However,".
_REMARK = re.compile(r"\.\. [\w-]+::|!!! |> |\[[A-Z]+\]|[*_]{0,2}[A-Z][A-Za-z]{2,12}[*_]{0,2}[:,!]")
CONNECTIVE = re.compile(r"[A-Z][a-z]{2,12},")
_OPTION = re.compile(r"[`*]{0,2}--?[^\W\d]")

Kind = Literal["section", "answer", "entry", "steps", "bullets", "turn", "table", "introduced", "remark", "reference"]


class Unit(NamedTuple):
    """A group of segments, by their indices.

    Attributes:
        kind: What the segments form.
        parts: All of its segments.
        head: The segments that every part needs. A unit that must stay whole has all of its parts here.
        cue: The segments that say nothing alone, such as a heading or a question.
        body: The segments that the cue announces.
        usual_head: The segments that every part also brings, unless a quotation has a reason to leave them out.
    """

    kind: Kind
    parts: range
    head: range
    cue: range = range(0)
    body: range = range(0)
    usual_head: range = range(0)


class Outline:
    """A text with its segments and units."""

    def __init__(self, text: str) -> None:
        """Read the text, in linear time."""
        self.text = text
        self.segments, self._blocks = read(text)
        self._ends = self._nesting_ends()
        self.units = [*self._sections(), *self._entries(), *self._lists(), *self._links(), *self._references()]
        turns = (placed.parts for placed in self._blocks if self.segments[placed.parts.start].speaker)
        self.units += [Unit("turn", parts, range(0), usual_head=parts[:1]) for parts in turns]
        # The indentation of each segment that opens a block.
        self.indents = {placed.parts.start: placed.line.indent for placed in self._blocks}
        self.around: list[list[Unit]] = [[] for _ in self.segments]
        for unit in self.units:
            for part in unit.parts:
                self.around[part].append(unit)

    def part(self, at: int) -> str:
        """The text of a segment."""
        return self.text[self.segments[at].start : self.segments[at].end]

    def context(self, at: int) -> list[int]:
        """The segments that govern a segment: its headings, the items above it, its lead-in and its table's header."""
        governing = (unit for unit in self.around[at] if unit.kind not in ("remark", "reference"))
        return sorted({part for unit in governing for part in unit.cue if part < at})

    def items(self, unit: Unit) -> list[range]:
        """The segments of each outermost item of a list."""
        margin = self.indents[unit.parts.start]
        starts = [index for index in unit.parts if self.indents.get(index, margin + 1) <= margin]
        return [range(*pair) for pair in pairwise([*starts, unit.parts.stop])]

    def _size(self, parts: range) -> int:
        return self.segments[parts[-1]].end - self.segments[parts.start].start

    def _parts(self, first: int, end: int) -> range:
        """The segments of a run of blocks."""
        return range(self._blocks[first].parts.start, self._blocks[end - 1].parts.stop)

    def _nesting_ends(self) -> list[int]:
        """For each block, the first later one that is not indented under it."""
        ends = list(range(1, len(self._blocks) + 1))
        opened: list[int] = []
        for index, placed in enumerate(self._blocks):
            while opened and (
                placed.line.indent
                <= self._blocks[opened[-1]].line.indent + (self._blocks[opened[-1]].block.kind != "item")
                or placed.block.kind == "heading"
            ):
                opened.pop()
            for outer in opened:
                ends[outer] = index + 1
            if placed.block.kind in ("text", "item") and len(opened) < _MAX_DEPTH:
                opened.append(index)
        return ends

    def _is_question(self, placed: Placed) -> bool:
        ending = (placed.block.name or self.part(placed.parts[-1])).rstrip("*_ ")[-1:]
        return (
            ending in ("?", "\uff1f", "\u061f")
            and placed.block.kind != "code"
            and self._size(placed.parts) <= _MAX_QUESTION
        )

    def _is_label(self, placed: Placed) -> bool:
        """Whether a block is a title or an option's name, judged by its shape since it has no markup."""
        text = placed.line.text
        lone = placed.block.kind == "text" and len(placed.block.lines) == 1 and len(text) <= _MAX_LABEL
        return lone and (text[-1].isalnum() or text[-1] in "*`>]") and (not text[0].islower() or " " not in text)

    def _sections(self) -> Iterator[Unit]:
        """A heading, a question or a label, with the blocks under it."""
        levels = [
            p.block.level
            or (
                _MAX_DEPTH + 10
                if self._is_question(p)
                else _MAX_DEPTH + 11
                if self._is_label(p) and end == i + 1
                else 0
            )
            for i, (p, end) in enumerate(zip(self._blocks, self._ends, strict=True))
        ]
        opened: list[int] = []
        for i, level in enumerate([*levels, 1]):
            while level and opened and levels[opened[-1]] >= level:
                if (first := opened.pop()) + 1 < i:
                    yield self._section(first, i)
            if level:
                opened.append(i)

    def _section(self, first: int, end: int) -> Unit:
        title, parts = self._blocks[first], self._parts(first, end)
        opening = self._parts(first + 1, self._ends[first + 1])
        if not self._is_question(title):
            body = next((span for span in (parts, opening) if self._size(span) <= _MAX_ENTRY), opening[:1])
            return Unit("section", parts, title.parts, title.parts, body)
        # The head includes the answer's first sentence, which may be its "No".
        body = range(opening.start, parts.stop) if self._size(parts) <= _MAX_ANSWER else opening
        parts = parts if title.block.level else range(parts.start, body.stop)
        return Unit("answer", parts, range(parts.start, opening.start + 1), title.parts, body)

    def _entries(self) -> Iterator[Unit]:
        """An item, an option or a term, with what is indented under it, and each table."""
        for i, placed in enumerate(self._blocks):
            parts = self._parts(i, self._ends[i])
            if placed.block.kind == "table":
                yield Unit("table", parts, parts[:1], parts[:1], parts)
            elif placed.block.kind == "item" or _OPTION.match(placed.line.text):
                yield self._entry(i, parts, placed.parts)
            if parts != placed.parts:
                # The lead-in is a paragraph's last sentence, or the whole of a term.
                yield self._entry(i, range(placed.parts[-1], parts.stop), self._parts(i + 1, self._ends[i + 1]))

    def _entry(self, index: int, parts: range, opening: range) -> Unit:
        """The unit for an entry. A short entry stays whole, but a quotation may take one of the items under it."""
        if self._size(parts) > _MAX_ENTRY:
            announces = self.part(parts.start).endswith(":") and self._size(parts) <= _MAX_LIST
            return Unit("entry", parts, parts[:1], parts[:1], parts if announces else opening)
        items = (p.parts.start for p in self._blocks[index + 1 : self._ends[index]] if p.block.kind == "item")
        return Unit("entry", parts, range(parts.start, next(items, parts.stop)), parts[:1], parts, parts)

    def _lists(self) -> Iterator[Unit]:
        """Consecutive items, with their lead-in sentence. Numbered steps stay whole, with any text between them."""
        taken: set[int] = set()
        for first, placed in enumerate(self._blocks):
            if placed.block.kind != "item" or first in taken or self._is_question(placed):
                continue
            last = first
            while (following := self._next_item(last)) is not None and following not in taken:
                taken.add(last := following)
            end, ordered = self._ends[last], _number(placed) is not None
            # A last step's command need not be indented.
            end += end < len(self._blocks) and self._blocks[end].block.kind == "code"
            # A chunk that begins inside a procedure opens with the rest of an earlier step.
            midway = (
                (_number(placed) or 0) > 1 and first < _MAX_DEPTH and not self.segments[placed.parts.start].headings
            )
            parts = self._parts(0 if midway else first, end)
            if ordered:
                yield Unit("steps", parts, parts)
            else:
                yield Unit("bullets", parts, range(0), usual_head=parts if self._size(parts) <= _MAX_LIST else range(0))
            if not midway:
                yield from self._introduction(first, parts)

    def _next_item(self, index: int) -> int | None:
        item, number = self._blocks[index], _number(self._blocks[index])
        for later in range(self._ends[index], min(self._ends[index] + 30, len(self._blocks))):
            other, adjacent = self._blocks[later], later == self._ends[index]
            if other.block.kind == "item" and not self._is_question(other):
                alike = other.line.indent >= item.line.indent - 2 and (_number(other) is None) == (number is None)
                if (number and _number(other) == number + 1) or (adjacent and alike):
                    return later
            if not number or other.block.kind == "heading" or other.line.start - item.line.start > _MAX_STEP:
                break
        return None

    def _introduction(self, index: int, parts: range) -> Iterator[Unit]:
        """Join `parts` to the sentence before their first block, `index`. "For example:" needs one more sentence."""
        if not index:
            return
        before, kind = self._blocks[index - 1], self._blocks[index].block.kind
        if before.block.kind == "text" or (before.block.kind == "item" and kind != "item"):
            lead = before.parts[-1]
            words = len(self.part(lead).split(None, 3)) if self.part(lead).endswith(":") else 4
            brief = words <= 3 if len(before.parts) > 1 else words == 1 and kind == "code"
            cue = range(lead - (brief and lead > 0 and self.segments[lead - 1].kind == "sentence"), lead + 1)
            yield Unit("introduced", range(cue.start, parts.stop), cue, cue, parts)

    def _links(self) -> Iterator[Unit]:
        """Code, a table or a paragraph with its lead-in, and a remark with what it is about."""
        for index, (before, placed) in enumerate(pairwise(self._blocks), 1):
            parts, announced = self._parts(index, self._ends[index]), self.part(before.parts[-1]).endswith(":")
            if placed.block.kind == "code" or (announced and placed.block.kind in ("text", "table")):
                yield from self._introduction(index, parts)
            is_remark = placed.block.kind == "text" and _REMARK.match(placed.line.text)
            if is_remark and before.block.kind != "heading" and not self.segments[before.parts.start].speaker:
                yield Unit("remark", range(before.parts.start, parts.stop), range(0), before.parts, parts)

    def _references(self) -> Iterator[Unit]:
        """Link a sentence to the previous one if its pronoun needs it. A run of "she" chains back to the name."""
        for i in range(1, len(self.segments)):
            if self.segments[i].kind != "sentence":
                continue
            if refers_back(self.part(i)):
                yield Unit("reference", range(i, i + 1), range(i - 1, i))
            if CONNECTIVE.match(self.part(i)) and self.segments[i - 1].kind == "sentence":
                yield Unit("remark", range(i - 1, i + 1), range(i - 1, i), range(i - 1, i), range(i, i + 1))


class Excerpt:
    r"""Some segments of a text, with all that they need. It only grows.

    >>> excerpt = Excerpt(Outline("It rains.\n\nTo fire:\n1. Load.\n2. Heat.\n\nOtters sleep."))
    >>> excerpt.add([3])
    >>> excerpt.spans
    ((11, 37),)
    """

    def __init__(self, outline: Outline, loose: Container[Unit] = ()) -> None:
        """Start empty. A part of a `loose` unit does not bring that unit's `usual_head`."""
        self.outline, self._loose = outline, loose
        self.parts: set[int] = set()
        self.characters = 0
        self._selected: set[int] = set()
        self._expanded: set[tuple[Unit, bool]] = set()

    def add(self, chosen: Iterable[int]) -> None:
        """Select segments. Each brings what it announces, and every added segment brings its context."""
        pending = [(index, True) for index in chosen]
        while pending:
            index, selected = pending.pop()
            if index in (self._selected if selected else self.parts):
                continue
            if index not in self.parts:
                self.characters += self.outline.segments[index].end - self.outline.segments[index].start
            self.parts.add(index)
            if selected:
                self._selected.add(index)
            for unit in self.outline.around[index]:
                if (unit, False) not in self._expanded:
                    self._expanded.add((unit, False))
                    head = unit.usual_head if unit.usual_head and unit not in self._loose else unit.head
                    pending += [(other, selected and head == unit.parts) for other in head]
                if selected and index in unit.cue and (unit, True) not in self._expanded:
                    self._expanded.add((unit, True))
                    pending += [(other, True) for other in unit.body]

    @property
    def spans(self) -> tuple[Span, ...]:
        """Where the excerpt lies in the text. Adjacent segments share a span."""
        segments = self.outline.segments
        if len(self.parts) == len(segments):
            return ((0, len(self.outline.text)),)
        order = sorted(self.parts)
        starts = (self._start(segments[index]) for index in order if index - 1 not in self.parts)
        return tuple(zip(starts, (segments[index].end for index in order if index + 1 not in self.parts), strict=True))

    def _start(self, segment: Segment) -> int:
        """Where a segment's span starts. Code and rows keep the indentation of their first line."""
        before = self.outline.text[max(segment.start - _MAX_INDENT, 0) : segment.start]
        bare = before.rstrip(" \t")
        return segment.start - (len(before) - len(bare)) * (segment.kind != "sentence" and bare[-1:] in "\r\n")


def _number(placed: Placed) -> int | None:
    """An item's number, 0 if it is ordered in another way, or None for a bullet."""
    match = ITEM.match(placed.line.text)
    if not match or not match["ordered"]:
        return None
    return int(match["number"] or match["dotted"] or match["named"] or 0)
