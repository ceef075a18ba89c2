"""Setting out parts of a text for a reader: word for word, but unwrapped and without the marks of its format."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby
from operator import add
from typing import NamedTuple

from rag_filters.text.cleaning import drop_invisible
from rag_filters.text.markdown import LISTING
from rag_filters.text.markup import without_markup
from rag_filters.text.scripts import unwrapped
from rag_filters.text.units import Outline

_BULLET = re.compile(r"[-+*•] ")
# A typesetter's hyphen goes with its line break. A typed one may belong to the word.
_WRAP = re.compile(r"(?:(?<=\w)[\u2010\u00ad]|(?<=\w-))[ \t]*+\r?\n\s*+(?=\w)")
# reStructuredText: a role or a link with its target, and the colons in front of a block.
_REFERENCE = re.compile(
    r"(?::[a-z:]{1,20}:(?=`[^`])|(?=`[^`]{1,200}`_))`([^`<]{1,200}?) ?(?:<[^`]{1,300}>)?`_{0,2}"
    r"|(?<=[.:]) ::$|(?<=:):+$"
)
# Marks around words that are kept. One word between stars may be a glob, and one between underscores a name.
_AROUND = re.compile(
    r"\bhttps?://[^\s\[?\0]{1,300}+\[(?P<asciidoc_link>[^\W\d][^\]\0]{2,200}+)\]"
    r"|<<[\w-]{1,100}+(?:#[\w-]{0,100}+)?,(?P<cross_reference>[^<>]{1,200}+)>>"
    r"|(?<!\S)\[(?P<reference_link>(?:[^\W\d]|\0)[^\[\]]{0,200}+)\]\[\]"
    r"|(?<!\S)(?P<mark>[*_])(?P<emphasis>[^\W\d_]{1,40}+ [^*_]{1,500}+)(?<! )(?P=mark)(?![^\s.,:;)])"
)
_DIRECTIVE = re.compile(r"\.\. (?:_.*|[\w-]+::(?: +\S+)?(?:\s++:[a-z-]{1,30}:(?: .*+)?)*+)")
_OPTION = re.compile(r":[a-z-]{1,30}:(?:\s|$)")
_MARK_ALONE = re.compile(r"\.\.|::|\[source\b[^\]]*\]|<!--(?:(?!-->).)*+-->", re.DOTALL)


class Quotation(NamedTuple):
    """A run of segments as it is shown, where it lies in the text, and the line breaks that go in front of it."""

    text: str
    start: int
    end: int
    gap: str


def quotations(outline: Outline, parts: Collection[int], headings: bool) -> Iterator[Quotation]:
    """Each run of neighbours. A heading is left out, unless it asks a question or `headings` tell sections apart."""
    segments = outline.segments
    shown = [at for at in sorted(parts) if not _is_mark(outline, at)]
    for at in shown[:]:
        leads = at + 1 in shown and segments[at + 1].kind != "heading"
        if segments[at].kind == "heading" and "?" not in outline.part(at) and not (headings and leads):
            shown.remove(at)
    for number, (_, pairs) in enumerate(groupby(enumerate(shown or sorted(parts)), lambda pair: pair[1] - pair[0])):
        first, *rest = (at for _, at in pairs)
        text = _indent(outline, first) * ("\n" in outline.part(first)) + _shown(outline, first)
        text += "".join(_gap(outline, at) + _shown(outline, at) for at in rest)
        gap = "\n" if number and segments[first].kind == "row" else "\n\n"
        yield Quotation(text, segments[first].start, segments[first + len(rest)].end, gap)


def _is_mark(outline: Outline, at: int) -> bool:
    """Whether a segment speaks only to a typesetter."""
    text = outline.part(at)
    if _OPTION.match(text):
        return at > 0 and bool(_DIRECTIVE.fullmatch(outline.part(at - 1)))
    return bool(_DIRECTIVE.fullmatch(text) or _MARK_ALONE.fullmatch(text))


def _shown(outline: Outline, at: int) -> str:
    """Rows and code stay as they are."""
    segment, text = outline.segments[at], outline.part(at)
    if segment.kind == "heading":
        return without_markup(segment.headings[-1])
    if segment.kind != "sentence":
        return _without_delimiters(drop_invisible(text).replace("\r\n", "\n"))
    return as_prose(text)


def as_prose(text: str) -> str:
    """A sentence on one line and without its markup. Code within it stays as it is, backticks included."""
    line = " ".join(drop_invisible(_WRAP.sub("", unwrapped(text))).split())
    line = _REFERENCE.sub(lambda found: found[1] or "", line)
    bullet = line[:2] if _BULLET.match(line) else ""
    # A null, which no visible text has, stands in for each character of code while the markup is taken off.
    hidden = re.sub(r"(`+)[^`]*\1|`", lambda found: "\0" * len(found[0]), line)
    code = [own for own, mask in zip(line, hidden, strict=True) if mask == "\0"]
    prose = without_markup(_AROUND.sub(lambda found: found[found.lastgroup or 0], hidden.removeprefix(bullet))).split(
        "\0"
    )
    return bullet + "".join(map(add, prose, [*code, ""])) if len(prose) == len(code) + 1 else line


def _without_delimiters(code: str) -> str:
    """What stands between the two lines that mark an AsciiDoc listing, if it is one."""
    first, _, rest = code.partition("\n")
    delimiter = first.strip()
    return rest.removesuffix(delimiter).rstrip() or code if LISTING.fullmatch(delimiter) else code


def _gap(outline: Outline, at: int) -> str:
    """The white space in front of a segment, less the line break of a wrapped paragraph."""
    before, own = outline.segments[at - 1 : at + 1]
    breaks = min(outline.text.count("\n", before.end, own.start), 2)
    if not breaks or (own.kind == "sentence" and not any(at == one.parts.start for one in outline._blocks)):
        return " " * (before.end < own.start)
    return "\n" * breaks + _indent(outline, at)


def _indent(outline: Outline, at: int) -> str:
    """That of code or of a row."""
    segment = outline.segments[at]
    before = outline.text[max(segment.start - 80, 0) : segment.start].rpartition("\n")[2]
    return before if segment.kind in ("code", "header", "row") and before.isspace() else ""
