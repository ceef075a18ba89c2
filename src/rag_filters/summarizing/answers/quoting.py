"""Answering a question with the units of text that the filter attended to."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from rag_filters.summarizing.answers.evidence import Evidence
from rag_filters.summarizing.results import Citation, SummarySentence
from rag_filters.text.quotations import quotations
from rag_filters.text.scripts import word_count
from rag_filters.text.units import Excerpt, Outline
from rag_filters.text.words import stems

# A run starts at one of so many segments with most attention.
_STARTS = 40

# Attention spills onto a neighbour however short it is, so each segment must bring as much as this many words.
_LEAST_CHARGED = 6


class Terms(NamedTuple):
    """What a quotation must be worth, in shares of the filter's attention.

    Attributes:
        words: The most in all. The first unit is quoted whatever its size.
        per_word: What each word must bring.
        further: What each quotation after the first must bring on top of that.
        other_part: The same for one that has words of the question which those before it lack.
        temperature: A document's share of the attention falls by a factor of e with each such step of its raw score.
    """

    words: int
    per_word: float
    further: float
    other_part: float
    temperature: float = 0.7


def quote(
    topic: Sequence[str], texts: Sequence[str], evidence: Sequence[Evidence], terms: Terms
) -> list[SummarySentence]:
    """The run of units that is worth most, with all that it needs, and then each further one that is worth enough."""
    outlines = {one.source: Outline(texts[one.source]) for one in evidence}
    masses = _masses(outlines, evidence, terms.temperature)
    said = {(source, at): " ".join(outlines[source].part(at).split()) for source, at in masses}
    sizes = {source: [word_count(own.part(at)) for at in range(len(own.segments))] for source, own in outlines.items()}
    taken: dict[int, set[int]] = {}
    room, unmet = terms.words, set(topic)
    asked = cache(lambda source, at: set(topic).intersection(stems(outlines[source].part(at))))

    def offers(source: int, first: int) -> Iterator[tuple[float, int, int, set[int]]]:
        excerpt = Excerpt(outline := outlines[source])
        for last in range(first, len(outline.segments)):
            excerpt.add([last])
            new = excerpt.parts - taken.get(source, set())
            words = sum(sizes[source][at] for at in new)
            if words > room and (taken or last > first):
                return
            charged = sum(max(sizes[source][at], _LEAST_CHARGED) for at in new)
            worth = sum(masses.get((source, at), 0) for at in new) - terms.per_word * charged
            if taken:
                worth -= terms.other_part if any(asked(source, at) & unmet for at in new) else terms.further
            yield worth, source, words, new

    while masses:
        starts = nlargest(_STARTS, masses, key=masses.__getitem__)
        best = max((offer for start in starts for offer in offers(*start)), key=lambda offer: offer[0], default=None)
        if best is None or (taken and best[0] <= 0):
            break
        _, source, words, new = best
        taken.setdefault(source, set()).update(new)
        room, unmet = room - words, unmet.difference(*(asked(source, at) for at in new))
        # Overlapping chunks repeat each other.
        known = {said.get((source, at)) for at in new}
        masses = {place: mass for place, mass in masses.items() if said[place] not in known}
    content = (outlines[source].segments[at] for source, parts in taken.items() for at in parts)
    several = len({one.headings for one in content if one.kind != "heading"}) > 1
    return [
        SummarySentence(one.text, True, (Citation(source, one.start, one.end),), one.gap)
        for source, parts in taken.items()
        for one in quotations(outlines[source], parts, several)
    ]


def _masses(
    outlines: Mapping[int, Outline], evidence: Sequence[Evidence], temperature: float
) -> dict[tuple[int, int], float]:
    """Each segment's share of all the attention."""
    raw = np.array([one.raw_score for one in evidence])
    shares = np.exp((raw - raw.max()) / temperature)
    masses: dict[tuple[int, int], float] = {}
    for one, share in zip(evidence, shares / shares.sum(), strict=True):
        sums = np.array(one.attention.sums([part.start for part in outlines[one.source].segments]))
        for at in np.flatnonzero(sums).tolist():
            masses[one.source, at] = masses.get((one.source, at), 0) + share * sums[at] / sums.sum()
    return masses
