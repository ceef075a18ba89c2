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

# How many of the segments with the most attention are tried as the start of a quotation.
_MAX_STARTS = 40
# Attention spills onto a neighbour however short it is, so each segment is charged for at least this many words.
_MIN_CHARGED_WORDS = 6


@dataclass(frozen=True)
class QuoteBudget:
    """How much of the filter's attention a quotation must have to be worth its words. Costs are shares of it.

    Attributes:
        max_words: The limit for all quotations together. The first unit is quoted whatever its size.
        word_cost: The attention that each word must have.
        run_cost: The extra attention that each quotation after the first must have.
        new_topic_cost: Replaces `run_cost` for a quotation that has words of the question which earlier ones lack.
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
        """The budget with far lower costs, since an LLM's evidence should miss nothing that fits."""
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
        self._outlines = {source: Outline(passages[source].text) for source in {hit.source for hit in kept}}
        self._kept = [hit for hit in kept if self._outlines[hit.source].segments]
        self._attention = [
            np.array(hit.attention.sums([s.start for s in self._outlines[hit.source].segments])) for hit in self._kept
        ]
        self._words = cache(lambda source, i: word_count(self._outlines[source].part(i)))
        self._topic_stems = cache(lambda source, i: self._topic.intersection(stems(self._outlines[source].part(i))))
        self._cached_key = cache(self._duplicate_key)

    def quote(self, budget: QuoteBudget) -> list[SummarySentence]:
        """The quotations, best source first, each below its headings. Documents are named if there are several."""
        several = len({passage.name for passage in self._passages if passage.text}) > 1
        return [
            SummarySentence(quote.text, True, tuple(Citation(source, *span) for span in quote.spans), quote.gap)
            for source, parts in self._choose(budget).items()
            for quote in quotations(
                self._outlines[source], parts, self._passages[source].name * several, self._passages[source].section
            )
        ]

    def _choose(self, budget: QuoteBudget) -> dict[int, set[int]]:
        """Choose segments by source: the best run with its context, then each further run that is worth its cost."""
        shares, loose = self._shares(budget)
        selected: dict[int, set[int]] = {}
        words_left, missing = budget.max_words, set(self._topic)

        def candidates(source: int, first: int) -> Iterator[tuple[float, int, int, set[int]]]:
            excerpt, quoted = Excerpt(outline := self._outlines[source], loose[source]), selected.get(source, set())
            for last in range(first, len(outline.segments)):
                excerpt.add([last])
                new = excerpt.parts - quoted
                words = sum(self._words(source, i) for i in new)
                if words > words_left and (selected or last > first):
                    return
                # Headings are shown whatever attention they have, so their words are not charged.
                content = [i for i in new if outline.segments[i].kind != "heading"]
                charged = sum(max(self._words(source, i), _MIN_CHARGED_WORDS) for i in content)
                gain = sum(shares.get((source, i), 0) for i in new) - budget.word_cost * charged
                if selected:
                    adds_topic = any(self._topic_stems(source, i) & missing for i in new)
                    gain -= budget.new_topic_cost if adds_topic else budget.run_cost
                yield gain, source, words, new

        while shares:
            starts = nlargest(_MAX_STARTS, shares, key=shares.__getitem__)
            best = max((run for start in starts for run in candidates(*start)), key=lambda run: run[0], default=None)
            if best is None or (selected and best[0] <= 0):
                break
            _, source, words, new = best
            selected.setdefault(source, set()).update(new)
            words_left, missing = words_left - words, missing.difference(*(self._topic_stems(source, i) for i in new))
            seen = {self._cached_key(source, i) for i in new}
            shares = {place: share for place, share in shares.items() if self._cached_key(*place) not in seen}
        return selected

    def _shares(self, budget: QuoteBudget) -> tuple[dict[Place, float], dict[int, set[Unit]]]:
        """Each segment's share of all the attention, and each source's units that need not stay whole."""
        raw_scores = np.array([hit.raw_score for hit in self._kept])
        scales = np.exp((raw_scores - raw_scores.max(initial=-np.inf)) / budget.temperature)
        shares: dict[Place, float] = {}
        # A turn of speech need not stay whole, because a quotation adds the speaker's name anyway.
        loose = {source: {u for u in outline.units if u.kind == "turn"} for source, outline in self._outlines.items()}
        for hit, sums, scale in zip(self._kept, self._attention, scales / scales.sum(), strict=True):
            outline, weights = self._outlines[hit.source], scale * sums / (sums.sum() or 1)
            for unit, others in _lone_bullets(outline, sums, budget.lone_share):
                weights[others] = 0
                loose[hit.source] |= {
                    unit,
                    *(
                        u
                        for u in outline.around[unit.parts.start]
                        if u.kind == "entry" and u.parts.start < unit.parts.start
                    ),
                }
            shares |= {(hit.source, i): float(weights[i]) for i in np.flatnonzero(weights).tolist()}
        return shares, loose

    def _duplicate_key(self, source: int, i: int) -> tuple[str, ...]:
        """A key that is equal for the segments that overlapping chunks repeat.

        A short line means something else in another document or section, so its key includes their names.
        """
        text = " ".join(self._outlines[source].part(i).split())
        heading = (*self._passages[source].section, *self._outlines[source].segments[i].headings)[-1:]
        return (
            (text, self._passages[source].name, *heading)
            if self._words(source, i) < 2 * _MIN_CHARGED_WORDS
            else (text,)
        )


def _lone_bullets(outline: Outline, sums: NDArray[np.float64], lone_share: float) -> Iterator[tuple[Unit, list[int]]]:
    """Each list in which one bullet has most of the attention, with the segments of the other bullets.

    Attention on the lead-in counts against that bullet, since a lead-in introduces the whole list.
    """
    for unit in outline.units:
        if unit.kind == "bullets" and (total := sums[unit.parts.start : unit.parts.stop].sum()):
            lead_in = [i for i in outline.context(unit.parts.start)[-1:] if outline.part(i).endswith(":")]
            best = max(outline.items(unit), key=lambda item: sums[item.start : item.stop].sum())
            if sums[best.start : best.stop].sum() >= lone_share * (total + sums[lead_in].sum()):
                yield unit, [i for i in unit.parts if i not in best]
