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
from rag_filters.text.units import CONNECTIVE

_FACT_SPREAD = 0.3
_REPEAT_THRESHOLD = 0.8

_ASIDE = re.compile(r"\b[Ee]h\b,? ?|(?:^|(?<=, ))(?:I mean|[Yy]ou know), ")
# "I I", "the the" and "in the in the". A repeated name, number or "very" means something.
_SMALL_WORDS = "I|a|an|the|to|of|in|on|be|my|for|with|and|but|if|so|it|we|you|they|this|is|are|was"
_STUTTER = re.compile(rf"(?<!\S)((?:(?:{_SMALL_WORDS})(?:'\w+)? ){{1,3}}?)\1+")
_OPENER = re.compile(r"^(?:(?:So|Well|Oh|Anyway), |And )+")


def extract(
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], length: int, tokenizer: Tokenizer
) -> list[SummarySentence]:
    """The best sentence, and those after it that fit the length and add something, in source order."""
    selected: list[Sentence] = []
    for sentence in _fact_candidates(query, ranking) if query.wants_fact(length) else ranking.worthy:
        if sentence in selected or any(repeats(sentence.stems, other.stems) for other in selected):
            continue
        parts = [part for part in with_antecedent(sentence, sentences) if part not in selected]
        context = {line for part in parts for line in part.context}.difference(*(part.context for part in selected))
        cost = sum(len(tokenizer.encode(part.text)) for part in parts) + sum(
            len(tokenizer.encode(line.text)) for line in context
        )
        if cost <= length or not selected:
            selected += parts
            length -= cost
        elif len(selected) > 2:
            break
    return list(quotes(sorted(selected, key=lambda sentence: sentence.citation)))


def _fact_candidates(query: Query, ranking: Ranking) -> list[Sentence]:
    """The best sentence for a fact, and those that score nearly as well and have as many of the query's words."""
    close = ranking.worthy[: sum(score >= ranking.scores[0] - _FACT_SPREAD for score in ranking.scores)]
    shared = [len(set(query.topic).intersection(sentence.stems)) for sentence in close]
    return [sentence for sentence, count in zip(close, shared, strict=True) if count >= shared[0]] or ranking.worthy[:1]


def repeats(new: Iterable[str], old: Iterable[str]) -> bool:
    """Whether one sentence's stems add next to nothing to another's. A new number always counts as an addition."""
    new_stems = set(new)
    added = new_stems.difference(old)
    return len(added) <= (1 - _REPEAT_THRESHOLD) * len(new_stems) and not any(word[0].isdigit() for word in added)


def with_antecedent(sentence: Sentence, sentences: Sequence[Sentence]) -> list[Sentence]:
    """A sentence, preceded by the previous one if its pronoun or its "However," refers to that."""
    depends = refers_back(sentence.text) or CONNECTIVE.match(sentence.text)
    index = sentences.index(sentence) if depends and not sentence.speaker else 0
    before = sentences[index - 1]
    joined = index and (before.citation.index, before.headings) == (sentence.citation.index, sentence.headings)
    return [before, sentence] if joined else [sentence]


def quotes(sentences: Iterable[Sentence], after: Sentence | None = None) -> Iterator[SummarySentence]:
    """Sentences verbatim, each after its headings, lead-in or header, unless the one before it had the same."""
    shown = [*after.context, after.quoted] if after else []
    outer = after and (after.citation.index, after.outer)
    for sentence in sentences:
        context = [part for part in sentence.context if part not in shown]
        new = (
            [*context[:1], *(replace(part, gap="\n") for part in (*context, sentence.quoted)[1:])]
            if context
            else [sentence.quoted]
        )
        shown = [*sentence.context, sentence.quoted]
        if sentence.outer and (sentence.citation.index, sentence.outer) != outer:
            new[0] = replace(new[0], text=f"{sentence.outer}\n{new[0].text}", gap="\n\n")
        outer = sentence.citation.index, sentence.outer
        yield from new


def tidy(speech: str) -> str:
    """Speech without fillers and stutters.

    >>> tidy("So , um I {disfmarker} I think it 's , you know , the the very very best .")
    "I think it's, the very very best."
    """
    text = _OPENER.sub("", _STUTTER.sub(r"\1", _ASIDE.sub("", without_fillers(speech)))).lstrip(", ")
    return text[0].upper() + text[1:] if any(map(str.isalnum, text)) else speech


def is_transcribed(sentences: Iterable[Sentence]) -> bool:
    """Whether the sentences are transcribed speech, with both speakers and fillers.

    Typed text has speakers too, such as "Q:" and "A:", but no fillers, and every character of it may matter.
    """
    return any(sentence.speaker and FILLER.search(sentence.verbatim) for sentence in sentences)


def tidied(answer: Iterable[SummarySentence], sentences: Sequence[Sentence]) -> Iterator[SummarySentence]:
    """Tidy each sentence that is taken from a source, and name its speaker where that changes."""
    by_citation: dict[object, Sentence] = {(sentence.citation,): sentence for sentence in sentences}
    transcribed = is_transcribed(sentences)
    governing = {line.citations for sentence in sentences for line in sentence.context}
    last, names = None, list[str]()
    for sentence in answer:
        source = by_citation.get(sentence.citations)
        # Headings join into one line above the sentence that follows, as in a quotation.
        if sentence.citations in governing and not source and (heading := split(sentence.text)[-1]).kind == "heading":
            names += [sentence.text[: heading.start], heading.headings[-1]]
            continue
        if source and sentence.text.endswith(source.verbatim):
            text = _as_written(source, source.speaker != last, transcribed)
            sentence, last = replace(sentence, text=sentence.text.removesuffix(source.verbatim) + text), source.speaker
        else:
            last = None
        yield replace(sentence, text=f"{label(names)}\n{sentence.text}", gap="\n\n") if names else sentence
        names = []


def _as_written(source: Sentence, new_speaker: bool, transcribed: bool) -> str:
    if not source.speaker:
        return as_prose(source.verbatim) if source.prose else source.verbatim
    text = without_speaker(source.verbatim, source.speaker)
    text = tidy(text) if transcribed else text
    return f"{source.speaker}: {text}" if new_speaker else text
