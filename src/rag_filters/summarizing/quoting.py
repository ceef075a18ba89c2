"""Answering a question with the units of text that the filter attended to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from rag_filters.checks import check_count, check_number
from rag_filters.filtering.results import Evidence
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.quotations import quotations
from rag_filters.text.scripts import word_count
from rag_filters.text.units import Excerpt, Outline
from rag_filters.text.words import stems

Array = NDArray[np.float64]

# A run starts at one of so many segments that are likeliest to be needed, and goes on over at most so many.
_STARTS, _LONGEST_RUN = 40, 30
# Attention spills onto a neighbour however short it is, so each segment must bring as much as this many words.
_LEAST_CHARGED = 6
# Evidence for an LLM should miss nothing, so its words cost this share of an answer's.
_GENEROUS = 0.01
_LEAST_SHARE = 1e-3
# With no fitted weights, a source's share falls by a factor of e with each such step of its raw score.
_TEMPERATURE = 0.7


@dataclass(frozen=True)
class QuoteSettings:
    """What `rag-filters-train quoting` fits to a filter.

    Attributes:
        floor: A question is declined if its sources' answerability is lower.
        max_words: The most words in all. The first unit is quoted whatever its size.
        word_cost: What each word of a quotation must bring, in needed segments.
        run_cost: What each quotation after the first must bring on top of that.
        weights: Of a logistic regression on `segment_features`. With none, the attention alone decides.
    """

    floor: float = 0.0
    max_words: int = 250
    word_cost: float = 0.006
    run_cost: float = 0.3
    weights: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_number("floor", self.floor, 0, 1)
        check_count("max_words", self.max_words, 1)
        check_number("word_cost", self.word_cost, 0)
        check_number("run_cost", self.run_cost, 0)


@dataclass(frozen=True)
class Source:
    """A text that the filter kept, with what is known of each of its segments."""

    index: int
    name: str
    outline: Outline
    words: list[int]
    features: dict[str, Array]


def read_sources(query: Query, passages: Sequence[Passage], kept: Sequence[Evidence]) -> list[Source]:
    """Cut each kept passage into segments, and describe them."""
    best, sources = max(one.raw_score for one in kept), []
    for one in kept:
        if (outline := Outline(passages[one.source].text)).segments:
            words = [word_count(outline.part(at)) for at in range(len(outline.segments))]
            features = segment_features(query, outline, words, one, best)
            sources.append(Source(one.source, passages[one.source].heading, outline, words, features))
    return sources


def segment_features(
    query: Query, outline: Outline, words: Sequence[int], found: Evidence, best: float
) -> dict[str, Array]:
    """What tells whether a segment is needed: the attention on and around it, its kind, and the query's words."""
    segments, topic = outline.segments, set(query.topic)
    sums = np.array(found.attention.sums([one.start for one in segments]))
    shares = sums / (sums.sum() or 1)
    density = shares / (np.array(words) + _LEAST_CHARGED)
    asked = np.array(
        [len(topic.intersection(stems(outline.part(at)))) / max(len(topic), 1) for at in range(len(words))]
    )
    contexts = [outline.context(at)[-1:] for at in range(len(words))]
    listed, evenness = np.zeros(len(words)), np.zeros(len(words))
    for unit in (unit for unit in outline.units if unit.kind in ("bullets", "steps", "table")):
        own = slice(unit.parts.start, unit.parts.stop)
        listed[own] = shares[own].sum()
        evenness[own] = shares[own].sum() * np.median(density[own]) / (density[own].max() or 1)

    def log(values: Array) -> Array:
        return np.log(values + _LEAST_SHARE)

    def shifted(values: Array, by: int) -> Array:
        return np.pad(values, abs(by))[abs(by) - by :][: len(values)]

    columns = {
        "bias": 1.0,
        "behind_best": max(found.raw_score - best, -6.0),
        "is_best": found.raw_score == best,
        "best": best,
        "share": log(shares),
        "plain_share": shares,
        "density": log(density / (density.max() or 1)),
        "share_before": log(shifted(shares, 1)),
        "share_after": log(shifted(shares, -1)),
        "share_two_before": log(shifted(shares, 2)),
        "governor_share": [shares[own].sum() for own in contexts],
        "list_share": listed,
        "list_evenness": evenness,
        "words": np.log1p(words),
        "asked": asked,
        "asked_before": shifted(asked, 1),
        "governor_asked": [asked[own].sum() for own in contexts],
        "heading": [one.kind == "heading" for one in segments],
        "code": [one.kind == "code" for one in segments],
        "fact": query.fact,
    }
    return {name: np.broadcast_to(np.asarray(values, float), len(words)) for name, values in columns.items()}


def quote(
    query: Query,
    passages: Sequence[Passage],
    kept: Sequence[Evidence],
    settings: QuoteSettings,
    max_words: int | None = None,
    generous: bool = False,
) -> list[SummarySentence]:
    """The quotations, best source first, each below its headings."""
    if generous:
        settings = replace(settings, word_cost=_GENEROUS * settings.word_cost, run_cost=_GENEROUS * settings.run_cost)
    sources = read_sources(query, passages, kept)
    return set_out(
        choose(sources, replace(settings, max_words=max(max_words or settings.max_words, 1))), sources, passages
    )


def choose(sources: Sequence[Source], settings: QuoteSettings) -> dict[int, set[int]]:
    """The run of units that is worth most, and then each further one that is worth its cost, by source number."""
    gains = _gains(sources, settings.weights)
    said = {(number, at): " ".join(sources[number].outline.part(at).split()) for number, at in gains}
    taken: dict[int, set[int]] = {}
    room = settings.max_words

    def offers(number: int, first: int) -> Iterator[tuple[float, int, int, set[int]]]:
        source, have = sources[number], taken.get(number, set())
        excerpt = Excerpt(source.outline, pruning=False)
        for last in range(first, min(first + _LONGEST_RUN, len(source.words))):
            excerpt.add([last])
            new = excerpt.parts - have
            words = sum(source.words[at] for at in new)
            if words > room and (taken or last > first):
                return
            charged = sum(max(source.words[at], _LEAST_CHARGED) for at in new)
            apart = bool(taken) and have.isdisjoint((first - 1, last + 1))
            worth = sum(gains.get((number, at), 0) for at in new) - settings.word_cost * charged
            yield worth - settings.run_cost * apart, number, words, new

    while gains:
        starts = nlargest(_STARTS, gains, key=gains.__getitem__)
        best = max((offer for start in starts for offer in offers(*start)), key=lambda offer: offer[0], default=None)
        if best is None or (taken and best[0] <= 0):
            break
        _, number, words, new = best
        taken.setdefault(number, set()).update(new)
        room -= words
        # Overlapping chunks repeat each other. Under another heading or name, the same words say something else.
        known = {(sources[number].name, said.get((number, at))) for at in new}
        gains = {
            (other, at): gain
            for (other, at), gain in gains.items()
            if (at not in new if other == number else (sources[other].name, said[other, at]) not in known)
        }
    return taken


def set_out(
    taken: Mapping[int, set[int]], sources: Sequence[Source], passages: Sequence[Passage]
) -> list[SummarySentence]:
    """A document's name is shown if the list has others."""
    several = len({one.name for one in passages if one.text}) > 1
    return [
        SummarySentence(one.text, True, tuple(Citation(source.index, *span) for span in one.spans), one.gap)
        for source, parts in ((sources[number], parts) for number, parts in taken.items())
        for one in quotations(
            source.outline, parts, passages[source.index].name * several, passages[source.index].section
        )
    ]


def _gains(sources: Sequence[Source], weights: Mapping[str, float]) -> dict[tuple[int, int], float]:
    """The chance that each segment is needed, by source number and place."""
    if weights:
        chances = [
            1 / (1 + np.exp(-sum(weight * one.features[name] for name, weight in weights.items()))) for one in sources
        ]
    else:
        scales = np.exp([one.features["behind_best"][0] / _TEMPERATURE for one in sources])
        chances = [
            scale / scales.sum() * one.features["plain_share"] for scale, one in zip(scales, sources, strict=True)
        ]
    return {
        (number, at): chance for number, own in enumerate(chances) for at, chance in enumerate(own.tolist()) if chance
    }
