"""Undoing what PDF extraction, mail clients, caps lock and Markdown do to text, before a model reads it.

Cleaning never changes a number or a sign.
"""

import re
import unicodedata
from collections.abc import Iterator

import regex

_BLOCK_CHARS = 50_000
_BETWEEN_WORDS = re.compile(r"\s(?<=\w.)(?=\w)|[,.]\s(?=\w)", re.DOTALL)
# Terminal colours, lone surrogates, control characters, soft hyphens, zero-width spaces and byte order marks.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\ud800-\udfff\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u2060\ufeff]")
# Before a number, the last ">" may mean "more than".
_QUOTE_MARKS = re.compile(r"^[ \t]*+(?:>(?!=|[ \t]*+[-+\u2212~.$£€¥]?[\d¼-¾\u2150-\u215e])[ \t]*+)++", re.MULTILINE)
_HYPHEN_BREAK = re.compile(r"[-\u2010\u00ad](?<=[^\W\d_].)[ \t]*+\n\s*+(?=[a-z])")
_ALL_CAPS_RUN = re.compile(r"\b(?<!\d )[A-Z][A-Z']{0,30}(?:[,.:;!?]? [A-Z][A-Z']{0,30}\b){3,}")
# A short word after a number is a unit, and "5 MW" is not "5 mw".
_ALL_CAPS_WORD = re.compile(r"(?<![\w-])(?!(?<=\d )[A-Z]{1,3}\b)[A-Z][A-Z']{0,30}(?![\w'-])")
# Normalizing sorts each run of combining marks in quadratic time. No language needs more than 30 (UAX #15).
_SURPLUS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
# Normalizing would merge superscripts, subscripts and fractions into the number beside them, so add a separator.
_SMALL_DIGITS = (
    (re.compile(r"(?<=\S)(?<![⁰¹²³⁴-⁾ⁿ])(?=[⁰¹²³⁴-⁾ⁿ])"), "^"),
    (re.compile(r"(?<=\d)(?=[₀-₎])"), "_"),
    (regex.compile(r"(?<=\p{N})(?=[\p{No}--[⁰¹²³⁴-⁹₀-₉]])|(?<=\p{No})(?=\p{Nd})", regex.VERSION1), " "),
)

_BULLET = re.compile(r"^(?:[*•] |[-+] (?![.$£€]?\d))")
_LINK_URL = re.compile(r"(?<=\])\((?:[^()\s]|\([^()\s]{0,100}\)){0,2000}+\)")
# Code is matched first, so that nothing inside it is touched. Stars within a word are operators, as in 2**10.
_INLINE = re.compile(
    r"(?P<ticks>`++)(?P<code>[^`]{1,2000}+)(?P=ticks)|`{3,}+"
    r"|(?<![\w*)\]])(?P<stars>\*{2,3})(?P<strong>[^\s*](?:[^*]|\*(?!\*)){0,500}?)(?<!\s)(?P=stars)(?![\w(])"
    r"|!?\[(?P<link>[^\[\]]{0,500}+)\]\((?: ?\{[%{][^{}]{0,300}[%}]\}|[^()\s]|\([^()\s]{0,100}\)){0,2000}+\)"
)


def clean(text: str) -> str:
    r"""Reduce text to one line of plain words.

    >>> clean("> The kiln is ﬁred every Tues-\r\n> day.")
    'The kiln is fired every Tuesday.'
    >>> clean("WHAT IS ERR_402?"), clean(">1½ kg, or 10⁶ mg")
    ('what is ERR_402?', '>1 1/2 kg, or 10^6 mg')
    """
    lines = (_HYPHEN_BREAK.sub("", _QUOTE_MARKS.sub("", "\n".join(block.splitlines()))) for block in blocks(text))
    text = " ".join(" ".join(normalize(block).split()) for block in lines).strip()
    # T5 spells capitals out almost letter by letter. Acronyms and identifiers keep theirs.
    all_caps = _ALL_CAPS_WORD if text.isupper() and " " in text else _ALL_CAPS_RUN
    return "".join(all_caps.sub(lambda match: match[0].lower(), block) for block in blocks(text))


def blocks(text: str) -> Iterator[str]:
    """Cut a long text into blocks, between words. A single call on megabytes would hold up every other thread."""
    start = 0
    while cut := _BETWEEN_WORDS.search(text, start + _BLOCK_CHARS):
        yield text[start : cut.end()]
        start = cut.end()
    yield text[start:]


def normalize(text: str) -> str:
    """Visible text in NFKC, in which superscripts, subscripts and fractions keep their meaning."""
    text = drop_invisible(text)
    if text.isascii():
        return text
    for pattern, separator in _SMALL_DIGITS:
        text = pattern.sub(separator, text)
    return unicodedata.normalize("NFKC", _SURPLUS_MARKS.sub(r"\1", text)).replace("\u2044", "/")


def drop_invisible(text: str) -> str:
    """Remove characters that show nothing, among them lone surrogates, which make a tokenizer raise."""
    return _INVISIBLE.sub("", text)


def blank_invisible(text: str) -> str:
    """Like `drop_invisible`, but with spaces in their place, so that offsets do not change."""
    return _INVISIBLE.sub(lambda match: " " * len(match[0]), text)


def without_markup(line: str) -> str:
    """A cleaned line without its bullet, its bold and code marks, and its links' addresses.

    >>> without_markup("- **Up to** 2**10 or 3**4 in `a**b`, see [the rota](a.md)")
    'Up to 2**10 or 3**4 in a**b, see the rota'
    """
    return _without_inline(_BULLET.sub("", line))


def _without_inline(text: str) -> str:
    return _INLINE.sub(lambda match: match["code"] or _without_inline(match["strong"] or match["link"] or ""), text)


def without_addresses(text: str) -> str:
    """A text without the addresses of its links.

    >>> without_addresses("See [the rota](https://example.org/rota).")
    'See [the rota].'
    """
    return _LINK_URL.sub("", text)
