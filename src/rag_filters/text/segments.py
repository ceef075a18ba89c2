"""Cutting plain text, Markdown and transcripts into sentences and their like, by exact offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

LONGEST_SENTENCE = 600

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FENCE = re.compile(r"(`{3,})[^`]*|(~{3,}).*")
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[|: \t-]+")
_ITEM = re.compile(r"(?:[-*+•]|\d{1,3}[.)])[ \t]+")
_SPEAKER = re.compile(r"((?:[A-Z][\w.'-]{0,20} ){0,4}[A-Z][\w'-]{0,20})(?: \([^()]{1,80}\))?: ")
_RUNS_ON = re.compile(r"(?:[,-]|\b(?:the|an?|of|to|in|on|at|by|for|with|from|and|or|is|are|was|every))$")
_WRAPPED_WIDTH = 50
# A link or inline code is matched first, so that nothing inside it ends a sentence.
_WHOLE = r"\[[^\[\]]{0,500}\]\((?:[^()]|\([^()]{0,100}\)){0,2000}\)|`[^`\n]{1,500}`"
_END = re.compile(rf"{_WHOLE}|(?P<end>[.!?…](?P<closers>[\"'”\u2019)\]*_]{{0,4}})(?=\s+(?P<next>\S{{1,12}}))|。)")
_SPACE = re.compile(rf"{_WHOLE}|(?P<space>\s+)")
_TITLE = re.compile(
    r"(?i:\b(?:mrs?|ms|dr|prof|st|mt|hon|rev|gen|capt|lt|col|sgt|vs|cf|figs?|eqs?|approx|ca|pp?|vol|e\.g|i\.e))$"
)
_SHORTENED = re.compile(r"(?:\b[A-Z]|\.[a-z]|\b(?:No|Inc|Ltd|Co|Corp|Jr|Sr|etc|al|Jan|Feb|Aug|Sept?|Oct|Nov|Dec))$")
_OPENER = re.compile(r"(?:The|This|That|These|There|It|He|She|They|We|You|In|On|If|But|However|An?|I)(?![\w.])")
_REFERS_BACK = re.compile(
    r"\W*(?:(?:[\w-]+ ){0,4}[\w-]+, |(?:and|but|so|then|now|later|if|when) )?"
    r"(?:it|its|he|his|she|her|they|their|this|these|that|those|both|such|the (?:former|latter))\b"
    r"(?! (?:paper|study|work|article|page|guide|document|section)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Segment:
    """A piece of a text that is kept or left as a whole.

    Attributes:
        start: Its first character.
        end: One past its last. It neither starts nor ends with white space.
        kind: A "header" is a table's first row with the rule below it, and "code" a whole fenced block.
        headings: The Markdown headings above it, outermost first.
        speaker: The "Name:" that opens its line of a transcript.
    """

    start: int
    end: int
    kind: Literal["sentence", "heading", "header", "row", "code"]
    headings: tuple[str, ...] = ()
    speaker: str = ""


def split(text: str) -> list[Segment]:
    r"""Cover everything but white space, in order.

    >>> text = "# Kiln\nDr. Ito fires it on Tuesdays. See [the rota. It is new](a.md).\n- Bring clay"
    >>> [text[part.start : part.end] for part in split(text)]
    ['# Kiln', 'Dr. Ito fires it on Tuesdays.', 'See [the rota. It is new](a.md).', '- Bring clay']
    """
    spans = [_trim(text, *line.span()) for line in _LINE.finditer(text)]
    lines = [text[start:end] for start, end in spans] + [""]
    segments: list[Segment] = []
    above: dict[int, str] = {}
    first = 0
    while first < len(spans):
        kind, last = _block(lines, first, in_table=bool(segments) and segments[-1].kind in ("header", "row"))
        start, end = spans[first][0], spans[last][1]
        if kind == "heading":
            marked = _HEADING.fullmatch(lines[first])
            level = len(marked[1]) if marked else 1 + lines[last].startswith("-")
            above = {depth: name for depth, name in above.items() if depth < level}
            above[level] = (marked[2].rstrip("# ") or marked[2]) if marked else lines[first]
        headings = tuple(above.values())
        if kind == "sentence":
            speaker = _SPEAKER.match(lines[first])
            segments += [
                Segment(*s, kind, headings, speaker[1] if speaker else "") for s in _sentences(text, start, end)
            ]
        elif kind:
            segments.append(Segment(*_trim(text, start, end), kind, headings))
        first = last + 1
    return segments


def refers_back(sentence: str) -> bool:
    """Whether a sentence opens with a pronoun, and so needs the one before it.

    >>> [refers_back(text) for text in ("In May, it is fired daily.", "Italy fires it daily.")]
    [True, False]
    """
    return bool(_REFERS_BACK.match(sentence))


def pieces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut a span that is too long for a sentence at white space, or anywhere if it has none."""
    if end - start > LONGEST_SENTENCE:
        for gap in _SPACE.finditer(text, start, end):
            if gap["space"] and gap.start() - start >= LONGEST_SENTENCE // 2 and end - gap.end() > 50:
                yield from _chopped(start, gap.start())
                start = gap.end()
    yield from _chopped(start, end)


def _chopped(start: int, end: int) -> Iterator[tuple[int, int]]:
    size = 5 * LONGEST_SENTENCE
    return ((at, min(at + size, end)) for at in range(start, end, size))


def _block(
    lines: list[str], first: int, in_table: bool
) -> tuple[Literal["sentence", "heading", "header", "row", "code"] | None, int]:
    """The kind of the block that starts at a line, and its last line. `lines` ends with a blank one."""
    line, last = lines[first], first
    if not line:
        return None, first
    if fence := _FENCE.fullmatch(line):
        mark = fence[1] or fence[2]
        closing = (i for i in range(first + 1, len(lines)) if lines[i].startswith(mark) and not lines[i].strip(mark))
        return "code", next(closing, len(lines) - 2)
    if _HEADING.fullmatch(line):
        return "heading", first
    if "|" in line and _TABLE_RULE.fullmatch(lines[first + 1]):
        return "header", first + 1
    if "|" in line and (in_table or line.startswith("|")):
        return ("row" if in_table else "header"), first
    if _UNDERLINE.fullmatch(lines[first + 1]) and len(line) < 2 * _WRAPPED_WIDTH and not line.endswith("."):
        return "heading", first + 1
    while _continues(lines, last):
        last += 1
    return "sentence", last


def _continues(lines: list[str], number: int) -> bool:
    """Whether a line break is only wrapping."""
    line, following = lines[number : number + 2]
    if not following or following[0] == "|" or _TABLE_RULE.fullmatch(lines[number + 2]):
        return False
    if any(pattern.match(following) for pattern in (_FENCE, _HEADING, _ITEM, _SPEAKER, _UNDERLINE)):
        return False
    in_link = line.rfind("[") > line.rfind("]")
    return len(line) >= _WRAPPED_WIDTH or not following[0].isupper() or in_link or bool(_RUNS_ON.search(line))


def _sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    marker = _ITEM.match(text, start, end)
    for mark in _END.finditer(text, marker.end() if marker else start, end):
        if mark["end"] and _ends_sentence(text[max(start, mark.start() - 12) : mark.start()], mark):
            yield from pieces(text, *_trim(text, start, mark.end()))
            start = mark.end()
    yield from pieces(text, *_trim(text, start, end))


def _ends_sentence(before: str, mark: re.Match[str]) -> bool:
    following = mark["next"] or ""
    if mark["end"] != ".":
        return not following[:1].islower() or (mark["end"] in "?!" and before.endswith(" "))
    if _TITLE.search(before) or (before.endswith(".") and following[0].islower()):
        return False
    return not _SHORTENED.search(before) or bool(_OPENER.match(following))


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    part = text[start:end]
    body = part.lstrip().lstrip("\ufeff").lstrip()
    start += len(part) - len(body)
    return start, start + len(body.rstrip())
