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

# Below this document score, the pruning threshold rises by the cube of (this / score), so that less is kept.
_CONFIDENT_SCORE = 0.7
# A segment gets at least these shares of the previous and the next one's density. A rule's exception follows the rule.
_PREVIOUS_SHARE, _NEXT_SHARE = 0.1, 0.05
# Added to each segment's length, so that a fragment of a word or two does not get the highest attention density.
_PADDING = 20
# Under a budget, each cut of a document is this much longer than the one before, which bounds their number.
_GROWTH = 1.05

_GAP = "[...]"


def cuts(text: str, attention: Attention, score: float, graded: bool = False, bar: float = PRUNING_BAR) -> list[Cut]:
    """Prune a document. With `graded`, shorter cuts come before the final one, starting from its best unit alone."""
    if not any(attention.weights):
        return [Cut((), score)]
    page = read_page(Passage(text))
    outline = Outline(page.passage.text)
    places = [page.origin(segment.start, segment.end) for segment in outline.segments]
    sums = (
        [attention.between(*place) for place in places] if page.has_markup else attention.sums([a for a, _ in places])
    )
    # Where most of the attention is on scripts, comments or tags, those are what the query is about.
    if 2 * sum(sums) <= attention.between(page.front_matter_end, len(text)):
        return [Cut((), score)]

    def cut(worth: float) -> Cut:
        """The excerpt so far, as spans of the original text. Front matter names the document, so it is kept."""
        spans = [page.origin(*span) for span in excerpt.spans]
        if front := len(text[: page.front_matter_end].rstrip()):
            spans[:1] = [(0, front), spans[0]] if text[front : spans[0][0]].strip() else [(0, spans[0][1])]
        return Cut(tuple(spans), worth)

    score = max(score, sys.float_info.epsilon)
    worth = worths(outline, sums, score)
    ranked = sorted(range(len(worth)), key=lambda index: -worth[index])
    selected = ranked[: max(1, sum(value * min(score / _CONFIDENT_SCORE, 1) ** 3 > score * bar for value in worth))]
    excerpt, graded_cuts, size = Excerpt(outline), [], 0
    for index in selected:
        excerpt.add([index])
        if graded and excerpt.characters > _GROWTH * size:
            graded_cuts.append(cut(worth[index]))
            size = excerpt.characters
    return graded_cuts if size == excerpt.characters else [*graded_cuts, cut(worth[selected[-1]])]


def worths(outline: Outline, sums: Sequence[float], score: float) -> list[float]:
    """Each segment's importance, from its attention per character, scaled so that the best has the document's score."""
    density = [0, *(mass / (s.end - s.start + _PADDING) for mass, s in zip(sums, outline.segments, strict=True)), 0]
    scale = score / max(density)
    return [
        scale * max(_PREVIOUS_SHARE * density[i], density[i + 1], _NEXT_SHARE * density[i + 2])
        for i in range(len(sums))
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
