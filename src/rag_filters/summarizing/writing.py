"""Answering in the generator's words, with every sentence checked against its sources."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rag_filters.summarizing.extracts import extract, quotes, repeats, with_antecedent
from rag_filters.summarizing.generator import Generator
from rag_filters.summarizing.inputs import Prompt, generator_input
from rag_filters.summarizing.queries import FACT_TOKENS, Query
from rag_filters.summarizing.ranker import Ranking
from rag_filters.summarizing.results import Citation, SummarySentence, Unsupported
from rag_filters.summarizing.sources import Sentence
from rag_filters.summarizing.support import find_support
from rag_filters.summarizing.words import stems

# A source sentence of up to so many words is itself a direct answer.
_DIRECT_WORDS = 22
_LONGEST_WRITTEN = 800
# After so many useless sentences in a row, the model seldom finds its way back.
_MOST_MISSES = 3


def fact_prompt(query: Query, ranking: Ranking, sentences: Sequence[Sentence], generator: Generator) -> Prompt:
    """The question, whole, with the best sentences and those that their pronouns need."""
    best = ranking.worthy[: generator.settings.top_k]
    ranked = list(dict.fromkeys(part for one in best for part in reversed(with_antecedent(one, sentences))))
    return generator_input(
        (query.text,), FACT_TOKENS, sentences, ranked, generator.vocabulary, generator.settings, True
    )


def state_fact(
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], generator: Generator
) -> list[SummarySentence]:
    """The sentence that holds the generator's answer, behind that answer if the sentence is long."""
    prompt, settings = fact_prompt(query, ranking, sentences, generator), generator.settings
    # Asked for yes or no, a small model guesses. The sentences that hold the question's words are the safer answer.
    if query.yes_or_no:
        best = [ranking.worthy[0], *find_support(query.text, ranking.worthy[:5]).cited]
        parts = {part for one in best for part in with_antecedent(one, sentences)}
        return list(quotes(sorted(parts, key=lambda one: one.citation))) if ranking.confidence >= 0 else []
    answer, doubt = generator.fact(prompt.ids)
    if ranking.confidence - settings.doubt_weight * doubt < settings.least_confidence:
        return []
    read = [one for one in ranking.sentences if one in prompt.sentences] or prompt.sentences
    answer = answer.strip(" .,;:")
    exact = re.compile(rf"(?<![\w<>≤≥±~.-]){re.escape(answer)}(?!\w|[.,]\d)", re.IGNORECASE)
    holders = [one for one in read if answer and exact.search(one.text)]
    if not holders or set(stems(answer)) <= set(stems(query.text)):
        closest = find_support(answer, read).cited if set(stems(answer)) - set(stems(query.text)) else []
        return list(quotes(with_antecedent((closest or read)[0], sentences)))
    source = holders[0]
    shown = with_antecedent(source, sentences)
    words = sum(len(one.text.split()) for one in shown)
    if (words <= _DIRECT_WORDS and not source.header) or not _writable([source], generator):
        return list(quotes(shown))
    found = exact.findall(source.text)[0]
    # "iPhone" and "max_size" keep their case.
    opening = found.split()[0]
    lead = found[0].upper() + found[1:] if opening.isalpha() and opening.islower() else found
    direct = [SummarySentence(f"{lead}.", True, (source.citation,))]
    return direct * (2 * len(found) < len(source.text)) + list(quotes([source]))


def write(
    query: Query,
    ranking: Ranking,
    sentences: Sequence[Sentence],
    generator: Generator,
    length: int,
    unsupported: Unsupported,
) -> Iterator[SummarySentence]:
    """About `length` tokens. Where too few written ones pass the check, the best source sentences follow them."""
    vocabulary = generator.vocabulary
    # Filling a long answer from a short source would only pad it.
    left = min(length, 3 * sum(len(vocabulary.encode(one.text)) for one in ranking.worthy) // 4)
    cited: set[Citation] = set()
    for one in _written(query, ranking, sentences, generator, min(length, _LONGEST_WRITTEN // 2), unsupported):
        yield one
        if one.supported:
            cited.update(one.citations)
            left -= len(vocabulary.encode(one.text))
    if not cited:
        yield from extract(query, ranking, sentences, length, vocabulary)
    elif left > length / 4 and not query.wants_fact(left):
        rest = [one for one in ranking.worthy if one.citation not in cited and len(vocabulary.encode(one.text)) <= left]
        more = extract(query, replace(ranking, worthy=rest), sentences, left, vocabulary)
        yield from (one for one in more if cited.isdisjoint(one.citations))


def _written(
    query: Query,
    ranking: Ranking,
    sentences: Sequence[Sentence],
    generator: Generator,
    length: int,
    unsupported: Unsupported,
) -> Iterator[SummarySentence]:
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(settings.masked), length, sentences, ranking.worthy, vocabulary, settings)
    # A short source cannot fill a long answer.
    fewest = min(3 * length // 4, prompt.source_tokens // 4)
    headings = {name for one in prompt.sentences for name in (one.heading, one.title, *one.headings)}
    said, used, misses = [stems(query.text)], 0, 0
    for draft in generator.sentences(prompt.ids, fewest, min(2 * length + 20, _LONGEST_WRITTEN)):
        # The prompt names each heading, and the model may copy that.
        label, _, body = draft.partition(": ")
        text = body if body and label in headings else draft
        found = [] if text.endswith("?") else _checked(text, prompt, sentences, said, generator)
        misses = 0 if any(one.supported for one in found) else misses + 1
        found = [one for one in found if one.supported or unsupported == "flag"]
        cost = sum(len(vocabulary.encode(one.text)) for one in found)
        if used and used + cost > 1.25 * length:
            return
        yield from found
        said += [stems(one.text) for one in found]
        if (used := used + cost) >= 0.9 * length or misses == _MOST_MISSES:
            return


def _checked(
    text: str, prompt: Prompt, sentences: Sequence[Sentence], said: Sequence[list[str]], generator: Generator
) -> list[SummarySentence]:
    """A sentence with its verdict, or its sources if the model cannot spell them, or nothing if it is no news."""
    if any(repeats(stems(text), earlier) for earlier in said):
        return []
    support, least = find_support(text, prompt.sentences), generator.settings.least_belief
    whole = {part for one in support.cited for part in ([one] if text == one.text else with_antecedent(one, sentences))}
    cited, supported = sorted(whole, key=lambda one: one.citation), support.supported
    if supported and not _writable(cited, generator):
        return list(quotes(one for one in cited if not any(repeats(one.stems, earlier) for earlier in said[1:])))
    if supported and least and all(text != one.text for one in cited):
        premise = " ".join(one.labelled for one in cited)
        supported = generator.belief(premise, text) >= least
    return [SummarySentence(text, supported, tuple(one.citation for one in cited))]


def _writable(sources: Sequence[Sentence], generator: Generator) -> bool:
    """T5 has no token for "<" or "ñ", and would leave it out without a trace."""
    return all(map(generator.vocabulary.knows, {character for one in sources for character in one.text}))
