"""Sorting a text's lines into headings, items, paragraphs, code and tables, whatever its format."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from markdown_it import MarkdownIt

from rag_filters.text.lines import Block, Line
from rag_filters.text.tables import record_starts, table_at

# Lists, tables and indentation are left to rules that also hold for man pages, reST and PDF text.
_PARSER = MarkdownIt("zero").enable(["fence", "heading"]).disable(["inline", "text_join"])
_FENCE = re.compile(r"`{3,}+[^`]*|~{3,}.*")
# Older Markdown needs no space after a heading's "#". A single word after a single "#" is a hashtag or a channel.
_TIGHT_HEADING = re.compile(r"^(?:#{2,6}(?=[A-Z][a-z])|#(?=[A-Z][a-z]++ ))(?=[^#]{1,100}(?<![.,:;])$)")
_BARE_FENCE = re.compile(r"`{3,}|~{3,}")
# The delimiter of an AsciiDoc listing. Longer lines are horizontal rules between sections.
LISTING = re.compile(r"-{4,8}|\.{4}")

_CODE = re.compile(
    r"""
    (?:\$|>>>|\#!|//|/\*|\*/|[{}\]])            # a prompt, a comment or a bracket
    | <[/?!]?\w[^<>]{0,200}>(?:$|<|[^<]{0,80}</)  # a tag
    | \[[\w .:"*/@-]{1,80}\]$ | \[$ | \[[{"]    # a section, or a list
    | "[^"]{1,200}"\ ?:                         # a JSON key
    | (?:[a-z]+\ ){0,2}[\w.\[\]"'$-]{1,80}\ ?[-+*/:|]?=(?!=)  # an assignment
    | [a-z_][\w.-]{0,60}:(?:\ \S+)?$            # a YAML key
    | (?:[a-z]+\ ){0,3}[\w.:]{1,80}\(.{0,300}[):;,(]$  # a call or a definition
    | @\w[\w.]{0,80}(?:\(|$)                    # a decorator
    """,
    re.VERBOSE,
)
_CODE_END = ("{", "}", "\\", ");", "},")
_SENTENCE_END = re.compile(r"[^\W_][)\"'”`*]{0,3}[.!?](?:$| +[A-Z])|[。！？।؟]")  # noqa: RUF001
_PLAIN_WORD = re.compile(r"[(\"“]?[^\W\d_]+(?:['\u2019-][^\W\d_]+)*[)\"”]?[.,;:!?\u2010]?")

ITEM = re.compile(
    r"""(?: [-*+•◦▪‣\u2010\u2013] | \*{2,4}
      | (?P<ordered> \#?\. | \(?(?:(?P<number>\d{1,3})|[a-z]|[ivx]{1,4})\) | (?P<dotted>\d{1,3})\.
          | [a-z]\.(?=\ [A-Z]) | [A-Z][a-z]{2,7}\ (?P<named>\d{1,3})[:.)] )
    )[ \t]+(?=\S)""",
    re.VERBOSE,
)
SPEAKER = re.compile(r"((?:[A-Z][\w.'-]{0,20} ){0,4}[A-Z][\w'-]{0,20})(?: \([^()]{1,80}\))?: ")

_OPTION = re.compile(r"--?[^\W\d]")
_UNDERLINE = re.compile(r"([-=~^*+#`\"'])\1{2,}+$")
_TITLE = re.compile(
    r"(?P<marks>={1,6}) +(?P<name>\S.*)|(?P<number>(?:\d{1,3}|[A-Z])(?:\.\d{1,3}){1,5})\.? +[\"\u2018“]?[^\W\da-z].*"
)
_MAX_TITLE_CHARS, _USUAL_WIDTH = 100, 80
# Longer code is cut between its top-level definitions, and JSON between its records.
_MAX_CODE_CHARS, _MAX_JSON_CHARS = 2000, 400


def marked_blocks(lines: Sequence[Line]) -> Iterator[Block]:
    """The fenced code blocks and "#" headings, in order. A chunk may begin or end inside a fence."""
    texts = list(_as_markdown(lines))
    first = next((index for index, text in enumerate(texts) if _FENCE.fullmatch(text)), None)
    # An opening fence has its code right below it, and a closing one right above.
    if first and _BARE_FENCE.fullmatch(texts[first]) and texts[first - 1] and not any(texts[first + 1 : first + 2]):
        yield Block("code", range(first + 1))
        texts[: first + 1] = [""] * (first + 1)
    tokens = _PARSER.parse("\n".join(texts))
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        line_range = range(*token.map or (0,))
        if token.type == "fence":
            yield Block("code", line_range)
        elif token.type == "heading_open" and following and following.content:
            yield Block("heading", line_range, following.content, len(token.markup))


def _as_markdown(lines: Sequence[Line]) -> Iterator[str]:
    """The lines, with listings turned into fences, and without the underlines that look like fences."""
    listing, fenced, last = "", False, {line.text: i for i, line in enumerate(lines)}
    for i, line in enumerate(lines):
        text, above = line.text, lines[i - 1].text if i else ""
        below = lines[i + 1].text if i + 1 < len(lines) else ""
        if listing:
            yield "~" * 9 if text == listing else "x"
            listing = "" if text == listing else listing
        elif not fenced and (not above or above[0] in "[." or above.endswith(":")) and _opens_listing(lines, i, last):
            listing = text
            yield "~" * 9
        elif not fenced and _BARE_FENCE.fullmatch(text) and len(text) > 3 and len(text) >= len(above or below) > 0:
            yield ""
        else:
            fenced ^= bool(_FENCE.fullmatch(text))
            yield text if above else _TIGHT_HEADING.sub(r"\g<0> ", text)


def _opens_listing(lines: Sequence[Line], index: int, last_index: Mapping[str, int]) -> bool:
    """Whether a line opens a listing. One of over four marks may instead be a rule or a heading's overline.

    `last_index` maps each line's text to its last occurrence.
    """
    text, below, after = [*(line.text for line in lines[index : index + 3]), "", ""][:3]
    overline = after == text and len(below) <= len(text)
    return bool(below and LISTING.fullmatch(text)) and (len(text) == 4 or (last_index[text] > index and not overline))


def is_code(lines: Sequence[Line]) -> bool:
    """Whether half of a paragraph's lines, comments apart, have the syntax of code.

    >>> [is_code([Line(text, 0, 0, 0)]) for text in ("port = 80", "def fee(days):", "Pay the fee (in cash):")]
    [True, True, False]
    """
    uncommented = [line for line in lines if not line.text.startswith(("#", ";"))]
    texts = [line.text for line in uncommented]
    # Lines indented under a function's opening line or a key count as code, whatever they look like.
    opens = (
        len(texts) > 1 and lines[1].indent > lines[0].indent and texts[0].endswith((":", "{")) and _has_syntax(texts[0])
    )
    lead = 2 * sum(map(_has_syntax, texts)) - len(texts)
    return bool(texts) and (opens or lead > 0 or (lead == 0 and not any(is_prose([line]) for line in uncommented)))


def is_prose(lines: Sequence[Line]) -> bool:
    """Whether lines are mostly plain words, with the end of a sentence among them or enough of them to be one."""
    text = " ".join(line.text for line in lines[:8])[:1000]
    words = text.split()
    share = sum(bool(_PLAIN_WORD.fullmatch(word)) for word in words) / max(len(words), 1)
    return share >= 0.5 if _SENTENCE_END.search(text) else share >= 0.8 and len(words) >= 7 * min(len(lines), 8)


def _has_syntax(text: str) -> bool:
    return (bool(_CODE.match(text)) or text.endswith(_CODE_END)) and not _SENTENCE_END.search(
        text[-4:] if text[0] in '{["' else text
    )


def read_blocks(text: str, lines: Sequence[Line]) -> list[Block]:
    """Group every line that is not blank into blocks, in order."""
    return list(_BlockReader(text, lines).blocks())


class _BlockReader:
    def __init__(self, text: str, lines: Sequence[Line]) -> None:
        self._text, self._lines = text, lines
        marked = {block.lines.start: block for block in marked_blocks(lines)}
        # Each line's paragraph: the run of lines around it, up to a blank one or a fence.
        self._paragraphs: dict[int, range] = {}
        self._code_lines: set[int] = set()
        fenced = {index for block in marked.values() if block.kind != "heading" for index in block.lines}
        for filled, run in groupby(range(len(lines)), lambda index: bool(lines[index].text) and index not in fenced):
            members = list(run)
            if filled:
                self._paragraphs |= dict.fromkeys(members, range(members[0], members[-1] + 1))
                self._code_lines.update(members if is_code(lines[members[0] : members[-1] + 1]) else ())
        self._widths = {
            run: max(lines[i].indent + len(lines[i].text) for i in run) for run in set(self._paragraphs.values())
        }
        self._marked = {i: block for i, block in marked.items() if block.kind != "heading" or i not in self._code_lines}
        self._levels: dict[str, int] = {}

    def blocks(self) -> Iterator[Block]:
        index, previous = 0, None
        while index < len(self._lines):
            if not self._lines[index].text:
                index += 1
                continue
            previous = self._block(index, previous)
            yield previous
            index = previous.lines.stop

    def _block(self, index: int, previous: Block | None) -> Block:
        line = self._lines[index]
        indented = previous is not None and self._is_indented(index, previous)
        # An indented "#" opens a comment or a prompt.
        deeper = previous is not None and line.indent > self._lines[previous.lines.start].indent
        if index in self._marked and not (deeper and self._marked[index].kind == "heading"):
            return self._marked[index]
        if index not in self._paragraphs:  # A table has run on into a fence, and this is the rest of the fence.
            later = range(index + 1, len(self._lines))
            end = next((i for i in later if i in self._paragraphs or i in self._marked), later.stop)
            return Block("code", range(index, end))
        if not indented and (heading := self._heading(index)):
            return heading
        item = ITEM.match(line.text)
        if (
            not item
            and not (index in self._code_lines and line.text[0] != "<")
            and (table := table_at(self._text, self._lines, index))
        ):
            return table
        if not item and (index in self._code_lines or indented):
            return self._code_block(index, self._lines[previous.lines.start].indent if previous and indented else None)
        last = index
        while self._continues(index, last):
            last += 1
        return Block("item" if item else "text", range(index, last + 1))

    def _is_indented(self, i: int, previous: Block) -> bool:
        """Whether a paragraph is indented under the block before it, and is not prose."""
        if i not in self._paragraphs or self._lines[i].indent < self._lines[previous.lines.start].indent + 2:
            return False
        literal = self._lines[previous.lines[-1]].text.endswith("::") and previous.kind == "text"
        return (
            i == self._paragraphs[i].start and not is_prose(self._lines[i : min(i + 8, self._paragraphs[i].stop)])
        ) or (literal and i in self._code_lines)

    def _heading(self, index: int) -> Block | None:
        """An underlined, numbered or AsciiDoc heading."""
        texts = [line.text for line in self._lines[index : index + 3]] + ["", ""]
        over = int(bool(_UNDERLINE.fullmatch(texts[0])) and texts[0] == texts[2])
        name, under = texts[over], texts[over + 1]
        if not name or len(name) > _MAX_TITLE_CHARS * (1 + name.endswith("?")) or name.endswith((".", ",", ":")):
            return None
        if _UNDERLINE.fullmatch(under) and (index + over + 1) not in self._marked and not _UNDERLINE.fullmatch(name):
            level = self._levels.setdefault(under[0], {"=": 1, "-": 2}.get(under[0], 3 + len(self._levels)))
            return Block("heading", range(index, index + over + 2), name, level)
        if not over and (title := _TITLE.fullmatch(name)) and not (title["number"] and under[:1].islower()):
            level = len(title["marks"] or title["number"].split("."))
            return Block("heading", range(index, index + 1), (title["name"] or name).rstrip("= "), level)
        return None

    def _code_block(self, first: int, outer: int | None) -> Block:
        """Read code, across blank lines while more code or deeper lines follow. `outer` is the enclosing indent."""
        lines, base = self._lines, self._lines[first].indent
        last = self._paragraphs[first][-1]
        while (i := next((j for j in range(last + 1, len(lines)) if lines[j].text), None)) in self._paragraphs:
            paragraph = self._paragraphs[i]
            comment = all(lines[j].text.startswith("#") for j in paragraph) and len(paragraph) > 1
            if outer is not None:
                belongs = lines[i].indent >= base and (
                    i in self._code_lines or not is_prose(lines[i : paragraph.stop]) or lines[i].indent > base
                )
            else:
                belongs = lines[i].indent > base or i in self._code_lines or comment
            closed = lines[i].indent <= base and (lines[last].indent > base or lines[last].text[0] == "}")
            if not belongs or (closed and lines[last].end - lines[first].start > _MAX_CODE_CHARS):
                break
            last = paragraph[-1]
        start, end = lines[first].start, lines[last].end
        cuts = record_starts(self._text, start, end) if end - start > _MAX_JSON_CHARS else ()
        return Block("table" if cuts else "code", range(first, last + 1), cuts=cuts)

    def _starts_block(self, index: int) -> bool:
        """Whether a line starts a block, whatever comes before it."""
        text = self._lines[index].text
        if index in self._marked or any(pattern.match(text) for pattern in (ITEM, SPEAKER, _UNDERLINE)):
            return True
        return bool(self._heading(index) or table_at(self._text, self._lines[index : index + 4], 0))

    def _continues(self, first: int, last: int) -> bool:
        """Whether the line break after line `last` is only wrapping, so that the block continues."""
        paragraph = self._paragraphs[last]
        if last + 1 not in paragraph or self._starts_block(last + 1):
            return False
        opening, line, following = self._lines[first], self._lines[last], self._lines[last + 1]
        word = following.text.partition(" ")[0]
        next_option = _OPTION.match(word) and _OPTION.match(opening.text) and following.indent <= opening.indent
        outdented = following.indent < line.indent > opening.indent
        if next_option or outdented or line.text.endswith(":") or _UNDERLINE.fullmatch(line.text):
            return False
        room = 0.85 * min(self._widths[paragraph], _USUAL_WIDTH) - line.indent - len(line.text)
        if (len(word) >= room and not line.text.endswith("?")) or line.text.rfind("[") > line.text.rfind("]"):
            return True
        # A short line above an indented one is a term, and the other its description.
        hangs = following.indent > line.indent and not ITEM.match(line.text)
        return not hangs and (word[0].islower() or line.text.endswith((",", "-")))
