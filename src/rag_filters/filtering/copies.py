"""Finding the documents of a list that say nothing which another does not.

No rule can tell a synonym from an opposite, so no word may differ. That keeps apart texts that differ in a figure or
a negation, in any language.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.segments import split
from rag_filters.text.words import spaced

# A text is a near-copy of one that adds whole sentences around it, if it makes up this share of that one's words.
_LEAST_SHARE = 0.7
_OPENING_WORDS = 6
# Bounds the work on a list whose texts all open alike.
_MOST_COMPARED = 32
_TYPOGRAPHY = str.maketrans("\u2018\u2019“”\u2010\u2013\u2014\u2212", "''\"\"----")
_DECORATION = "\"'*_`#•"
_STOPS = ".,;:!。、\u060c\u061b\u06d4\u0964"
# Case tells flags and units apart: -v from -V, and 5 mW from 5 MW.
_PLAIN_WORD = re.compile(r"(?<![\w-])(?:(?<!\d )[^\W\d]+|[^\W\d]{4,})")


class Copies(NamedTuple):
    """Documents with the same words are of one `kind`. `within` are the kinds that hold this one and little else."""

    kind: int
    within: tuple[int, ...] = ()


class _Text(NamedTuple):
    heading: str
    words: tuple[str, ...]


def find_copies(passages: Sequence[Passage]) -> list[Copies]:
    """Compare documents, apart from their case, spacing, emphasis and sentence punctuation."""
    kinds: dict[_Text, int] = {}
    texts = [_Text(clean(one.heading).casefold(), _words(one.text)) for one in passages]
    edges: list[set[int]] = []
    openings: dict[tuple[str, ...], list[tuple[_Text, int]]] = defaultdict(list)
    for text, passage in zip(texts, passages, strict=True):
        if text not in kinds:
            kinds[text] = len(kinds)
            sizes = (len(_words(passage.text[one.start : one.end])) for one in split(passage.text))
            edges.append({0, *accumulate(sizes)})
            for start in edges[-1]:
                openings[text.words[start : start + _OPENING_WORDS]].append((text, start))

    def holds(other: _Text, start: int, text: _Text) -> bool:
        end = start + len(text.words)
        return (
            other != text
            and text.heading in ("", other.heading)
            and len(text.words) >= _LEAST_SHARE * len(other.words)
            and end in edges[kinds[other]]
            and other.words[start:end] == text.words
            and not any(map(str.isdigit, "".join(other.words[:start] + other.words[end:])))
        )

    def within(text: _Text) -> tuple[int, ...]:
        others = openings[text.words[:_OPENING_WORDS]][:_MOST_COMPARED]
        return tuple(kinds[other] for other, start in others if holds(other, start, text))

    found = {text: Copies(kind, within(text)) for text, kind in kinds.items()}
    # Images and blank texts have no words, and are no copies of each other.
    return [found[text] if text.words else Copies(-1 - index) for index, text in enumerate(texts)]


def _words(text: str) -> tuple[str, ...]:
    folded = _PLAIN_WORD.sub(lambda word: word[0].casefold(), clean(text).translate(_TYPOGRAPHY))
    return tuple(
        filter(None, (word.lstrip(_DECORATION).rstrip(_DECORATION + _STOPS) for word in spaced(folded).split()))
    )
