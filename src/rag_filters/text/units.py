"""The nested units of a text: which segments belong together, and what each needs in order to be understood."""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from rag_filters.text.blocks import ITEM
from rag_filters.text.lines import Span
from rag_filters.text.segments import Placed, Segment, read, refers_back

# Up to so many characters, a list of bullets and a term with its description usually stay whole.
_WHOLE_LIST, _WHOLE_ENTRY = 1200, 500
_LONGEST_QUESTION, _LONGEST_ANSWER, _LONGEST_LABEL, _LONGEST_STEP = 250, 1500, 60, 2500
_DEEPEST, _WIDEST_INDENT = 8, 80
# A directive, a quoted block, or a word that is set off in front, as in "Warning:" and "However,".
_REMARK = re.compile(r"\.\. [\w-]+::|!!! |> |\[[A-Z]+\]|[*_]{0,2}[A-Z][A-Za-z]{2,12}[*_]{0,2}[:,!]")
_CONNECTIVE = re.compile(r"[A-Z][a-z]{2,12},")
_OPTION = re.compile(r"[`*]{0,2}--?[^\W\d]")

Kind = Literal["section", "answer", "entry", "steps", "bullets", "turn", "table", "introduced", "remark", "reference"]


class Unit(NamedTuple):
    """Some segments, by their numbers.

    Attributes:
        kind: What they make.
        parts: All of them.
        head: Those that every part needs. A unit that must stay whole has all of its parts here.
        cue: Those that say nothing alone, such as a heading or a question.
        body: Those that the cue announces.
        usual_head: Those that every part brings as well, unless a quotation has a reason to leave them out.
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
        """Read the text, in time that grows as its length does."""
        self.text = text
        self.segments, self._blocks = read(text)
        self._ends = self._nest()
        self.units = [*self._sections(), *self._entries(), *self._lists(), *self._links(), *self._references()]
        turns = (one.parts for one in self._blocks if self.segments[one.parts.start].speaker)
        self.units += [Unit("turn", parts, range(0), usual_head=parts[:1]) for parts in turns]
        # The indentation of each segment that opens a block.
        self.indents = {one.parts.start: one.line.indent for one in self._blocks}
        self.around: list[list[Unit]] = [[] for _ in self.segments]
        for unit in self.units:
            for part in unit.parts:
                self.around[part].append(unit)

    def part(self, at: int) -> str:
        """The text of a segment."""
        return self.text[self.segments[at].start : self.segments[at].end]

    def context(self, at: int) -> list[int]:
        """The segments that govern one: its headings, the items above it, its lead-in and its table's header."""
        governing = (unit for unit in self.around[at] if unit.kind not in ("remark", "reference"))
        return sorted({part for unit in governing for part in unit.cue if part < at})

    def items(self, unit: Unit) -> list[range]:
        """The segments of each outermost item of a list."""
        margin = self.indents[unit.parts.start]
        starts = [at for at in unit.parts if self.indents.get(at, margin + 1) <= margin]
        return [range(*pair) for pair in pairwise([*starts, unit.parts.stop])]

    def _size(self, parts: range) -> int:
        return self.segments[parts[-1]].end - self.segments[parts.start].start

    def _parts(self, first: int, end: int) -> range:
        """The segments of a run of blocks."""
        return range(self._blocks[first].parts.start, self._blocks[end - 1].parts.stop)

    def _nest(self) -> list[int]:
        """For each block, the first later one that is not indented under it."""
        ends = list(range(1, len(self._blocks) + 1))
        opened: list[int] = []
        for at, one in enumerate(self._blocks):
            while opened and (
                one.line.indent
                <= self._blocks[opened[-1]].line.indent + (self._blocks[opened[-1]].block.kind != "item")
                or one.block.kind == "heading"
            ):
                opened.pop()
            for outer in opened:
                ends[outer] = at + 1
            if one.block.kind in ("text", "item") and len(opened) < _DEEPEST:
                opened.append(at)
        return ends

    def _asks(self, one: Placed) -> bool:
        ending = (one.block.name or self.part(one.parts[-1])).rstrip("*_ ")[-1:]
        return (
            ending in ("?", "\uff1f", "\u061f")
            and one.block.kind != "code"
            and self._size(one.parts) <= _LONGEST_QUESTION
        )

    def _labels(self, one: Placed) -> bool:
        """Whether a block is a title or an option's name that nothing but its shape marks out."""
        text = one.line.text
        lone = one.block.kind == "text" and len(one.block.lines) == 1 and len(text) <= _LONGEST_LABEL
        return lone and (text[-1].isalnum() or text[-1] in "*`>]") and (not text[0].islower() or " " not in text)

    def _sections(self) -> Iterator[Unit]:
        """A heading, a question or a label, with what stands under it."""
        levels = [
            one.block.level
            or (_DEEPEST + 10 if self._asks(one) else _DEEPEST + 11 if self._labels(one) and end == at + 1 else 0)
            for at, (one, end) in enumerate(zip(self._blocks, self._ends, strict=True))
        ]
        opened: list[int] = []
        for at, level in enumerate([*levels, 1]):
            while level and opened and levels[opened[-1]] >= level:
                if (first := opened.pop()) + 1 < at:
                    yield self._section(first, at)
            if level:
                opened.append(at)

    def _section(self, first: int, end: int) -> Unit:
        own, parts = self._blocks[first], self._parts(first, end)
        opening = self._parts(first + 1, self._ends[first + 1])
        if not self._asks(own):
            body = next((some for some in (parts, opening) if self._size(some) <= _WHOLE_ENTRY), opening[:1])
            return Unit("section", parts, own.parts, own.parts, body)
        # An answer's first sentence may be its "No".
        body = range(opening.start, parts.stop) if self._size(parts) <= _LONGEST_ANSWER else opening
        parts = parts if own.block.level else range(parts.start, body.stop)
        return Unit("answer", parts, range(parts.start, opening.start + 1), own.parts, body)

    def _entries(self) -> Iterator[Unit]:
        """An item, an option or a term, with what is indented under it, and each table."""
        for at, one in enumerate(self._blocks):
            parts = self._parts(at, self._ends[at])
            if one.block.kind == "table":
                yield Unit("table", parts, parts[:1], parts[:1], parts)
            elif one.block.kind == "item" or _OPTION.match(one.line.text):
                yield self._entry(at, parts, one.parts)
            if parts != one.parts:
                # A paragraph leads in with its last sentence, and a term is its only one.
                yield self._entry(at, range(one.parts[-1], parts.stop), self._parts(at + 1, self._ends[at + 1]))

    def _entry(self, at: int, parts: range, opening: range) -> Unit:
        """A short one stays whole, but a quotation may take one of the items under it."""
        if self._size(parts) > _WHOLE_ENTRY:
            announces = self.part(parts.start).endswith(":") and self._size(parts) <= _WHOLE_LIST
            return Unit("entry", parts, parts[:1], parts[:1], parts if announces else opening)
        items = (one.parts.start for one in self._blocks[at + 1 : self._ends[at]] if one.block.kind == "item")
        return Unit("entry", parts, range(parts.start, next(items, parts.stop)), parts[:1], parts, parts)

    def _lists(self) -> Iterator[Unit]:
        """Items in a row, with the sentence that leads to them. Numbered steps stay whole, with what lies between."""
        taken: set[int] = set()
        for first, one in enumerate(self._blocks):
            if one.block.kind != "item" or first in taken or self._asks(one):
                continue
            last = first
            while (following := self._next_item(last)) is not None and following not in taken:
                taken.add(last := following)
            end, ordered = self._ends[last], _number(one) is not None
            # A last step's command need not be indented.
            end += end < len(self._blocks) and self._blocks[end].block.kind == "code"
            # A chunk that begins inside a procedure opens with the rest of an earlier step.
            begun = (_number(one) or 0) > 1 and first < _DEEPEST and not self.segments[one.parts.start].headings
            parts = self._parts(0 if begun else first, end)
            if ordered:
                yield Unit("steps", parts, parts)
            else:
                yield Unit(
                    "bullets", parts, range(0), usual_head=parts if self._size(parts) <= _WHOLE_LIST else range(0)
                )
            if not begun:
                yield from self._introduction(first, parts)

    def _next_item(self, at: int) -> int | None:
        own, number = self._blocks[at], _number(self._blocks[at])
        for later in range(self._ends[at], min(self._ends[at] + 30, len(self._blocks))):
            one, adjacent = self._blocks[later], later == self._ends[at]
            if one.block.kind == "item" and not self._asks(one):
                alike = one.line.indent >= own.line.indent - 2 and (_number(one) is None) == (number is None)
                if (number and _number(one) == number + 1) or (adjacent and alike):
                    return later
            if not number or one.block.kind == "heading" or one.line.start - own.line.start > _LONGEST_STEP:
                break
        return None

    def _introduction(self, at: int, parts: range) -> Iterator[Unit]:
        """Block `at` opens `parts`, and the sentence before it leads in. "For example:" needs one more."""
        if not at:
            return
        before, kind = self._blocks[at - 1], self._blocks[at].block.kind
        if before.block.kind == "text" or (before.block.kind == "item" and kind != "item"):
            lead = before.parts[-1]
            words = len(self.part(lead).split(None, 3)) if self.part(lead).endswith(":") else 4
            brief = words <= 3 if len(before.parts) > 1 else words == 1 and kind == "code"
            cue = range(lead - (brief and lead > 0 and self.segments[lead - 1].kind == "sentence"), lead + 1)
            yield Unit("introduced", range(cue.start, parts.stop), cue, cue, parts)

    def _links(self) -> Iterator[Unit]:
        """Code, a table or a paragraph with its lead-in, and a remark with what it is about."""
        for at, (before, one) in enumerate(pairwise(self._blocks), 1):
            parts, announced = self._parts(at, self._ends[at]), self.part(before.parts[-1]).endswith(":")
            if one.block.kind == "code" or (announced and one.block.kind in ("text", "table")):
                yield from self._introduction(at, parts)
            remarks = one.block.kind == "text" and _REMARK.match(one.line.text)
            if remarks and before.block.kind != "heading" and not self.segments[before.parts.start].speaker:
                yield Unit("remark", range(before.parts.start, parts.stop), range(0), before.parts, parts)

    def _references(self) -> Iterator[Unit]:
        """A sentence with the one that its pronoun needs. In a run that says "she", the name is in front of all."""
        for at in range(1, len(self.segments)):
            if self.segments[at].kind != "sentence":
                continue
            if refers_back(self.part(at)):
                yield Unit("reference", range(at, at + 1), range(at - 1, at))
            if _CONNECTIVE.match(self.part(at)) and self.segments[at - 1].kind == "sentence":
                yield Unit("remark", range(at - 1, at + 1), range(at - 1, at), range(at - 1, at), range(at, at + 1))


class Excerpt:
    r"""Some segments of a text, with all that they need. It only grows.

    >>> excerpt = Excerpt(Outline("It rains.\n\nTo fire:\n1. Load.\n2. Heat.\n\nOtters sleep."))
    >>> excerpt.add([3])
    >>> excerpt.spans
    ((11, 37),)
    """

    def __init__(self, outline: Outline, loose: Container[Unit] = ()) -> None:
        """Start with nothing. Of the `loose` units, a part may stand without what it would usually bring."""
        self.outline, self._loose = outline, loose
        self.parts: set[int] = set()
        self.characters = 0
        self._chosen: set[int] = set()
        self._done: set[tuple[Unit, bool]] = set()

    def add(self, chosen: Iterable[int]) -> None:
        """Take segments for their own sake. They bring what they announce, and all of those bring their context."""
        pending = [(at, True) for at in chosen]
        while pending:
            at, wanted = pending.pop()
            if at in (self._chosen if wanted else self.parts):
                continue
            if at not in self.parts:
                self.characters += self.outline.segments[at].end - self.outline.segments[at].start
            self.parts.add(at)
            if wanted:
                self._chosen.add(at)
            for unit in self.outline.around[at]:
                if (unit, False) not in self._done:
                    self._done.add((unit, False))
                    head = unit.usual_head if unit.usual_head and unit not in self._loose else unit.head
                    pending += [(other, wanted and head == unit.parts) for other in head]
                if wanted and at in unit.cue and (unit, True) not in self._done:
                    self._done.add((unit, True))
                    pending += [(other, True) for other in unit.body]

    @property
    def spans(self) -> tuple[Span, ...]:
        """Where it lies in the text. Neighbours share a span."""
        segments = self.outline.segments
        if len(self.parts) == len(segments):
            return ((0, len(self.outline.text)),)
        order = sorted(self.parts)
        starts = (self._start(segments[at]) for at in order if at - 1 not in self.parts)
        return tuple(zip(starts, (segments[at].end for at in order if at + 1 not in self.parts), strict=True))

    def _start(self, segment: Segment) -> int:
        """Code and rows keep the indentation of their first line."""
        before = self.outline.text[max(segment.start - _WIDEST_INDENT, 0) : segment.start]
        bare = before.rstrip(" \t")
        return segment.start - (len(before) - len(bare)) * (segment.kind != "sentence" and bare[-1:] in "\r\n")


def _number(one: Placed) -> int | None:
    """An item's number, 0 if it is ordered in another way, or None for a bullet."""
    found = ITEM.match(one.line.text)
    if not found or not found["ordered"]:
        return None
    return int(found["number"] or found["dotted"] or found["named"] or 0)
