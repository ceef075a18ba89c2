"""Answering with the sources' own sentences, set out so that they read well."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.inputs import Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sentences import FILLER, Sentence, without_fillers, without_speaker
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.quotations import as_prose, label
from rag_filters.text.segments import refers_back, split

_FACT_SPREAD = 0.3
_MOST_REPEATED = 0.8

_ASIDE = re.compile(r"\b[Ee]h\b,? ?|(?:^|(?<=, ))(?:I mean|[Yy]ou know), ")
# "I I", "the the" and "in the in the". A repeated name, number or "very" means something.
_SMALL = "I|a|an|the|to|of|in|on|be|my|for|with|and|but|if|so|it|we|you|they|this|is|are|was"
_STUTTER = re.compile(rf"(?<!\S)((?:(?:{_SMALL})(?:'\w+)? ){{1,3}}?)\1+")
_OPENER = re.compile(r"^(?:(?:So|Well|Oh|Anyway), |And )+")


def extract(
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], length: int, tokenizer: Tokenizer
) -> list[SummarySentence]:
    """The best sentence, and those after it that fit the length and add something, in source order."""
    chosen: list[Sentence] = []
    for one in _rivals(query, ranking) if query.wants_fact(length) else ranking.worthy:
        if one in chosen or any(repeats(one.stems, other.stems) for other in chosen):
            continue
        whole = [part for part in with_antecedent(one, sentences) if part not in chosen]
        context = {line for part in whole for line in part.context}.difference(*(part.context for part in chosen))
        cost = sum(len(tokenizer.encode(part.text)) for part in whole) + sum(
            len(tokenizer.encode(line.text)) for line in context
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


def quotes(sentences: Iterable[Sentence], after: Sentence | None = None) -> Iterator[SummarySentence]:
    """Sentences verbatim, each behind its headings, lead-in or header, unless the one before it had the same."""
    shown = [*after.context, after.quoted] if after else []
    outer = after and (after.citation.index, after.outer)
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


def tidy(speech: str) -> str:
    """Speech without fillers and stutters.

    >>> tidy("So , um I {disfmarker} I think it 's , you know , the the very very best .")
    "I think it's, the very very best."
    """
    text = _OPENER.sub("", _STUTTER.sub(r"\1", _ASIDE.sub("", without_fillers(speech)))).lstrip(", ")
    return text[0].upper() + text[1:] if any(map(str.isalnum, text)) else speech


def is_transcribed(sentences: Iterable[Sentence]) -> bool:
    """Typed text has speakers too, such as "Q:" and "A:", but no fillers, and every character of it may count."""
    return any(one.speaker and FILLER.search(one.verbatim) for one in sentences)


def tidied(answer: Iterable[SummarySentence], sentences: Sequence[Sentence]) -> Iterator[SummarySentence]:
    """Tidy each sentence that is taken from a source, and name its speaker where that changes."""
    taken: dict[object, Sentence] = {(one.citation,): one for one in sentences}
    transcribed = is_transcribed(sentences)
    governing = {line.citations for one in sentences for line in one.context}
    last, names = None, list[str]()
    for one in answer:
        source = taken.get(one.citations)
        # Headings join into one line above the sentence that follows, as in a quotation.
        if one.citations in governing and not source and (heading := split(one.text)[-1]).kind == "heading":
            names += [one.text[: heading.start], heading.headings[-1]]
            continue
        if source and one.text.endswith(source.verbatim):
            text = _as_written(source, source.speaker != last, transcribed)
            one, last = replace(one, text=one.text.removesuffix(source.verbatim) + text), source.speaker
        else:
            last = None
        yield replace(one, text=f"{label(names)}\n{one.text}", gap="\n\n") if names else one
        names = []


def _as_written(source: Sentence, new_speaker: bool, transcribed: bool) -> str:
    if not source.speaker:
        return as_prose(source.verbatim) if source.prose else source.verbatim
    text = without_speaker(source.verbatim, source.speaker)
    text = tidy(text) if transcribed else text
    return f"{source.speaker}: {text}" if new_speaker else text
