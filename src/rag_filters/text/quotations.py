"""Setting out parts of a text for a reader: word for word, but unwrapped and without the marks of its format."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import add
from typing import NamedTuple

from rag_filters.text.blocks import ITEM, LISTING
from rag_filters.text.cleaning import drop_invisible, without_markup
from rag_filters.text.lines import Span
from rag_filters.text.units import Outline
from rag_filters.text.words import unwrapped

_BULLET = re.compile(r"[-+*•] ")
# A typesetter's hyphen is removed with its line break. A typed "-" stays, since it may belong to the word.
_WRAP = re.compile(r"(?:(?<=\w)[\u2010\u00ad]|(?<=\w-))[ \t]*+\r?\n\s*+(?=\w)")
# reStructuredText's role or link with its target, or else code. One pattern, so that backticks pair up from the left.
_CODE_OR_REFERENCE = re.compile(
    r"(?::[a-z:]{1,20}:(?=`[^`])|(?=`[^`]{1,200}`__?(?!\w)))`(?P<reference>[^`<]{1,200}?)\s?(?:<[^`]{1,300}>)?`_{0,2}"
    r"|(?P<ticks>`++)(?:[^`]|(?!(?P=ticks)(?!`))`++){0,2000}+(?P=ticks)|`+"
)
_BLOCK_COLONS = re.compile(r"(?<=[.:]) ::$|(?<=:):+$")
# A heading's anchor, or the closing marks that splitters leave on its name.
_ANCHOR = re.compile(r"(?:\s#+)?(?:\s\{:? ?#[\w-]+ ?\})?\s*$")
# Links and emphasis, whose words are kept. A single word in stars may be a glob, and one in underscores a name.
_MARKED_UP = re.compile(
    r"\bhttps?://[^\s\[?\0]{1,300}+\[(?P<asciidoc_link>[^\W\d][^\]\0]{2,200}+)\]"
    r"|<<[\w-]{1,100}+(?:#[\w-]{0,100}+)?,(?P<cross_reference>[^<>]{1,200}+)>>"
    r"|(?<!\S)\[(?P<reference_link>(?:[^\W\d]|\0)[^\[\]]{0,200}+)\]\[(?:[A-Za-z][\w -]{2,100}+)?\]"
    r"|(?<!\S)(?P<mark>\*|__?)(?P<emphasis>[^\W\d_]{1,40}+ [^*_]{1,500}+)(?<! )(?P=mark)(?![^\s.,:;)])"
)
# What is left of bold text that spans several sentences. "**kwargs" and "2**10" stay.
_STRAY_BOLD = re.compile(r"(?<!\S)\*\*(?=[A-Z][a-z ])|(?<=[\w)][.!?:,])\*\*(?!\S)")
_DIRECTIVE = re.compile(r"\.\. (?:_.*|[\w-]+::(?: +\S+)?(?:\s++:[a-z-]{1,30}:(?: .*+)?)*+)")
_OPTION = re.compile(r":[a-z-]{1,30}:(?:\s|$)")
_MARK_ALONE = re.compile(r"\.\.|::|\[source\b[^\]]*\]|\{%[^%]*%\}|\{:[^{}]*\}|([-*_])\1+")


class Quotation(NamedTuple):
    """A run of segments as it is shown.

    Attributes:
        text: The run, below its headings if those differ from the last run's.
        spans: Where the run lies in the text, followed by the spans of its headings that are in the text.
        gap: The line breaks that go in front of it.
    """

    text: str
    spans: list[Span]
    gap: str


def quotations(
    outline: Outline, parts: Collection[int], name: str = "", section: Sequence[str] = ()
) -> Iterator[Quotation]:
    r"""One quotation for each run of adjacent segments. The document's `name` and `section` go before its headings.

    >>> [one.text for one in quotations(Outline("## Not covered\n\n- Fire\n- Flood"), [0, 2], "Policy")]
    ['Policy > Not covered\n- Flood']
    """
    segments = outline.segments
    content = [i for i in sorted(parts) if not is_mark(outline, i)]
    shown = [i for i in content if segments[i].kind != "heading"] or content[-1:]
    margin = min((outline.indents[i] for i in shown if _is_item(outline, i)), default=0)
    previous, last_headings = None, None
    for _, pairs in groupby(enumerate(shown), lambda pair: pair[1] - pair[0]):
        first, *rest = (i for _, i in pairs)
        text = _prefix(outline, first, margin) + _display_text(outline, first)
        text += "".join(_gap(outline, i, margin) + _display_text(outline, i) for i in rest)
        spans = [(segments[first].start, segments[first + len(rest)].end)]
        same_list = previous is not None and _is_item(outline, first) and _is_item(outline, previous, within=True)
        gap = "\n" if same_list or (previous is not None and segments[first].kind == "row") else "\n\n"
        headings = [i for i in outline.context(first) if segments[i].kind == "heading"]
        if headings != last_headings:
            line = label([name * (last_headings is None), *section, *(segments[i].headings[-1] for i in headings)])
            text, gap = f"{line}\n{text}" if line else text, "\n\n"
            spans += [(segments[i].start, segments[i].end) for i in headings]
        previous, last_headings = first + len(rest), headings
        yield Quotation(text, spans, gap)


def label(names: Iterable[str]) -> str:
    """A document's name and its headings on one line. Of names that differ only in case or punctuation, the last stays.

    >>> label(["leave policy", "Leave Policy", "", "**Sick leave**"])
    'Leave Policy > Sick leave'
    """
    shown = filter(None, (as_prose(_ANCHOR.sub("", name)) for name in names))
    return " > ".join({"".join(filter(str.isalnum, name.casefold())): name for name in shown}.values())


def _is_item(outline: Outline, i: int, within: bool = False) -> bool:
    """Whether a segment opens an item of a list or, with `within`, is any part of one."""
    if within:
        return any(unit.kind in ("steps", "bullets") for unit in outline.around[i])
    return i in outline.indents and outline.segments[i].kind == "sentence" and bool(ITEM.match(outline.part(i)))


def _prefix(outline: Outline, index: int, margin: int) -> str:
    """What goes in front of a run: its indentation, or its speaker if it starts in the middle of a turn."""
    if (speaker := outline.segments[index].speaker) and index not in outline.indents:
        return f"{speaker}: "
    return _indent(outline, index, margin) if _is_item(outline, index) or "\n" in outline.part(index) else ""


def is_mark(outline: Outline, at: int) -> bool:
    """Whether a segment is only markup, such as a directive or a horizontal rule."""
    text = outline.part(at)
    if _OPTION.match(text):
        return at > 0 and bool(_DIRECTIVE.fullmatch(outline.part(at - 1)))
    return bool(_DIRECTIVE.fullmatch(text) or _MARK_ALONE.fullmatch(text))


def _display_text(outline: Outline, index: int) -> str:
    """A segment as it is shown: headings and sentences lose their markup, while rows and code stay as they are."""
    segment, text = outline.segments[index], outline.part(index)
    if segment.kind == "heading":
        return label(segment.headings[-1:])
    if segment.kind != "sentence":
        return _without_delimiters(drop_invisible(text).replace("\r\n", "\n"))
    return as_prose(text)


def as_prose(text: str) -> str:
    """A sentence on one line and without its markup. Code within it stays as it is, backticks included.

    >>> as_prose("Call `__enter__` and **then** `a  b`.")
    'Call `__enter__` and then `a  b`.'
    """
    code = []

    def hide(match: re.Match[str]) -> str:
        """Replace code with a null character, which no visible text has, while the markup is removed."""
        if match["reference"] is not None:
            return match["reference"]
        code.append(re.sub(r"[ \t]*\r?\n\s*", " ", match[0]))
        return "\0"

    line = _CODE_OR_REFERENCE.sub(hide, drop_invisible(_WRAP.sub("", unwrapped(text))))
    line = _BLOCK_COLONS.sub("", " ".join(line.split()))
    bullet = line[:2] if _BULLET.match(line) else ""
    prose = bullet + without_markup(
        _MARKED_UP.sub(lambda match: match[match.lastgroup or 0], line.removeprefix(bullet))
    )
    prose = _STRAY_BOLD.sub("", prose)
    pieces = (prose if prose.count("\0") == len(code) else line).split("\0")
    return "".join(map(add, pieces, [*code, ""]))


def _without_delimiters(code: str) -> str:
    """The code without its two delimiter lines, if it is an AsciiDoc listing."""
    first, _, rest = code.partition("\n")
    delimiter = first.strip()
    return rest.removesuffix(delimiter).rstrip() or code if LISTING.fullmatch(delimiter) else code


def _gap(outline: Outline, index: int, margin: int) -> str:
    """The white space in front of a segment, less the line break of a wrapped paragraph."""
    before, segment = outline.segments[index - 1 : index + 1]
    breaks = min(outline.text.count("\n", before.end, segment.start), 2)
    if not breaks or (segment.kind == "sentence" and index not in outline.indents):
        return " " * (before.end < segment.start)
    return "\n" * breaks + _indent(outline, index, margin)


def _indent(outline: Outline, i: int, margin: int) -> str:
    """The indentation of code or a row, or that of an item or its later paragraph relative to the outermost item."""
    continues = i in outline.indents and outline.segments[i].kind == "sentence" and _is_item(outline, i, within=True)
    if continues or _is_item(outline, i):
        return " " * (outline.indents[i] - margin)
    segment = outline.segments[i]
    before = outline.text[max(segment.start - 80, 0) : segment.start].rpartition("\n")[2]
    return before if segment.kind in ("code", "header", "row") and before.isspace() else ""
