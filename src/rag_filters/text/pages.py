"""A document as its reader sees it: no front matter, tags, scripts or comments. Offsets map back to the original.

HTML that gives a text its structure becomes Markdown, so that one set of rules finds headings, lists and tables.
"""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import yaml
from markdown_it import MarkdownIt
from markdown_it.common.html_blocks import block_names
from markdown_it.common.html_re import close_tag, open_tag
from mdit_py_plugins.front_matter import front_matter_plugin

from rag_filters.passages import Citation, Passage
from rag_filters.text.lines import Span

_MARKDOWN = MarkdownIt("zero").enable(["code", "fence", "list", "blockquote", "html_block"]).use(front_matter_plugin)
_MARKDOWN.disable(["inline", "text_join"]).options["html"] = True
_LINE_END = re.compile(r"\r\n?|\n")
_KEY = re.compile(r"\s*(?:#.*\s+)*[\w-]+:(?:\s|$)")
_TITLE = re.compile(r"^title:.*(?:\n[ \t]+.*)*", re.MULTILINE | re.IGNORECASE)
_FRONT_MATTER_REST = re.compile(
    r"(?:(?:(?:- )?[a-z_][\w-]*+:(?: .*+)?|- [/\"']\S++|[ \t]++\S.*+)[ \r]*+\n){1,100}+---[ \r]*+(?:\n|$)"
)
_CODE_SPAN = r"(?<!`)(`++)(?:[^`\n]|\n(?![ \t\r]*\n)|(?!\1(?!`))`++){1,2000}+\1(?!`)"
_MARKUP = re.compile(rf"{_CODE_SPAN}|(?P<tag>{open_tag}|{close_tag}|<!--|<!(?i:doctype) [^<>]*>)|<")
# Liquid's and kramdown's layout tags: one with no prose on a line of its own, or a bare one at either end of a line.
_BARE_TAG = r"\{%-? *+\w++ *+-?%\}"
_LONE_TAG = r"""\{%-? *+\w++(?: ++[^\s%]++)?(?: ++[\w-]++ ?[=:] ?(?:"[^"\n]*+"|[^\s%]++))*+ *+-?%\}|\{:[^{}\n]*+\}"""
# A tag that opens a line with a title, as in "{% details When is it fired? %}". The title is shown.
_TITLE_TAG = r"\{%-? *+\w++ ++(?P<title>[A-Z][^%\n]*?) *+-?%\} *+"
_TEMPLATE_TAG = re.compile(
    rf"{_CODE_SPAN}|(?P<tag>^ *+(?:{_TITLE_TAG}|(?:{_LONE_TAG})(?=[ \r]*+$)|{_BARE_TAG} *+)|{_BARE_TAG}(?=[ \r]*+$))",
    re.MULTILINE,
)
_TAG_REST = re.compile(r"""(?:[\w-]+=(?:"[^"<>]*"|'[^'<>]*')\s*)+/?>""")
_CUT_TAG = re.compile(r"<(?P<name>[a-z][a-z0-9]*)(?:\s+[\w-]+=[^<>]*)?\s*\Z")
_ENTITY = re.compile(r"&#?\w{1,32};")
_CLOSING_TAG = re.compile(r"</([a-z][a-z0-9]*)\s*>", re.IGNORECASE)
_HIDDEN = ("script", "style", "svg", "template")
_INLINE = """a abbr b big br button cite code del em font i img input ins kbd label mark picture pre q s samp select
    small span strike strong sub sup time tt u var video wbr"""
_ELEMENTS = frozenset((*block_names, *_HIDDEN, *_INLINE.split()))
# HTML need not close these. Any other bare, unclosed tag is a placeholder, as in "cp <source> <dir>".
_UNCLOSED = ("br", "hr", "li", "p", "td", "th", "tr")
_MARKS = {"code": "`", "kbd": "`", "tt": "`", "pre": "\n```\n"}


class _Edit(NamedTuple):
    """The characters `start:end` of the original, and what the reader sees in their place."""

    start: int
    end: int
    shown: str = ""


@dataclass(frozen=True)
class Page:
    r"""A passage with only its visible text, and the title from its front matter if it had none.

    >>> page = read_page(Passage("---\ntitle: Kiln\n---\nFired <b>weekly</b>."))
    >>> page.passage.title, page.passage.text, page.cite(0, 0, 12)
    ('Kiln', 'Fired weekly.', (Citation(index=0, start=20, end=26), Citation(index=0, start=29, end=35)))
    """

    passage: Passage
    original: str
    front_matter_end: int = 0
    _edits: Sequence[_Edit] = ()

    @property
    def has_markup(self) -> bool:
        """Whether the visible text differs from the original."""
        return bool(self._edits)

    def origin(self, start: int, end: int) -> Span:
        """The span of the original that a visible span comes from, with the markup in it."""
        return self._original_offset(start, closing=False), self._original_offset(end - 1, closing=True)

    def cite(self, index: int, start: int, end: int) -> tuple[Citation, ...]:
        """Like `origin`, but as citations of the text at `index`, with the markup left out."""
        start, end = self.origin(start, end)
        first, last = (bisect_left(self._edits, (offset,)) for offset in (start, end))
        tags = [edit for edit in self._edits[first:last] if self.original[edit.start] != "&"]
        spans = zip((start, *(edit.end for edit in tags)), (*(edit.start for edit in tags), end), strict=True)
        return tuple(Citation(index, *span) for span in spans if not tags or _has_words(self.original[slice(*span)]))

    @cached_property
    def _visible_starts(self) -> list[int]:
        shifts = accumulate((len(edit.shown) - (edit.end - edit.start) for edit in self._edits), initial=0)
        return [edit.start + shift for edit, shift in zip(self._edits, shifts, strict=False)]

    def _original_offset(self, offset: int, closing: bool) -> int:
        """Where the visible character at `offset` starts in the original, or with `closing`, where it ends."""
        if not (count := bisect_right(self._visible_starts, offset)):
            return offset + closing
        edit = self._edits[count - 1]
        past = offset - self._visible_starts[count - 1] - len(edit.shown)
        return edit.end + past + closing if past >= 0 else edit.end if closing else edit.start


def read_page(passage: Passage) -> Page:
    """Take the markup off a passage. Code, fenced or inline, stays as it is."""
    text = passage.text
    has_front_matter = text.lstrip("\ufeff").startswith("---") or _FRONT_MATTER_REST.match(text)
    if not (has_front_matter or "<" in text or "{%" in text or "{:" in text or _ENTITY.search(text)):
        return Page(passage, text)
    title, body, code = _read_markdown(text)
    # A splitter may have cut a tag in two as well.
    rest = None if body or (code and not code[0][0]) else _TAG_REST.match(text)
    edits = _HtmlEdits(text, rest.end() if rest else body, code).read()
    last_end = max(edits[-1].end if edits else 0, code[-1][1] if code else 0)
    cut = _CUT_TAG.search(text, max(len(text) - 300, last_end))
    if cut and cut["name"] in _ELEMENTS and (edits or "=" in cut[0]):
        edits.append(_Edit(*cut.span()))
    edits = sorted([*edits, *_template_edits(text, [*code, *(edit[:2] for edit in edits)])])
    kept = zip((0, *(edit.end for edit in edits)), (*edits, _Edit(len(text), len(text))), strict=True)
    visible = "".join(text[start : edit.start] + edit.shown for start, edit in kept)
    if title and not passage.title:
        passage = replace(passage, title=title, shown=passage.shown and (title, *passage.shown[1:]))
    return Page(replace(passage, text=visible), text, body, edits)


def _template_edits(text: str, taken: Sequence[Span]) -> Iterator[_Edit]:
    """Turn layout tags into paragraph breaks, outside the `taken` spans, which are code or are already edited."""
    position = 0
    for start, end in [*sorted(taken), (len(text), len(text))]:
        # A match must be judged by its whole line, which a span may cut short.
        for match in _TEMPLATE_TAG.finditer(text, position, start + 1):
            if match["tag"] and match.end() <= start:
                edges = (match.start(), *(match.span("title") if match["title"] else ()), match.end())
                yield from (_Edit(*span, "\n\n") for span in zip(edges[::2], edges[1::2], strict=True))
        position = max(position, end)


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _read_markdown(text: str) -> tuple[str | None, int, list[Span]]:
    """The front matter's title, where the body starts, and the blocks of code."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(text)), len(text), len(text)]
    title, body, code = None, 0, []
    source = text.removeprefix("\ufeff")
    # A splitter may have cut the front matter in two, and this may be either half.
    cut_short = source.startswith("---") and not re.search(r"[\r\n]---", source) and _TITLE.search(source)
    if (rest := _FRONT_MATTER_REST.match(text)) and not _KEY.match(text, rest.end()):
        title, body = _title(rest[0]), rest.end()
    for token in _MARKDOWN.parse(source + "\n---" * bool(cut_short)):
        start, end = (starts[min(line, len(starts) - 1)] for line in token.map or (0, 0))
        if token.type == "front_matter" and _KEY.match(token.content):
            title = _title(token.content)
            # If it has no title and more keys follow, it is the first document of a YAML file.
            body = end if title or not _KEY.match(text, end) else 0
        elif token.type == "fence" or (
            token.type == "code_block" and not text[max(start - 80, 0) : start].rstrip().endswith(">")
        ):
            code += [(start, end)] * (start >= body)
    return title, body, code


def _title(front_matter: str) -> str | None:
    """Read the title from front matter. Only its lines are parsed, since splitters strip the others' indentation."""
    if not (match := _TITLE.search(front_matter)):
        return None
    value = match[0].partition(":")[2][:1000]
    try:
        parsed = yaml.load(f"title: {value}", yaml.BaseLoader)["title"]
    except (yaml.YAMLError, RecursionError):
        parsed = value
    return " ".join((parsed if isinstance(parsed, str) else value).split()) or None


class _HtmlEdits(HTMLParser):
    """Turns each tag, script, comment and entity outside the code into an edit."""

    def __init__(self, text: str, body: int, code: Sequence[Span]) -> None:
        super().__init__(convert_charrefs=False)
        self._text, self._closed_tags = text, {name.lower() for name in _CLOSING_TAG.findall(text)}
        self._masked = "".join(self._mask([(0, body), *code]))
        self._edits = [_Edit(0, body)] * bool(body)
        self._lists: list[int | None] = []
        self._hidden: tuple[str, int] | None = None
        self._in_cell = self._in_pre = False

    def read(self) -> list[_Edit]:
        self.feed(self._masked)
        # Hide an element or a comment that the end of the chunk cuts short. The parser leaves the comment unread.
        if self._hidden or self.rawdata.startswith("<!--"):
            self._edit(self._hidden[1] if self._hidden else self.getpos()[1], len(self._text))
        return self._edits

    def _mask(self, code: Sequence[Span]) -> Iterator[str]:
        """The text on one line, with "x" in place of code and of anything else that only looks like markup."""
        position, last_comment_end = 0, self._text.rfind("-->")
        for start, end in [*code, (len(self._text), len(self._text))]:
            for match in _MARKUP.finditer(self._text, position, start):
                yield self._masked_prose(position, match.start())
                position, begin = match.end(), match.start()
                unclosed = (
                    match[0] == "<!--" and begin > last_comment_end and self._text[begin - 1 : begin] not in "\r\n"
                )
                yield (
                    match[0].replace("\n", " ")
                    if match["tag"] and not unclosed and self._is_html(match[0])
                    else ("x" * len(match[0]))
                )
            yield self._masked_prose(position, start) + "x" * (end - start)
            position = end

    def _masked_prose(self, start: int, end: int) -> str:
        return re.sub(r"&(?!(?:[A-Za-z]\w{1,31}|#\d{1,7}|#[xX][\da-fA-F]{1,6});)|\n", " ", self._text[start:end])

    def _is_html(self, tag: str) -> bool:
        name = re.split(r"[\s/>]", tag.lstrip("</").lower(), maxsplit=1)[0]
        marked = name in self._closed_tags or name in _UNCLOSED or "=" in tag or tag.endswith("/>")
        return tag.startswith("<!") or (name in _ELEMENTS and marked)

    def _edit(self, start: int, end: int, shown: str = "") -> None:
        """Record an edit. A block tag also removes the white space around it, which means nothing in HTML."""
        if self._hidden and start > self._hidden[1]:
            return
        if not self._in_pre and ("\n" in shown or "|" in shown):
            last_end = self._edits[-1].end if self._edits else 0
            start = last_end + len(self._text[last_end:start].rstrip())
            while shown != _MARKS["pre"] and self._text[end : end + 1].isspace():
                end += 1
        last = self._edits[-1] if self._edits else None
        if last and last.end >= start and last.shown.endswith(("- ", ". ")) and shown.isspace():
            shown = ""  # The paragraph inside an item.
        self._edits.append(_Edit(max(start, last.end if last else 0), end, shown))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        start = self.getpos()[1]
        if tag in _HIDDEN:
            self._hidden = self._hidden or (tag, start)
        else:
            self._edit(start, start + len(self.get_starttag_text() or ""), self._opening(tag))
            self._in_pre |= tag == "pre"

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        start = self.getpos()[1]
        self._edit(start, start + len(self.get_starttag_text() or ""), self._opening(tag) if tag in _UNCLOSED else "")

    def handle_endtag(self, tag: str) -> None:
        start = self.getpos()[1]
        end = self._masked.index(">", start) + 1
        if self._hidden and self._hidden[0] == tag:
            start, self._hidden = self._hidden[1], None
        elif tag in ("script", "style") and not self._hidden and not self._edits:
            start = 0  # The chunk began inside it.
        self._edit(start, end, self._closing(tag))
        self._in_pre &= tag != "pre"

    def handle_comment(self, data: str) -> None:
        start = self.getpos()[1]
        self._edit(start, self._masked.index(">", start + len("<!--") + len(data)) + 1)

    def handle_decl(self, decl: str) -> None:
        self._edit(self.getpos()[1], self.getpos()[1] + len(f"<!{decl}>"))

    def handle_entityref(self, name: str) -> None:
        start, entity = self.getpos()[1], f"&{name};"
        if (shown := html.unescape(entity)) != entity and len(shown) <= 2:
            self._edit(start, start + len(entity), shown.replace("\xa0", " "))

    def handle_charref(self, name: str) -> None:
        self.handle_entityref(f"#{name}")

    def _opening(self, tag: str) -> str:
        if tag in ("td", "th", "tr"):
            unclosed, self._in_cell = self._in_cell, tag != "tr"
            return " |" * unclosed + ("\n|" if tag == "tr" else " ")
        if tag in ("ol", "ul"):
            self._lists.append(0 if tag == "ol" else None)
            return ""
        if tag == "li" and not self._in_cell:
            if self._lists and (count := self._lists[-1]) is not None:
                self._lists[-1] = count + 1
            number = self._lists[-1] if self._lists else None
            return "\n" + "   " * min(len(self._lists) - 1, 8) + (f"{number}. " if number else "- ")
        if re.fullmatch("h[1-6]", tag) and not self._in_cell:
            return f"\n\n{'#' * int(tag[1])} "
        return {"br": " " if self._in_cell else "\n", "sup": "^"}.get(tag) or self._boundary(tag)

    def _closing(self, tag: str) -> str:
        if tag in ("td", "th", "tr", "table"):
            unclosed, self._in_cell = self._in_cell, False
            return " |" * unclosed + "\n\n" * (tag == "table")
        if tag in ("ol", "ul") and self._lists:
            self._lists.pop()
        return "" if tag == "li" else self._boundary(tag)

    def _boundary(self, tag: str) -> str:
        if tag in _MARKS:
            return "" if self._in_pre and tag != "pre" else _MARKS[tag]
        if tag not in block_names or tag in ("thead", "tbody", "tfoot"):
            return ""
        return " " if self._in_cell or self._lists else "\n\n"
