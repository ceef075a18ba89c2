"""Okapi BM25 over a fixed collection."""

import math
import re
from collections import Counter
from collections.abc import Iterable

_K1, _B = 1.2, 0.75


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class BM25:
    """Scores the texts of a collection against queries.

    >>> index = BM25(["a kiln", "an otter"])
    >>> round(index.score("Kiln?", "a kiln"), 3), index.score("Kiln?", "an otter")
    (0.693, 0.0)
    """

    def __init__(self, texts: Iterable[str]) -> None:
        """Count the collection's words. A repeated text counts once."""
        self._counts = {text: Counter(_words(text)) for text in texts}
        self._holders = Counter(word for counts in self._counts.values() for word in counts)
        self._mean_length = sum(counts.total() for counts in self._counts.values()) / len(self._counts) or 1.0

    def score(self, query: str, text: str) -> float:
        """The score of one of the collection's texts."""
        counts = self._counts[text]
        damping = _K1 * (1 - _B + _B * counts.total() / self._mean_length)
        return math.fsum(self._rarity(w) * counts[w] * (_K1 + 1) / (counts[w] + damping) for w in _words(query))

    def _rarity(self, word: str) -> float:
        return math.log((len(self._counts) + 1) / (self._holders[word] + 0.5))
