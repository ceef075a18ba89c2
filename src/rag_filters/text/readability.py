"""Telling whether a model can read a text at all. A score for text that it cannot read would be noise."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import regex

from rag_filters.passages import OpaquePassage, Passage
from rag_filters.text.cleaning import blocks, clean
from rag_filters.text.words import word_count

_MOST_UNKNOWN_LETTERS = 0.3
_SAMPLE_CHARACTERS = 500
_OTHER_LANGUAGES = {
    "model": "For other languages, use the model 'multilingual'.",
    "summarizer": "In other languages, the model 'multilingual' quotes answers, but writes and checks nothing.",
}
# The share of a text's letters that must be English prose, for the rest to be taken as its translation.
_LEAST_ENGLISH = 0.2
# A smaller share of foreign words in front is an epigraph. A line of fewer words is too short to tell its language.
_LEAST_FOREIGN, _FEWEST_WORDS = 0.1, 5
_NAME = regex.compile(r"\b\p{Lu}\p{Ll}+")
_LINE_OR_SENTENCE = re.compile(r"(?:[^\r\n.?!。]|[.?!](?!\s))*+(?:.\s*+|\Z)", re.DOTALL)
# A word of prose stands between spaces and sentence punctuation, which leaves out most of code and JSON.
_PROSE_WORD = re.compile(r"(?<![^\s(¿¡«“])[^\W\d_]+(?:['\u2019-][^\W\d_]+)*(?=[.,;:!?)»”]*(?:\s|$))")


@dataclass(frozen=True)
class ReadableText:
    """What a model can read of a request. The filter and the summarizer both start from this.

    Attributes:
        query: Cleaned, or None if it cannot be read. No document is read then.
        texts: Each document's body, or None if it cannot be read. Lines in another language may be blanked.
        cleaned: The same bodies as the model gets them, with "" for None.
        footed: The documents in another language whose English only trails behind, as a footer does.
    """

    query: str | None
    texts: list[str | None]
    cleaned: list[str]
    footed: frozenset[int] = frozenset()

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> "ReadableText":
        """Read for a model that `knows` certain characters."""
        query = clean(query)
        if not is_readable(query, knows):
            return cls(None, [None] * len(passages), [""] * len(passages))
        read = cache(lambda text: _read(text, knows))
        found = [(None, "", False) if isinstance(one, OpaquePassage) else read(one.text) for one in passages]
        footed = frozenset(index for index, (*_, has_footer) in enumerate(found) if has_footer)
        return cls(query, [text for text, *_ in found], [cleaned for _, cleaned, _ in found], footed)

    def without_footers(self) -> "ReadableText":
        """A footer says nothing of its document, so a document with no other English cannot be judged."""
        texts = [None if index in self.footed else text for index, text in enumerate(self.texts)]
        cleaned = ["" if index in self.footed else text for index, text in enumerate(self.cleaned)]
        return replace(self, texts=texts, cleaned=cleaned)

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
        return f"The {reader} cannot read {what}: it reads English text only. {_OTHER_LANGUAGES[reader]}"


def _read(text: str, knows: Callable[[str], bool]) -> tuple[str | None, str, bool]:
    """A text, its cleaned form, and whether its English is a footer. Foreign lines are blanked, so offsets stay."""
    cleaned = clean(text)
    readable = is_readable(cleaned, knows)
    opening = next(filter(_is_sentence, _LINE_OR_SENTENCE.findall(text[: 4 * _SAMPLE_CHARACTERS])), "")
    opens_in_english = is_readable(clean(opening), knows)
    if readable and opens_in_english:
        return text, cleaned, False
    parts = [(one, is_readable(clean(one), knows)) for one in _LINE_OR_SENTENCE.findall(text)]
    footed = not opens_in_english and _english_trails([part for part in parts if _is_sentence(part[0])])
    if readable:
        return text, cleaned, footed
    english = "".join(one if known else re.sub(r"\S", " ", one) for one, known in parts)
    own = clean(english)
    prose = _PROSE_WORD.findall(own)
    # A foreign page has commands and short lines too, which pass one by one.
    if (
        sum(map(len, prose)) > _LEAST_ENGLISH * sum(map(str.isalpha, cleaned))
        and _foreign_lead(_common_words(prose[:300])) == 0
    ):
        return english, own, footed
    return None, "", False


def _is_sentence(text: str) -> bool:
    return word_count(" ".join(_PROSE_WORD.findall(text)) if text.isascii() else text) >= _FEWEST_WORDS


def _english_trails(sentences: Sequence[tuple[str, bool]]) -> bool:
    """Whether a fair part of a text is foreign, and nearly all of its English sentences come after that part."""
    sizes = [(word_count(text), english) for text, english in sentences]
    last_foreign = max((at for at, (_, english) in enumerate(sizes) if not english), default=0)
    before, after = (
        sum(size for size, english in some if english) for some in (sizes[:last_foreign], sizes[last_foreign:])
    )
    foreign = sum(size for size, english in sizes if not english)
    return foreign > _LEAST_FOREIGN * (foreign + before + after) and 3 * before < after


def is_readable(text: str, knows: Callable[[str], bool]) -> bool:
    """Whether a model that `knows` certain characters can read a cleaned text. Names do not count."""
    sample = _sample(text)
    words = _common_words(_PROSE_WORD.findall(sample))
    counts: Counter[str] = Counter()
    for block in blocks(text):
        counts.update(_NAME.sub("", block) if len(words) > 1 else block)
    letters = {character: count for character, count in counts.items() if character.isalpha()}
    unknown = sum(count for letter, count in letters.items() if not (_is_latin(letter) and knows(letter)))
    # English keywords, Latin medical terms included, stay under 5, and a short foreign sentence is near 10.
    most = 5 if len(words) >= 3 else 10
    return unknown <= _MOST_UNKNOWN_LETTERS * sum(letters.values()) and _foreign_lead(words) <= most


def _is_latin(letter: str) -> bool:
    """BART has bytes for every script and T5 has some Cyrillic, but neither was taught to read them."""
    return unicodedata.name(letter, "").startswith("LATIN")


def _common_words(words: Sequence[str]) -> list[str]:
    """Those that are no names. The first has a capital anyway, so it is a name only if it looks like a foreign one."""
    named = bool(words) and not words[0].isascii() and (len(words[0]) > 4 or "".join(words[1:2]).istitle())
    return [word.lower() for at, word in enumerate(words) if not (word[0].isupper() and (at or named))]


def _foreign_lead(words: Sequence[str]) -> float:
    """How far the likeliest language is ahead of English."""
    if not words:
        return 0.0
    prose = f" {' '.join(words)} "
    ranking = language_identifier().rank(prose)
    return float(ranking[0][1] - dict(ranking)["en"]) / math.sqrt(len(prose))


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


class AnyLanguageText(ReadableText):
    """Asks nothing of a text's language or script."""

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> ReadableText:
        """Read for a model that `knows` certain characters."""

        @cache
        def read(text: str) -> str | None:
            letters = Counter(filter(str.isalpha, cleaned := clean(text)))
            unknown = sum(count for letter, count in letters.items() if not knows(letter))
            return cleaned if unknown <= _MOST_UNKNOWN_LETTERS * letters.total() else None

        asked = read(query)
        found = [None if asked is None or isinstance(one, OpaquePassage) else read(one.text) for one in passages]
        texts = [None if cleaned is None else one.text for one, cleaned in zip(passages, found, strict=True)]
        return cls(asked, texts, [cleaned or "" for cleaned in found])

    def problem(self, reader: str) -> str | None:
        """A sentence on what the named reader leaves out, if anything."""
        said = super().problem(reader)
        return said and f"{said.partition(':')[0]}: it reads only text in the letters that its tokenizer has."
