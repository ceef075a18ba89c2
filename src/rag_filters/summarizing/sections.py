"""Cutting a long source into sections for the filter.

Read as one document, a long text loses its headings after the first window, and its score is marked down for having
many windows. A question on it would be declined where the same question on its chunks is answered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import Evidence
from rag_filters.passages import Citation, Passage
from rag_filters.text.segments import split

# A retriever's chunk stays whole, so that a filter's reading of it is used again. A section fits one window.
_LONGEST_WHOLE, _LONGEST_SECTION, _SHORTEST_SECTION = 6000, 1400, 300

# Where a part of a source lies, and that part as the filter reads it.
Section = tuple[Citation, Passage]


def cut_sections(passages: Sequence[Passage]) -> Iterator[Section]:
    """Cover every passage. A section starts at a heading where it can, and carries those above it."""
    for index, passage in enumerate(passages):
        if len(passage.text) <= _LONGEST_WHOLE:
            yield Citation(index, 0, len(passage.text)), passage
            continue
        segments, first = split(passage.text), 0
        for last, following in enumerate([*segments[1:], None]):
            start, end = segments[first].start, segments[last].end
            headed = following and following.kind == "heading" and end - start >= _SHORTEST_SECTION
            if (
                not following
                or headed
                or (following.end - start > _LONGEST_SECTION and segments[last].kind != "heading")
            ):
                above = segments[first].headings[: -1 if segments[first].kind == "heading" else None]
                yield (
                    Citation(index, start, end),
                    replace(passage, text=passage.text[start:end], section=(*passage.section, *above)),
                )
                first = last + 1


def in_source(found: Evidence, sections: Sequence[Section]) -> Evidence:
    """What the filter made of a section, by its source's index and offsets."""
    place, attention = sections[found.source][0], found.attention
    return Evidence(
        place.index, found.raw_score, Attention(tuple(at + place.start for at in attention.starts), attention.weights)
    )
