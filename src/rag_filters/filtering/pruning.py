"""Keeping the parts of a document that the scorer attended to, with what they need to be understood."""

import re
from collections.abc import Sequence
from itertools import pairwise

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.selection import Cut
from rag_filters.text.lines import Span
from rag_filters.text.units import Excerpt, Outline

_LEAST_WORTH = 0.1
_FOLLOWER = 0.5
# Under a budget, each cut of a document is this much longer than the one before, which bounds their number.
_GROWTH = 1.05

_GAP = "[...]"


def cuts(text: str, attention: Attention, score: float, graded: bool = False) -> list[Cut]:
    """What pruning leaves of a document. With `graded`, shorter cuts stand in front, from its best unit alone up."""
    if not any(attention.weights):
        return [Cut((), score)]
    outline = Outline(text)
    worth = worths(outline, attention, score)
    ranked = sorted(range(len(worth)), key=lambda at: -worth[at])
    chosen = ranked[: max(1, sum(one >= _LEAST_WORTH for one in worth))]
    excerpt, found, size = Excerpt(outline), [], 0
    for at in chosen:
        excerpt.add([at])
        if graded and excerpt.characters > _GROWTH * size:
            found.append(Cut(excerpt.spans, worth[at]))
            size = excerpt.characters
    return found if size == excerpt.characters else [*found, Cut(excerpt.spans, worth[chosen[-1]])]


def worths(outline: Outline, attention: Attention, score: float) -> list[float]:
    """How much each segment matters, up to the document's score."""
    sums = attention.sums([one.start for one in outline.segments])
    best = max(sums)
    return [score * max(own, _FOLLOWER * before) / best for before, own in pairwise([0, *sums])]


def joined(text: str, spans: Sequence[Span]) -> str:
    r"""The spans' text, with a mark in each gap that leaves tables and lines whole.

    >>> joined("One. Two. Three.", [(0, 4), (10, 16)]), joined("|a|\n|b|\n|c|", [(0, 3), (8, 11)])
    ('One. [...] Three.', '|a|\n| [...] |\n|c|')
    """
    parts = [text[spans[0][0] : spans[0][1]]]
    for (_, end), (start, last) in pairwise(spans):
        lines = re.split(r"\r\n?|\n", text[end:start])
        if len(lines) == 1:
            mark = f" {_GAP} "
        elif len(lines) > 2 and all("|" in line for line in lines[1:-1]) and "|" in text[start:last].splitlines()[0]:
            mark = f"\n| {_GAP} |\n"
        else:
            mark = f"\n\n{_GAP}\n\n"
        parts += [mark, text[start:last]]
    return "".join(parts)
