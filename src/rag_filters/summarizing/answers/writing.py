"""Answering in the generator's words, with every sentence checked against its sources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rag_filters.summarizing.answers.checking import Checker, identifiers, shared
from rag_filters.summarizing.answers.extracts import extract, quotes, repeats
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, generator_input
from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.summarizing.results import Citation, SummarySentence, Unsupported
from rag_filters.text.words import stems

_LONGEST_WRITTEN = 800
# Sentences are whole, so an answer ends between these shares of its length.
_ENOUGH, _MOST = 0.9, 1.25
# After so many useless sentences in a row, the model seldom finds its way back.
_MOST_MISSES = 3
_LEAST_SHARED = 0.7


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
    aim = min(length, 3 * sum(len(vocabulary.encode(one.text)) for one in ranking.sentences) // 4)
    cited: set[Citation] = set()
    used = 0
    for one in _written(query, ranking, sentences, generator, min(length, _LONGEST_WRITTEN // 2), unsupported):
        yield one
        if one.supported:
            cited.update(one.citations)
            used += len(vocabulary.encode(one.text))
    if not cited:
        yield from extract(query, ranking, sentences, length if query.fact else int(_MOST * length), vocabulary)
    elif used < _ENOUGH * aim and not query.wants_fact(left := int(_MOST * aim) - used):
        rest = [one for one in ranking.worthy if one.citation not in cited and len(vocabulary.encode(one.text)) <= left]
        more = extract(query, replace(ranking, worthy=rest), sentences, left, vocabulary)
        yield from (one for one in more if cited.isdisjoint(one.citations))


def write_plainly(
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], generator: Generator, length: int
) -> Iterator[SummarySentence]:
    """As in the paper: from the UMR and the length token. Each sentence gets its verdict, and none is changed."""
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(masked=True), length, sentences, ranking.sentences, vocabulary, settings)
    drafts = generator.sentences(prompt.ids, 1, min(2 * length + 20, _LONGEST_WRITTEN))
    return map(_checker(prompt, generator).sentence, drafts)


def _checker(prompt: Prompt, generator: Generator) -> Checker:
    def implies(premise: str, claim: str) -> bool:
        # A generator that was not tuned on instructions cannot judge, and its folder must need no other model.
        if not (least := generator.settings.least_belief):
            return shared(premise, claim) >= _LEAST_SHARED
        return generator.belief(premise, claim) >= least

    return Checker(sorted(prompt.sentences, key=lambda one: one.citation), implies)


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
        found = [] if text.endswith("?") else _checked(text, prompt, said, generator)
        misses = 0 if any(one.supported for one in found) else misses + 1
        found = [one for one in found if one.supported or unsupported == "flag"]
        cost = sum(len(vocabulary.encode(one.text)) for one in found)
        if used and used + cost > _MOST * length:
            return
        yield from found
        said += [stems(one.text) for one in found]
        if (used := used + cost) >= _ENOUGH * length or misses == _MOST_MISSES:
            return


def _checked(text: str, prompt: Prompt, said: Sequence[list[str]], generator: Generator) -> list[SummarySentence]:
    """A sentence with its verdict, or its sources if the model may misspell them, or nothing if it is no news."""
    if any(repeats(stems(text), earlier) for earlier in said):
        return []
    checked = _checker(prompt, generator).sentence(text)
    cited = sorted((one for one in prompt.sentences if one.citation in checked.citations), key=lambda one: one.citation)
    texts = [one.text for one in cited]
    if checked.supported and (not generator.spells(texts) or (text not in texts and any(map(identifiers, texts)))):
        return list(quotes(one for one in cited if not any(repeats(one.stems, earlier) for earlier in said[1:])))
    return [checked]
