"""What the filter made of the sources, and what that says of each sentence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rag_filters.filtering.attention import Attention
from rag_filters.summarizing.results import Citation

# The share of the attention that any sentence is granted, chosen on the validation sets.
_LEAST_SHARE = 0.01


class Evidence(NamedTuple):
    """What the filter made of the source with this number, or of a part of it."""

    source: int
    raw_score: float
    attention: Attention


def gains(read: Sequence[Evidence], places: Sequence[Citation]) -> list[float]:
    """Each sentence's log odds: the raw score of its text, and its share of the attention there.

    One that was not read counts as an unheeded part of the worst text.

    >>> read = [Evidence(0, 2.0, Attention((0, 9), (99.0, 1.0))), Evidence(1, -1.0, Attention((0,), (1.0,)))]
    >>> [round(one, 1) for one in gains(read, [Citation(0, 0, 8), Citation(0, 9, 20), Citation(0, 50, 60)])]
    [2.0, -1.9, -5.6]
    """
    worst = min((one.raw_score for one in read if one.attention.weights), default=0.0)
    found = [worst + math.log(_LEAST_SHARE)] * len(places)
    for source, raw_score, attention in read:
        total = sum(attention.weights)
        for at, place in enumerate(places):
            if place.index == source and (weight := attention.between(place.start, place.end)):
                found[at] = max(found[at], raw_score + math.log(weight / total + _LEAST_SHARE))
    return found
