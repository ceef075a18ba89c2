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

_MAX_UNKNOWN_SHARE = 0.3
_SAMPLE_CHARACTERS = 500
_LANGUAGE_HINTS = {
    "model": "For other languages, use the model 'multilingual'.",
    "summarizer": "In other languages, the model 'multilingual' quotes answers, but writes and checks nothing.",
}
# The share of a text's letters that must be English prose, for the rest to be taken as its translation.
_MIN_ENGLISH_SHARE = 0.2
# A smaller share of foreign words at the start is an epigraph. A line of fewer words is too short to tell its language.
_MIN_FOREIGN_SHARE, _MIN_WORDS = 0.1, 5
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
        footed: The documents in another language whose only English comes at the end, as in a footer.
    """

    query: str | None
    texts: list[str | None]
    cleaned: list[str]
    footed: frozenset[int] = frozenset()

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> "ReadableText":
        """Keep what a model can read. `knows` says whether the model has a character."""
        query = clean(query)
        if not is_readable(query, knows):
            return cls(None, [None] * len(passages), [""] * len(passages))
        read = cache(lambda text: _read(text, knows))
        results = [(None, "", False) if isinstance(p, OpaquePassage) else read(p.text) for p in passages]
        footed = frozenset(index for index, (*_, has_footer) in enumerate(results) if has_footer)
        return cls(query, [text for text, *_ in results], [cleaned for _, cleaned, _ in results], footed)

    def without_footers(self) -> "ReadableText":
        """Mark documents whose only English is a footer as unreadable, since a footer says nothing of its document."""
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
        return f"The {reader} cannot read {what}: it reads English text only. {_LANGUAGE_HINTS[reader]}"


def _read(text: str, knows: Callable[[str], bool]) -> tuple[str | None, str, bool]:
    """A text, its cleaned form, and whether its English is a footer. Foreign lines are blanked to keep offsets."""
    cleaned = clean(text)
    readable = is_readable(cleaned, knows)
    opening = next(filter(_is_sentence, _LINE_OR_SENTENCE.findall(text[: 4 * _SAMPLE_CHARACTERS])), "")
    opens_in_english = is_readable(clean(opening), knows)
    if readable and opens_in_english:
        return text, cleaned, False
    parts = [(part, is_readable(clean(part), knows)) for part in _LINE_OR_SENTENCE.findall(text)]
    has_footer = not opens_in_english and _english_trails([part for part in parts if _is_sentence(part[0])])
    if readable:
        return text, cleaned, has_footer
    english = "".join(part if is_english else re.sub(r"\S", " ", part) for part, is_english in parts)
    cleaned_english = clean(english)
    prose = _PROSE_WORD.findall(cleaned_english)
    # A foreign page has commands and short lines too, which each pass as English, so check them together.
    if (
        sum(map(len, prose)) > _MIN_ENGLISH_SHARE * sum(map(str.isalpha, cleaned))
        and _foreign_lead(_common_words(prose[:300])) == 0
    ):
        return english, cleaned_english, has_footer
    return None, "", False


def _is_sentence(text: str) -> bool:
    return word_count(" ".join(_PROSE_WORD.findall(text)) if text.isascii() else text) >= _MIN_WORDS


def _english_trails(sentences: Sequence[tuple[str, bool]]) -> bool:
    """Whether a fair part of a text is foreign, and nearly all of its English sentences come after that part."""
    sizes = [(word_count(text), english) for text, english in sentences]
    last_foreign = max((index for index, (_, english) in enumerate(sizes) if not english), default=0)
    before, after = (
        sum(size for size, english in half if english) for half in (sizes[:last_foreign], sizes[last_foreign:])
    )
    foreign = sum(size for size, english in sizes if not english)
    return foreign > _MIN_FOREIGN_SHARE * (foreign + before + after) and 3 * before < after


def is_readable(text: str, knows: Callable[[str], bool]) -> bool:
    """Whether a model that `knows` certain characters can read a cleaned text. Names do not count."""
    sample = _sample(text)
    words = _common_words(_PROSE_WORD.findall(sample))
    counts: Counter[str] = Counter()
    for block in blocks(text):
        counts.update(_NAME.sub("", block) if len(words) > 1 else block)
    letters = {character: count for character, count in counts.items() if character.isalpha()}
    unknown = sum(count for letter, count in letters.items() if not (_is_latin(letter) and knows(letter)))
    # The lead is under 5 for English keywords, even Latin medical terms, and near 10 for a short foreign sentence.
    max_lead = 5 if len(words) >= 3 else 10
    return unknown <= _MAX_UNKNOWN_SHARE * sum(letters.values()) and _foreign_lead(words) <= max_lead


def _is_latin(letter: str) -> bool:
    """Whether a letter is Latin. BART has bytes for all scripts and T5 some Cyrillic, but neither learnt them."""
    return unicodedata.name(letter, "").startswith("LATIN")


def _common_words(words: Sequence[str]) -> list[str]:
    """The words that are not names. The first has a capital anyway, so it is a name only if it looks foreign."""
    first_is_name = bool(words) and not words[0].isascii() and (len(words[0]) > 4 or "".join(words[1:2]).istitle())
    return [word.lower() for index, word in enumerate(words) if not (word[0].isupper() and (index or first_is_name))]


def _foreign_lead(words: Sequence[str]) -> float:
    """How far the likeliest language scores above English, scaled by the square root of the length."""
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
    """Accepts any language or script, as long as the model knows most of the letters."""

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> ReadableText:
        """Read for a model that `knows` certain characters."""

        @cache
        def read(text: str) -> str | None:
            letters = Counter(filter(str.isalpha, cleaned := clean(text)))
            unknown = sum(count for letter, count in letters.items() if not knows(letter))
            return cleaned if unknown <= _MAX_UNKNOWN_SHARE * letters.total() else None

        clean_query = read(query)
        results = [None if clean_query is None or isinstance(p, OpaquePassage) else read(p.text) for p in passages]
        texts = [None if cleaned is None else p.text for p, cleaned in zip(passages, results, strict=True)]
        return cls(clean_query, texts, [cleaned or "" for cleaned in results])

    def problem(self, reader: str) -> str | None:
        """A sentence on what the named reader leaves out, if anything."""
        message = super().problem(reader)
        return message and f"{message.partition(':')[0]}: it reads only text in the letters that its tokenizer has."
