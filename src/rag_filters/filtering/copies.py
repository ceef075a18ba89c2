"""Finding duplicates and near-duplicates among the documents of a list.

No rule can tell a synonym from an opposite, so the words must match exactly. Texts that differ in a number or a
negation are therefore never copies, in any language.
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

# A text is a near-copy of a longer one that adds whole sentences around it, if it has this share of the longer's words.
_MIN_SHARE = 0.7
_OPENING_WORDS = 6
# Bounds the work on a list whose texts all start with the same words.
_MAX_COMPARED = 32
_TYPOGRAPHY = str.maketrans("\u2018\u2019“”\u2010\u2013\u2014\u2212", "''\"\"----")
_DECORATION = "\"'*_`#•"
_PUNCTUATION = ".,;:!。、\u060c\u061b\u06d4\u0964"
# Words whose case is ignored. Flags and units keep theirs, to tell -v from -V, and 5 mW from 5 MW.
_PLAIN_WORD = re.compile(r"(?<![\w-])(?:(?<!\d )[^\W\d]+|[^\W\d]{4,})")


class Copies(NamedTuple):
    """Documents with the same words share a `kind`. `within` lists the kinds that contain this one and little else."""

    kind: int
    within: tuple[int, ...] = ()


class _Text(NamedTuple):
    heading: str
    words: tuple[str, ...]


def find_copies(passages: Sequence[Passage]) -> list[Copies]:
    """Compare documents, apart from their case, spacing, emphasis and sentence punctuation."""
    kinds: dict[_Text, int] = {}
    texts = [_Text(clean(passage.heading).casefold(), _words(passage.text)) for passage in passages]
    boundaries: list[set[int]] = []
    openings: dict[tuple[str, ...], list[tuple[_Text, int]]] = defaultdict(list)
    for text, passage in zip(texts, passages, strict=True):
        if text not in kinds:
            kinds[text] = len(kinds)
            sizes = (len(_words(passage.text[segment.start : segment.end])) for segment in split(passage.text))
            boundaries.append({0, *accumulate(sizes)})
            for start in boundaries[-1]:
                openings[text.words[start : start + _OPENING_WORDS]].append((text, start))

    def contains(other: _Text, start: int, text: _Text) -> bool:
        end = start + len(text.words)
        return (
            other != text
            and text.heading in ("", other.heading)
            and len(text.words) >= _MIN_SHARE * len(other.words)
            and end in boundaries[kinds[other]]
            and other.words[start:end] == text.words
            and not any(map(str.isdigit, "".join(other.words[:start] + other.words[end:])))
        )

    def within(text: _Text) -> tuple[int, ...]:
        others = openings[text.words[:_OPENING_WORDS]][:_MAX_COMPARED]
        return tuple(kinds[other] for other, start in others if contains(other, start, text))

    copies = {text: Copies(kind, within(text)) for text, kind in kinds.items()}
    # Images and blank texts have no words, and are no copies of each other.
    return [copies[text] if text.words else Copies(-1 - index) for index, text in enumerate(texts)]


def _words(text: str) -> tuple[str, ...]:
    folded = _PLAIN_WORD.sub(lambda word: word[0].casefold(), clean(text).translate(_TYPOGRAPHY))
    return tuple(
        filter(None, (word.lstrip(_DECORATION).rstrip(_DECORATION + _PUNCTUATION) for word in spaced(folded).split()))
    )
