"""Keeping the parts of a document that the scorer attended to, with what they need to be understood."""

import re
import sys
from collections.abc import Sequence
from itertools import pairwise

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.scoring import PRUNING_BAR
from rag_filters.filtering.selection import Cut
from rag_filters.passages import Passage
from rag_filters.text.lines import Span
from rag_filters.text.pages import read_page
from rag_filters.text.units import Excerpt, Outline

# The pruning bar holds in a document that scores this or more. Below, it rises with the cube, so that less is kept.
_LIKELY = 0.7
# A rule's exception follows it, so a segment has at least these shares of the one before it and the one after.
_FROM_BEFORE, _FROM_AFTER = 0.5, 0.3
# Added to each length, so that a scrap of a word or two does not come out densest.
_PADDING = 20
# Under a budget, each cut of a document is this much longer than the one before, which bounds their number.
_GROWTH = 1.05

_GAP = "[...]"


def cuts(text: str, attention: Attention, score: float, graded: bool = False, bar: float = PRUNING_BAR) -> list[Cut]:
    """What pruning leaves of a document. With `graded`, shorter cuts stand in front, from its best unit alone up."""
    if not any(attention.weights):
        return [Cut((), score)]
    page = read_page(Passage(text))
    outline = Outline(page.passage.text)
    places = [page.origin(one.start, one.end) for one in outline.segments]
    sums = (
        [attention.between(*place) for place in places] if page.has_markup else attention.sums([a for a, _ in places])
    )
    # Where most of the attention is on scripts, comments or tags, those are what the query is about.
    if 2 * sum(sums) <= attention.between(page.front_matter_end, len(text)):
        return [Cut((), score)]

    def cut(worth: float) -> Cut:
        """Front matter names the document, so it stays."""
        spans = [page.origin(*span) for span in excerpt.spans]
        if front := len(text[: page.front_matter_end].rstrip()):
            spans[:1] = [(0, front), spans[0]] if text[front : spans[0][0]].strip() else [(0, spans[0][1])]
        return Cut(tuple(spans), worth)

    score = max(score, sys.float_info.epsilon)
    worth = worths(outline, sums, score)
    ranked = sorted(range(len(worth)), key=lambda at: -worth[at])
    chosen = ranked[: max(1, sum(one * min(score / _LIKELY, 1) ** 3 > score * bar for one in worth))]
    excerpt, found, size = Excerpt(outline), [], 0
    for at in chosen:
        excerpt.add([at])
        if graded and excerpt.characters > _GROWTH * size:
            found.append(cut(worth[at]))
            size = excerpt.characters
    return found if size == excerpt.characters else [*found, cut(worth[chosen[-1]])]


def worths(outline: Outline, sums: Sequence[float], score: float) -> list[float]:
    """How much each segment matters, going by its sum of attention, up to the document's score."""
    dense = [0, *(own / (one.end - one.start + _PADDING) for own, one in zip(sums, outline.segments, strict=True)), 0]
    scale = score / max(dense)
    return [
        scale * max(_FROM_BEFORE * dense[at], dense[at + 1], _FROM_AFTER * dense[at + 2]) for at in range(len(sums))
    ]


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
