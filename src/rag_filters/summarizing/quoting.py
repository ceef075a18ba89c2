"""Answering a question with the units of text that the filter attended to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import nlargest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_filters.checks import check_count, check_number
from rag_filters.filtering.results import Evidence
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.quotations import quotations
from rag_filters.text.units import Excerpt, Outline, Unit
from rag_filters.text.words import stems, word_count

# A source's index, and a segment's number in it.
Place = tuple[int, int]

# A run starts at one of so many segments with most attention.
_STARTS = 40
# Attention spills onto a neighbour however short it is, so each segment must bring as much as this many words.
_LEAST_CHARGED = 6


@dataclass(frozen=True)
class QuoteBudget:
    """What a quotation must bring, in shares of the filter's attention.

    Attributes:
        max_words: The most in all. The first unit is quoted whatever its size.
        word_cost: What each word must bring.
        run_cost: What each quotation after the first must bring on top of that.
        new_topic_cost: The same for one that has words of the question which those before it lack.
        temperature: A source's share of the attention falls by a factor of e with each such step of its raw score.
        lone_share: A bullet with this share of its list's attention is quoted without the others.
    """

    max_words: int = 250
    word_cost: float = 0.006
    run_cost: float = 0.3
    new_topic_cost: float = 0.05
    temperature: float = 0.7
    lone_share: float = 0.8

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_count("max_words", self.max_words, 1)
        for name in ("word_cost", "run_cost", "new_topic_cost", "lone_share"):
            check_number(name, getattr(self, name), 0)
        check_number("temperature", self.temperature, 0, ends=False)

    def for_evidence(self) -> "QuoteBudget":
        """An LLM's evidence should miss nothing that fits."""
        return replace(self, word_cost=0.00005, run_cost=0.002, new_topic_cost=0.002, lone_share=2.0)


@dataclass(frozen=True)
class QuoteSettings:
    """What `rag-filters-train quoting` fits to a filter. The multilingual filter has these defaults.

    Attributes:
        floor: A question is declined if its sources' answerability is lower.
        fact: For a question that a few words answer.
        explanation: For any other.
    """

    floor: float = 0.0
    fact: QuoteBudget = QuoteBudget(max_words=70)
    explanation: QuoteBudget = QuoteBudget()

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> "QuoteSettings":
        """Read its entry in a settings file."""
        check_number("floor", table["floor"], 0, 1)
        return cls(table["floor"], QuoteBudget(**table["fact"]), QuoteBudget(**table["explanation"]))


class Quoter:
    """The sources that the filter kept for a question, cut into segments, each with its share of the attention."""

    def __init__(self, topic: Sequence[str], passages: Sequence[Passage], kept: Sequence[Evidence]) -> None:
        """`topic` has the stems of the question."""
        self._topic, self._passages = set(topic), passages
        self._outlines = {source: Outline(passages[source].text) for source in {one.source for one in kept}}
        self._kept = [one for one in kept if self._outlines[one.source].segments]
        self._sums = [
            np.array(one.attention.sums([s.start for s in self._outlines[one.source].segments])) for one in self._kept
        ]
        self._words = cache(lambda source, at: word_count(self._outlines[source].part(at)))
        self._asked = cache(lambda source, at: self._topic.intersection(stems(self._outlines[source].part(at))))
        self._said = cache(self._identity)

    def quote(self, budget: QuoteBudget) -> list[SummarySentence]:
        """The quotations, best source first, each below its headings. A document is named if the list has others."""
        several = len({one.name for one in self._passages if one.text}) > 1
        return [
            SummarySentence(one.text, True, tuple(Citation(source, *span) for span in one.spans), one.gap)
            for source, parts in self._choose(budget).items()
            for one in quotations(
                self._outlines[source], parts, self._passages[source].name * several, self._passages[source].section
            )
        ]

    def _choose(self, budget: QuoteBudget) -> dict[int, set[int]]:
        """The run of units that is worth most, with all that it needs, and then each further one that pays."""
        shares, loose = self._shares(budget)
        taken: dict[int, set[int]] = {}
        room, unmet = budget.max_words, set(self._topic)

        def offers(source: int, first: int) -> Iterator[tuple[float, int, int, set[int]]]:
            excerpt, have = Excerpt(outline := self._outlines[source], loose[source]), taken.get(source, set())
            for last in range(first, len(outline.segments)):
                excerpt.add([last])
                new = excerpt.parts - have
                words = sum(self._words(source, at) for at in new)
                if words > room and (taken or last > first):
                    return
                # Headings are shown whatever they bring, so they must not tip the choice.
                content = [at for at in new if outline.segments[at].kind != "heading"]
                charged = sum(max(self._words(source, at), _LEAST_CHARGED) for at in content)
                worth = sum(shares.get((source, at), 0) for at in new) - budget.word_cost * charged
                if taken:
                    news = any(self._asked(source, at) & unmet for at in new)
                    worth -= budget.new_topic_cost if news else budget.run_cost
                yield worth, source, words, new

        while shares:
            starts = nlargest(_STARTS, shares, key=shares.__getitem__)
            best = max(
                (offer for start in starts for offer in offers(*start)), key=lambda offer: offer[0], default=None
            )
            if best is None or (taken and best[0] <= 0):
                break
            _, source, words, new = best
            taken.setdefault(source, set()).update(new)
            room, unmet = room - words, unmet.difference(*(self._asked(source, at) for at in new))
            known = {self._said(source, at) for at in new}
            shares = {place: share for place, share in shares.items() if self._said(*place) not in known}
        return taken

    def _shares(self, budget: QuoteBudget) -> tuple[dict[Place, float], dict[int, set[Unit]]]:
        """Each segment's share of all the attention, and each source's units that need not stay whole."""
        raw = np.array([one.raw_score for one in self._kept])
        scales = np.exp((raw - raw.max(initial=-np.inf)) / budget.temperature)
        shares: dict[Place, float] = {}
        # A quotation names its speaker by itself.
        loose = {source: {u for u in outline.units if u.kind == "turn"} for source, outline in self._outlines.items()}
        for one, sums, scale in zip(self._kept, self._sums, scales / scales.sum(), strict=True):
            outline, own = self._outlines[one.source], scale * sums / (sums.sum() or 1)
            for unit, others in _lone_bullets(outline, sums, budget.lone_share):
                own[others] = 0
                loose[one.source] |= {
                    unit,
                    *(
                        u
                        for u in outline.around[unit.parts.start]
                        if u.kind == "entry" and u.parts.start < unit.parts.start
                    ),
                }
            shares |= {(one.source, at): float(own[at]) for at in np.flatnonzero(own).tolist()}
        return shares, loose

    def _identity(self, source: int, at: int) -> tuple[str, ...]:
        """Overlapping chunks repeat each other. In another document, a short line says something else."""
        text = " ".join(self._outlines[source].part(at).split())
        heading = (*self._passages[source].section, *self._outlines[source].segments[at].headings)[-1:]
        return (
            (text, self._passages[source].name, *heading) if self._words(source, at) < 2 * _LEAST_CHARGED else (text,)
        )


def _lone_bullets(outline: Outline, sums: NDArray[np.float64], lone_share: float) -> Iterator[tuple[Unit, list[int]]]:
    """Each list in which one bullet stands out, with the segments of the others.

    Attention on the lead-in counts against that, since it is the whole list that a lead-in announces.
    """
    for unit in outline.units:
        if unit.kind == "bullets" and (total := sums[unit.parts.start : unit.parts.stop].sum()):
            lead_in = [at for at in outline.context(unit.parts.start)[-1:] if outline.part(at).endswith(":")]
            best = max(outline.items(unit), key=lambda item: sums[item.start : item.stop].sum())
            if sums[best.start : best.stop].sum() >= lone_share * (total + sums[lead_in].sum()):
                yield unit, [at for at in unit.parts if at not in best]
