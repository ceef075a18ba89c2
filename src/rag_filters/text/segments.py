"""Cutting any text into its smallest parts, by exact offsets. `units` says which of them belong together."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import regex
import sentencex

from rag_filters.text.blocks import ITEM, SPEAKER, read_blocks
from rag_filters.text.cleaning import blank_invisible
from rag_filters.text.lines import Block, Line, Span, read_lines, trim
from rag_filters.text.words import JOINED

LONGEST_SENTENCE = 600

# sentencex takes quadratic time in a text's quotation marks, so it gets this many characters at a time.
_WINDOW_CHARS = 4000
# A link or inline code. Nothing inside it ends a sentence.
_UNBREAKABLE = re.compile(r"\[[^\[\]]{0,500}+\]\((?:[^()]|\([^()]{0,100}\)){0,500}+\)|`[^`]{1,300}`")
_SPACE = re.compile(rf"{_UNBREAKABLE.pattern}|(?P<space>\s+)")
# These end a sentence whatever follows, unless they stand inside a quotation.
_FULL_WIDTH_STOP = re.compile(r"[。\uff01\uff1f]++(?![」』”\u2019\uff09)\]\"'])\s*+")
# In Thai and similar scripts a space ends a phrase as well as a sentence, so a cut needs this much text on each side.
_PHRASE_GAP, _MIN_PHRASE_CHARS = regex.compile(rf"(?<={JOINED}) +(?={JOINED}{{8}})"), (80, 30)
_GLUED_START = re.compile(r"[A-Z][a-z]*,? \w")
_REFERS_BACK = re.compile(
    r"\W*+(?:(?:[\w-]++ ){0,4}[\w-]++, |(?:and|but|so|then|now|later|if|when) )?"
    r"(?:it|its|he|his|she|her|they|their|this|these|that|those|both|such|the (?:former|latter))\b"
    r"(?! (?:paper|study|work|article|page|guide|document|section)\b)",
    re.IGNORECASE,
)

Kind = Literal["sentence", "heading", "header", "row", "code"]

# Every segment carries its headings, so a very long one would be repeated many times over.
_MAX_HEADING_CHARS = 300


def sentences(text: str, start: int, end: int, skip: int = 0) -> Iterator[Span]:
    """The sentences of a paragraph. None ends within its first `skip` characters, which hold an item's number.

    >>> text = "Dr. Ito lifts max. 30 kg.[2] See [the rota. It is new](a.md)."
    >>> [text[slice(*span)] for span in sentences(text, 0, len(text))]
    ['Dr. Ito lifts max. 30 kg.[2]', 'See [the rota. It is new](a.md).']
    """
    for cut in _sentence_cuts(text, start + skip, end):
        yield from pieces(text, *trim(text, start, cut))
        start = cut
    yield from pieces(text, *trim(text, start, end))


def pieces(text: str, start: int, end: int) -> Iterator[Span]:
    """Cut a span that is too long for a sentence at white space, or anywhere if it has none."""
    if end - start > LONGEST_SENTENCE:
        for gap in _SPACE.finditer(text, start, end):
            if gap["space"] and gap.start() - start >= LONGEST_SENTENCE // 2 and end - gap.end() > 50:
                yield from _fixed_size_spans(text, start, gap.start())
                start = gap.end()
    yield from _fixed_size_spans(text, start, end)


def refers_back(sentence: str) -> bool:
    """Whether a sentence opens with a pronoun, and so needs the one before it.

    >>> [refers_back(text) for text in ("In May, it is fired daily.", "Italy fires it daily.")]
    [True, False]
    """
    return bool(_REFERS_BACK.match(sentence))


def _fixed_size_spans(text: str, start: int, end: int) -> Iterator[Span]:
    size = 5 * LONGEST_SENTENCE
    spans = (trim(text, offset, min(offset + size, end)) for offset in range(start, end, size))
    return (span for span in spans if span[0] < span[1])


def _sentence_cuts(text: str, start: int, end: int) -> Iterator[int]:
    while start < end:
        stop = min(start + _WINDOW_CHARS, end)
        window = re.sub(r"\s", " ", blank_invisible(text[start:stop]))
        edges = [edge for match in _UNBREAKABLE.finditer(window) for edge in (match.start() + 1, match.end())]
        last = 0
        proposed = {boundary["end_index"] for boundary in sentencex.get_sentence_boundaries("en", window)[:-1]}
        stops, phrases = ({match.end() for match in gap.finditer(window)} for gap in (_FULL_WIDTH_STOP, _PHRASE_GAP))
        for cut in sorted(proposed | stops | phrases):
            before, after = window[last:cut], window[cut : cut + 40]
            if bisect_right(edges, cut) % 2 == 0 and (
                (cut in stops and after)
                or (cut in phrases and len(before) >= _MIN_PHRASE_CHARS[0] and len(after) >= _MIN_PHRASE_CHARS[1])
                or (cut in proposed and _is_sentence_end(before, after, text[start + cut - 1]))
            ):
                yield start + (last := cut)
        if stop == end:
            return
        start = start + last if last > _WINDOW_CHARS // 2 else stop


def _is_sentence_end(before: str, after: str, gap: str) -> bool:
    """Whether a cut ends a sentence. Full stops also abbreviate ("max. 30 kg") and join names ("System.Console")."""
    sentence, following = before.strip(), after.lstrip()
    if not any(map(str.isalnum, sentence)) or not following:
        return False
    if not sentence.endswith(".") or sentence.endswith(" ."):
        return not following[0].islower() or sentence[-2:-1] == " " or sentence[0].islower()
    if before.endswith(".") and after == following:
        return (
            bool(_GLUED_START.match(following))
            and sentence.count(" ") > 2
            and not sentence.rpartition(" ")[2][0].isupper()
        )
    if following[0].isdigit():
        return gap in "\r\n"
    return not following[0].islower() or sentence[0].islower()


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
    """A block, its first line that is not blank, and the indices of its segments."""

    block: Block
    line: Line
    parts: range


def split(text: str) -> list[Segment]:
    r"""Split a text into segments, in order. They cover everything but white space.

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
            above[block.level] = block.name[:_MAX_HEADING_CHARS]
        speaker, headings = SPEAKER.match(line.text) if block.kind == "text" else None, tuple(above.values())
        first = len(segments)
        for kind, start, end in _split_block(text, block, line, lines[block.lines[-1]].end):
            if start < end:
                segments.append(Segment(start, end, kind, headings, speaker[1] if speaker else ""))
        if len(segments) > first:
            placed.append(Placed(block, line, range(first, len(segments))))
    return segments, placed


def _split_block(text: str, block: Block, line: Line, end: int) -> Iterator[tuple[Kind, int, int]]:
    if block.kind == "table":
        for number, span in enumerate(pairwise([line.start, *block.cuts, end])):
            yield "row" if number else "header", *trim(text, *span)
    elif block.kind == "heading" or block.kind == "code":
        yield block.kind, *trim(text, line.start, end)
    else:
        marker = ITEM.match(line.text)
        yield from (("sentence", *span) for span in sentences(text, line.start, end, marker.end() if marker else 0))
