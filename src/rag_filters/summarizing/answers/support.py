"""Finding the sentences that a written one rests on, and whether they bear it out.

The check compares words. It catches what is added, swapped or negated, but not every change of meaning.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.text.words import stem, stems, words

_MOST_CITED = 3
_LEAST_SHARE = 0.7
_NEGATION = re.compile(r"(?i:not?|never|none|nothing|nobody|neither|nor|cannot|without|\w+n['\u2019]t)")
# A summary may say that something was said, and join its sentences, in words of its own.
_REPORTING = frozenset(
    stems(
        """say said think thought believe mention suggest propose explain discuss discussion talk state point note add
        ask told tell team group meeting participants members story text paper authors according additionally also
        besides finally first lastly later meanwhile moreover furthermore next overall include"""
    )
)
_OPPOSITES = (
    "before/after more/less more/fewer above/below over/under always/never increase/decrease increase/reduce rose/fell "
    "higher/lower approved/rejected accepted/rejected allowed/forbidden open/closed won/lost maximum/minimum "
    "agreed/disagreed enable/disable"
)
_OPPOSITE_STEMS = [[stem(word) or word for word in pair.split("/")] for pair in _OPPOSITES.split()]


@dataclass(frozen=True)
class Support:
    """The closest source sentences, closest first, and the verdict."""

    cited: list[Sentence]
    supported: bool


class _Statement:
    """A sentence's content words, with its names and numbers among them."""

    def __init__(self, text: str, common: set[str]) -> None:
        written = words(text)
        self.all = {stem(word) or word.lower() for word in written}
        self.content: list[str] = []
        self.kinds: dict[str, str] = {}
        self.negated: set[str] = set()
        self.negative = False
        reach = 0
        for place, word in enumerate(written):
            # "No, ..." answers a question and negates nothing.
            if _NEGATION.fullmatch(word) and not (place == 0 and text.startswith(f"{word},")):
                self.negative, reach = True, 2
            elif key := stem(word):
                self.content.append(key)
                if reach:
                    self.negated.add(key)
                    reach -= 1
                if key[0].isdigit():
                    self.kinds[key] = "number"
                elif word[0].isupper() and (place or not (key in common or key in _REPORTING)):
                    self.kinds[key] = "name"

    def slots(self, key: str) -> set[tuple[str, str]]:
        """The words on either side of a name or number."""
        pairs = list(pairwise(self.content))
        return {("after", a) for a, b in pairs if b == key} | {("before", b) for a, b in pairs if a == key}

    def owned(self) -> set[tuple[str, str]]:
        """Each number with the last name in front of it."""
        pairs, name = set(), ""
        for key in self.content:
            if self.kinds.get(key) == "name":
                name = key
            elif name and key in self.kinds:
                pairs.add((name, key))
        return pairs


def find_support(text: str, sources: Sequence[Sentence]) -> Support:
    """Cover a sentence's content words with a few source sentences, and check it against those."""
    common = {stem(word) for one in sources for word in words(one.text) if word.islower()}
    claim = _Statement(text, common)
    needed = {key for key in claim.content if key in claim.kinds or key not in _REPORTING}
    pairs = set(pairwise(claim.content))
    known = {one: {*one.stems, *stems(one.label)} for one in sources}
    cited: list[Sentence] = []
    missing = set(needed)

    def gain(one: Sentence) -> tuple[float, int]:
        found = known[one] & missing
        # A sentence that shares one word with the claim is a coincidence.
        if not found or len(known[one] & needed) < min(2, len(needed)):
            return 0, 0
        in_a_row = len(pairs.intersection(pairwise(one.stems)))
        return len(found) + len(found & claim.kinds.keys()) / 2 + in_a_row / 4, -len(one.stems)

    while sources and len(cited) < _MOST_CITED and gain(best := max(sources, key=gain))[0]:
        cited.append(best)
        missing -= known[best]
    covered = bool(cited) and len(missing) <= (1 - _LEAST_SHARE) * len(needed) and missing.isdisjoint(claim.kinds)
    return Support(cited, covered and not _conflicts(claim, [_Statement(one.text, common) for one in cited]))


def _conflicts(claim: _Statement, cited: Sequence[_Statement]) -> bool:
    """Whether the sources, though they have the claim's words, say something else with them."""
    if claim.negative and not any(one.negated.intersection(claim.content) for one in cited):
        return True
    if not claim.negative and any(one.negated and one.negated <= claim.all for one in cited):
        return True
    said = set().union(*(one.all for one in cited))
    for first, second in _OPPOSITE_STEMS:
        if {(first in some, second in some) for some in (claim.all, said)} == {(True, False), (False, True)}:
            return True
    owned = set().union(*(one.owned() for one in cited))
    names, numbers = ({pair[side] for pair in owned} for side in (0, 1))
    if any(name in names and number in numbers for name, number in claim.owned() - owned):
        return True
    return any(_swapped(claim, one) for one in cited)


def _swapped(claim: _Statement, source: _Statement) -> bool:
    """Whether the claim has one name or number where the source has another."""
    return any(
        claim.kinds[own] == source.kinds[other]
        and other not in claim.all
        and claim.slots(own) & source.slots(other) - source.slots(own)
        and (own not in source.all or claim.kinds[own] == "number")
        for own, other in product(claim.kinds, source.kinds)
    )
