"""Telling whether a model can read a text at all. A score for text that it cannot read would be noise."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from rag_filters.passages import OpaquePassage, Passage
from rag_filters.text.cleaning import clean

_MOST_UNKNOWN_LETTERS = 0.3
_SAMPLE_CHARACTERS = 500
# A word of prose stands between spaces and sentence punctuation, which leaves out most of code and JSON.
_PROSE_WORD = re.compile(r"(?<![^\s(¿¡«“])[^\W\d_]+(?:['\u2019-][^\W\d_]+)*(?=[.,;:!?)»”]*(?:\s|$))")


@dataclass(frozen=True)
class Legible:
    """What a model can read of a request. The filter and the summarizer both start from this.

    Attributes:
        query: Cleaned, or None if it cannot be read. No document is read then.
        texts: Each document's body, or None if it cannot be read.
        cleaned: The same bodies as the model gets them, with "" for None.
    """

    query: str | None
    texts: list[str | None]
    cleaned: list[str]

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> "Legible":
        """Read for a model that `knows` certain characters."""
        query = clean(query)
        if not is_readable(query, knows):
            return cls(None, [None] * len(passages), [""] * len(passages))
        read = cache(lambda text: _read(text, knows))
        found = [(None, "") if isinstance(one, OpaquePassage) else read(one.text) for one in passages]
        return cls(query, [text for text, _ in found], [cleaned for _, cleaned in found])

    @property
    def has_words(self) -> list[bool]:
        """Whether each document can be read, and has a letter or a digit."""
        return [any(map(str.isalnum, text)) for text in self.cleaned]

    def problem(self, reader: str) -> str | None:
        """A sentence on what the named reader leaves out, if anything."""
        if not (unread := [index for index, text in enumerate(self.texts) if text is None]):
            return None
        what = (
            "the query" if self.query is None else f"{len(unread)} of the documents (the first is at index {unread[0]})"
        )
        return f"The {reader} cannot read {what}: it reads English text only."


def _read(text: str, knows: Callable[[str], bool]) -> tuple[str | None, str]:
    cleaned = clean(text)
    return (text, cleaned) if is_readable(cleaned, knows) else (None, "")


def is_readable(text: str, knows: Callable[[str], bool]) -> bool:
    """Whether a model that `knows` certain characters can read a cleaned text."""
    letters = {character: count for character, count in Counter(text).items() if character.isalpha()}
    unknown = sum(count for letter, count in letters.items() if not (_is_latin(letter) and knows(letter)))
    return unknown <= _MOST_UNKNOWN_LETTERS * sum(letters.values()) and not _is_clearly_foreign(text)


def _is_latin(letter: str) -> bool:
    """BART has bytes for every script and T5 has some Cyrillic, but neither was taught to read them."""
    return unicodedata.name(letter, "").startswith("LATIN")


def _is_clearly_foreign(text: str) -> bool:
    words = _PROSE_WORD.findall(_sample(text))
    # Names say little about the language around them.
    words = [word.lower() for i, word in enumerate(words) if i == 0 or not (word[0].isupper() and word.isascii())]
    if not words:
        return False
    prose = f" {' '.join(words)} "
    ranking = language_identifier().rank(prose)
    lead = (ranking[0][1] - dict(ranking)["en"]) / math.sqrt(len(prose))
    # English keywords, Latin medical terms included, stay under 5, and a short foreign sentence is near 10.
    return bool(lead > (5 if len(words) >= 3 else 10))


def _sample(text: str) -> str:
    """The whole of a short text; the start, middle and end of a long one."""
    size = _SAMPLE_CHARACTERS
    if len(text) <= 3 * size:
        return text
    return " ".join(text[start : start + size] for start in (0, (len(text) - size) // 2, len(text) - size))


@cache
def language_identifier() -> Any:
    """Our own identifier, so that the host's py3langid settings cannot change a verdict."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
