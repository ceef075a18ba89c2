"""How much of the query a window holds word for word, which is what identifiers and keywords need."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from rag_filters.filtering.focused.windows import Window
from rag_filters.models.vocabulary import Vocabulary, token_rarity

OVERLAP_FEATURES = 5

_STEM_LETTERS = 5
_LONGEST_WORD = 20
_ENDING = re.compile(r"(?<=...)(?:ings?|ed|es|e|s)$")
_RAREST_WORD = 6.0


def word_overlap(windows: Sequence[Window], vocabulary: Vocabulary) -> list[list[float]]:
    """Five figures for each window, with rare query words counting most.

    They are the share of the query that is found exactly, loosely and as word pairs, and the amount that
    is found and that is missing.
    """
    queries: dict[tuple[int, ...], tuple[list[str], list[float]]] = {}
    rows = []
    for window in windows:
        ids = tuple(window.ids[window.query])
        if ids not in queries:
            words = _words(vocabulary.decode(ids))
            rarities = [min(sum(map(token_rarity, vocabulary.encode(word))) / _RAREST_WORD, 1) for word in words]
            queries[ids] = words, rarities
        rows.append(_overlap(*queries[ids], _words(vocabulary.decode(window.ids[window.text]))))
    return rows


def _overlap(query: list[str], rarities: list[float], text: list[str]) -> list[float]:
    words, pairs = set(text), set(pairwise(text))
    forms = set().union(*map(_forms, words))
    exact = sum(rarity for word, rarity in zip(query, rarities, strict=True) if word in words)
    found = sum(rarity for word, rarity in zip(query, rarities, strict=True) if not forms.isdisjoint(_forms(word)))
    pair_rarities = list(map(min, pairwise(rarities)))
    paired = sum(rarity for pair, rarity in zip(pairwise(query), pair_rarities, strict=True) if pair in pairs)
    total = sum(rarities) or 1.0
    shares = [exact / total, found / total, paired / (sum(pair_rarities) + 1)]
    return [*shares, math.log1p(found) / 2, math.log1p(total - found) / 2]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _forms(word: str) -> set[str]:
    """Keys that a word shares with its inflections and misspellings. Anything with a digit must match exactly.

    >>> [bool(_forms("fired") & _forms(other)) for other in ("fierd", "firing", "fird", "otter")]
    [True, True, True, False]
    """
    if len(word) < 4 or not word.isalpha():
        return {word}
    word = word[:_LONGEST_WORD]
    return {word, _ENDING.sub("", word)[:_STEM_LETTERS], *(word[:i] + word[i + 1 :] for i in range(1, len(word)))}
