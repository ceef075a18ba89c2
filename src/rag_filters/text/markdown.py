"""The blocks that Markdown marks out: fenced code and headings. AsciiDoc's listings count as fences."""

import re
from collections.abc import Iterator, Mapping, Sequence

from markdown_it import MarkdownIt

from rag_filters.text.lines import Block, Line

# Lists, tables and indentation are left to rules that also hold for man pages, reST and PDF text.
_PARSER = MarkdownIt("zero").enable(["fence", "heading"]).disable(["inline", "text_join"])
_FENCE = re.compile(r"`{3,}+[^`]*|~{3,}.*")
_BARE_FENCE = re.compile(r"`{3,}|~{3,}")
# Longer lines are rules between sections.
LISTING = re.compile(r"-{4,8}|\.{4}")


def marked_blocks(lines: Sequence[Line]) -> Iterator[Block]:
    """Those blocks, in order. A chunk may begin or end inside a fence."""
    texts = list(_as_markdown(lines))
    first = next((at for at, text in enumerate(texts) if _FENCE.fullmatch(text)), None)
    # An opening fence has its code right below it, and a closing one right above.
    if first and _BARE_FENCE.fullmatch(texts[first]) and texts[first - 1] and not any(texts[first + 1 : first + 2]):
        yield Block("code", range(first + 1))
        texts[: first + 1] = [""] * (first + 1)
    tokens = _PARSER.parse("\n".join(texts))
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        own = range(*token.map or (0,))
        if token.type == "fence":
            yield Block("code", own)
        elif token.type == "heading_open" and following and following.content:
            yield Block("heading", own, following.content, len(token.markup))


def _as_markdown(lines: Sequence[Line]) -> Iterator[str]:
    """The lines, with listings turned into fences, and without the underlines that look like fences."""
    listing, fenced, last = "", False, {line.text: at for at, line in enumerate(lines)}
    for at, line in enumerate(lines):
        text, above = line.text, lines[at - 1].text if at else ""
        below = lines[at + 1].text if at + 1 < len(lines) else ""
        if listing:
            yield "~" * 9 if text == listing else "x"
            listing = "" if text == listing else listing
        elif not fenced and (not above or above[0] in "[." or above.endswith(":")) and _opens_listing(lines, at, last):
            listing = text
            yield "~" * 9
        elif not fenced and _BARE_FENCE.fullmatch(text) and len(text) > 3 and len(text) >= len(above or below) > 0:
            yield ""
        else:
            fenced ^= bool(_FENCE.fullmatch(text))
            yield text


def _opens_listing(lines: Sequence[Line], at: int, last: Mapping[str, int]) -> bool:
    """A line of over four marks may be a rule or a heading's overline. `last` is where each text last stands."""
    text, below, after = [*(line.text for line in lines[at : at + 3]), "", ""][:3]
    overline = after == text and len(below) <= len(text)
    return bool(below and LISTING.fullmatch(text)) and (len(text) == 4 or (last[text] > at and not overline))
