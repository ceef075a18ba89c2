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
# A typesetter's hyphen goes with its line break. A typed one may belong to the word.
_WRAP = re.compile(r"(?:(?<=\w)[\u2010\u00ad]|(?<=\w-))[ \t]*+\r?\n\s*+(?=\w)")
# reStructuredText's role or link with its target, or else code. One pattern, so that backticks pair up from the left.
_CODE_OR_REFERENCE = re.compile(
    r"(?::[a-z:]{1,20}:(?=`[^`])|(?=`[^`]{1,200}`__?(?!\w)))`(?P<reference>[^`<]{1,200}?)\s?(?:<[^`]{1,300}>)?`_{0,2}"
    r"|(?P<ticks>`++)(?:[^`]|(?!(?P=ticks)(?!`))`++){0,2000}+(?P=ticks)|`+"
)
_BLOCK_COLONS = re.compile(r"(?<=[.:]) ::$|(?<=:):+$")
# A heading's anchor, or the closing marks that splitters leave on its name.
_ANCHOR = re.compile(r"(?:\s#+)?(?:\s\{:? ?#[\w-]+ ?\})?\s*$")
# Marks around words that are kept. One word between stars may be a glob, and one between underscores a name.
_AROUND = re.compile(
    r"\bhttps?://[^\s\[?\0]{1,300}+\[(?P<asciidoc_link>[^\W\d][^\]\0]{2,200}+)\]"
    r"|<<[\w-]{1,100}+(?:#[\w-]{0,100}+)?,(?P<cross_reference>[^<>]{1,200}+)>>"
    r"|(?<!\S)\[(?P<reference_link>(?:[^\W\d]|\0)[^\[\]]{0,200}+)\]\[\]"
    r"|(?<!\S)(?P<mark>\*|__?)(?P<emphasis>[^\W\d_]{1,40}+ [^*_]{1,500}+)(?<! )(?P=mark)(?![^\s.,:;)])"
)
# What is left of bold text that spans several sentences. "**kwargs" and "2**10" stay.
_STRAY_BOLD = re.compile(r"(?<!\S)\*\*(?=[A-Z][a-z ])|(?<=[\w)][.!?:,])\*\*(?!\S)")
_DIRECTIVE = re.compile(r"\.\. (?:_.*|[\w-]+::(?: +\S+)?(?:\s++:[a-z-]{1,30}:(?: .*+)?)*+)")
_OPTION = re.compile(r":[a-z-]{1,30}:(?:\s|$)")
_MARK_ALONE = re.compile(r"\.\.|::|\[source\b[^\]]*\]|\{%[^%]*%\}|\{:[^{}]*\}|([-*_])\1{2,}")


class Quotation(NamedTuple):
    """A run of segments as it is shown.

    Attributes:
        text: The run, below its headings if those differ from the last run's.
        spans: Where the run lies in the text, and then those of its headings that do.
        gap: The line breaks that go in front of it.
    """

    text: str
    spans: list[Span]
    gap: str


def quotations(
    outline: Outline, parts: Collection[int], name: str = "", section: Sequence[str] = ()
) -> Iterator[Quotation]:
    r"""Each run of neighbours under the same headings. The document's `name` and `section` stand in front of those.

    >>> [one.text for one in quotations(Outline("## Not covered\n\n- Fire\n- Flood"), [0, 2], "Policy")]
    ['Policy > Not covered\n- Flood']
    """
    segments = outline.segments
    worded = [at for at in sorted(parts) if not is_mark(outline, at)]
    shown = [at for at in worded if segments[at].kind != "heading"] or worded[-1:]
    margin = min((outline.indents[at] for at in shown if _is_item(outline, at)), default=0)
    previous, labelled = None, None
    for _, pairs in groupby(enumerate(shown), lambda pair: pair[1] - pair[0]):
        first, *rest = (at for _, at in pairs)
        text = _opening(outline, first, margin) + _shown(outline, first)
        text += "".join(_gap(outline, at, margin) + _shown(outline, at) for at in rest)
        spans = [(segments[first].start, segments[first + len(rest)].end)]
        listed = previous is not None and _is_item(outline, first) and _is_item(outline, previous, within=True)
        gap = "\n" if listed or (previous is not None and segments[first].kind == "row") else "\n\n"
        headings = [at for at in outline.context(first) if segments[at].kind == "heading"]
        if headings != labelled:
            line = label([name * (labelled is None), *section, *(segments[at].headings[-1] for at in headings)])
            text, gap = f"{line}\n{text}" if line else text, "\n\n"
            spans += [(segments[at].start, segments[at].end) for at in headings]
        previous, labelled = first + len(rest), headings
        yield Quotation(text, spans, gap)


def label(names: Iterable[str]) -> str:
    """A document's name and its headings on one line. One that the next only spells better is left out.

    >>> label(["leave policy", "Leave Policy", "", "**Sick leave**"])
    'Leave Policy > Sick leave'
    """
    shown = filter(None, (as_prose(_ANCHOR.sub("", name)) for name in names))
    return " > ".join({"".join(filter(str.isalnum, name.casefold())): name for name in shown}.values())


def _is_item(outline: Outline, at: int, within: bool = False) -> bool:
    """Whether a segment opens an item of a list or, with `within`, is any part of one."""
    if within:
        return any(unit.kind in ("steps", "bullets") for unit in outline.around[at])
    return at in outline.indents and outline.segments[at].kind == "sentence" and bool(ITEM.match(outline.part(at)))


def _opening(outline: Outline, at: int, margin: int) -> str:
    """What goes in front of a run: its indentation, or its speaker if it starts in the middle of a turn."""
    if (speaker := outline.segments[at].speaker) and at not in outline.indents:
        return f"{speaker}: "
    return _indent(outline, at, margin) if _is_item(outline, at) or "\n" in outline.part(at) else ""


def is_mark(outline: Outline, at: int) -> bool:
    """Whether a segment speaks only to a typesetter."""
    text = outline.part(at)
    if _OPTION.match(text):
        return at > 0 and bool(_DIRECTIVE.fullmatch(outline.part(at - 1)))
    return bool(_DIRECTIVE.fullmatch(text) or _MARK_ALONE.fullmatch(text))


def _shown(outline: Outline, at: int) -> str:
    """Rows and code stay as they are."""
    segment, text = outline.segments[at], outline.part(at)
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

    def hide(found: re.Match[str]) -> str:
        """A null, which no visible text has, stands in for code while the markup is taken off."""
        if found["reference"] is not None:
            return found["reference"]
        code.append(re.sub(r"[ \t]*\r?\n\s*", " ", found[0]))
        return "\0"

    line = _CODE_OR_REFERENCE.sub(hide, drop_invisible(_WRAP.sub("", unwrapped(text))))
    line = _BLOCK_COLONS.sub("", " ".join(line.split()))
    bullet = line[:2] if _BULLET.match(line) else ""
    prose = bullet + without_markup(_AROUND.sub(lambda found: found[found.lastgroup or 0], line.removeprefix(bullet)))
    prose = _STRAY_BOLD.sub("", prose)
    pieces = (prose if prose.count("\0") == len(code) else line).split("\0")
    return "".join(map(add, pieces, [*code, ""]))


def _without_delimiters(code: str) -> str:
    """What stands between the two lines that mark an AsciiDoc listing, if it is one."""
    first, _, rest = code.partition("\n")
    delimiter = first.strip()
    return rest.removesuffix(delimiter).rstrip() or code if LISTING.fullmatch(delimiter) else code


def _gap(outline: Outline, at: int, margin: int) -> str:
    """The white space in front of a segment, less the line break of a wrapped paragraph."""
    before, own = outline.segments[at - 1 : at + 1]
    breaks = min(outline.text.count("\n", before.end, own.start), 2)
    if not breaks or (own.kind == "sentence" and at not in outline.indents):
        return " " * (before.end < own.start)
    return "\n" * breaks + _indent(outline, at, margin)


def _indent(outline: Outline, at: int, margin: int) -> str:
    """That of code or of a row, or how far an item or its further paragraph stands in from the outermost item."""
    continues = at in outline.indents and outline.segments[at].kind == "sentence" and _is_item(outline, at, within=True)
    if continues or _is_item(outline, at):
        return " " * (outline.indents[at] - margin)
    segment = outline.segments[at]
    before = outline.text[max(segment.start - 80, 0) : segment.start].rpartition("\n")[2]
    return before if segment.kind in ("code", "header", "row") and before.isspace() else ""
