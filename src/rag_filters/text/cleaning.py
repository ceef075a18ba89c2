"""Undoing what PDF extraction, mail clients and caps lock do to text, before a model reads it."""

import re
import unicodedata

# Terminal colours, lone surrogates, control characters, soft hyphens, zero-width spaces and byte order marks.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\ud800-\udfff\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u2060\ufeff]")
_QUOTE_MARKS = re.compile(r"^[ \t]*>[> \t]*", re.MULTILINE)
_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])[-\u2010\u00ad][ \t]*\n\s*(?=[a-z])")
_SHOUTED_RUN = re.compile(r"\b[A-Z][A-Z']{0,30}(?:[,.:;!?]? [A-Z][A-Z']{0,30}\b){3,}")
_SHOUTED_WORD = re.compile(r"(?<![\w-])[A-Z][A-Z']{0,30}(?![\w'-])")


def clean(text: str) -> str:
    r"""Reduce text to one line of plain words.

    >>> clean("> The kiln is ﬁred every Tues-\r\n> day.")
    'The kiln is fired every Tuesday.'
    >>> clean("WHAT IS ERR_402?")
    'what is ERR_402?'
    """
    text = _QUOTE_MARKS.sub("", "\n".join(text.splitlines()))
    text = drop_invisible(_BROKEN_WORD.sub("", text))
    text = re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text)).strip()
    # T5 spells capitals out almost letter by letter. Acronyms and identifiers keep theirs.
    shouted = _SHOUTED_WORD if text.isupper() and " " in text else _SHOUTED_RUN
    return shouted.sub(lambda found: found[0].lower(), text)


def drop_invisible(text: str) -> str:
    """Remove characters that show nothing, among them lone surrogates, which make a tokenizer raise."""
    return _INVISIBLE.sub("", text)


def blank_invisible(text: str) -> str:
    """Like `drop_invisible`, with spaces in their place, so that offsets stay."""
    return _INVISIBLE.sub(lambda found: " " * len(found[0]), text)
