"""Telling whether a model can read a text at all. A score for text that it cannot read would be noise."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

_MOST_UNKNOWN_LETTERS = 0.3
_SAMPLE_CHARACTERS = 500
# A word of prose stands between spaces and sentence punctuation, which leaves out most of code and JSON.
_PROSE_WORD = re.compile(r"(?<![^\s(¿¡«“])[^\W\d_]+(?:['\u2019-][^\W\d_]+)*(?=[.,;:!?)»”]*(?:\s|$))")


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
