"""Answering with the sources' own sentences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.sentences import refers_back

_FACT_SPREAD = 0.3
_MOST_REPEATED = 0.8


def extract(
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], length: int, vocabulary: Vocabulary
) -> list[SummarySentence]:
    """The best sentence, and those after it that fit the length and add something, in source order."""
    chosen: list[Sentence] = []
    for one in _rivals(query, ranking) if query.wants_fact(length) else ranking.worthy:
        if one in chosen or any(repeats(one.stems, other.stems) for other in chosen):
            continue
        whole = [part for part in with_antecedent(one, sentences) if part not in chosen]
        context = {line for part in whole for line in part.context}.difference(*(part.context for part in chosen))
        cost = sum(len(vocabulary.encode(part.text)) for part in whole) + sum(
            len(vocabulary.encode(line.text)) for line in context
        )
        if cost <= length or not chosen:
            chosen += whole
            length -= cost
        elif len(chosen) > 2:
            break
    return list(quotes(sorted(chosen, key=lambda one: one.citation)))


def _rivals(query: Query, ranking: Ranking) -> list[Sentence]:
    """The best sentence for a fact, and those that score nearly as well and have as many of the query's words."""
    close = ranking.worthy[: sum(score >= ranking.scores[0] - _FACT_SPREAD for score in ranking.scores)]
    shared = [len(set(query.topic).intersection(one.stems)) for one in close]
    return [one for one, count in zip(close, shared, strict=True) if count >= shared[0]] or ranking.worthy[:1]


def repeats(new: Iterable[str], old: Iterable[str]) -> bool:
    """Whether one sentence's stems add next to nothing to another's. Another number is always news."""
    own = set(new)
    added = own.difference(old)
    return len(added) <= (1 - _MOST_REPEATED) * len(own) and not any(word[0].isdigit() for word in added)


def with_antecedent(one: Sentence, sentences: Sequence[Sentence]) -> list[Sentence]:
    """A sentence, behind the one that its pronoun needs."""
    at = sentences.index(one) if refers_back(one.text) and not one.speaker else 0
    before = sentences[at - 1]
    joined = at and (before.citation.index, before.headings) == (one.citation.index, one.headings)
    return [before, one] if joined else [one]


def quotes(sentences: Iterable[Sentence]) -> Iterator[SummarySentence]:
    """Sentences verbatim, each behind its headings, lead-in or header, unless the last one had the same."""
    shown: list[SummarySentence] = []
    outer = None
    for one in sentences:
        context = [part for part in one.context if part not in shown]
        new = (
            [*context[:1], *(replace(part, gap="\n") for part in (*context, one.quoted)[1:])]
            if context
            else [one.quoted]
        )
        shown = [*one.context, one.quoted]
        if one.outer and (one.citation.index, one.outer) != outer:
            new[0] = replace(new[0], text=f"{one.outer}\n{new[0].text}", gap="\n\n")
        outer = one.citation.index, one.outer
        yield from new
