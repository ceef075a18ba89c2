"""What a model can read when its languages are not known: text in the letters that it has tokens for."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from rag_filters.passages import OpaquePassage, Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import Legible

_MOST_UNKNOWN_LETTERS = 0.3


class OpenLegible(Legible):
    """Asks nothing of a text's language or script."""

    @classmethod
    def of(cls, query: str, passages: Sequence[Passage], knows: Callable[[str], bool]) -> Legible:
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
