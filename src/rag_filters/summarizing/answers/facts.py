"""Putting a question to the generator, for the few words that answer it or for its doubt that any do."""

import re
from collections.abc import Iterable, Sequence

from rag_filters.summarizing.answers.extracts import quotes, with_antecedent
from rag_filters.summarizing.answers.support import find_support
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, generator_input
from rag_filters.summarizing.hqfs.queries import FACT_TOKENS, Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

# A source sentence of up to so many words is itself a direct answer.
_DIRECT_WORDS = 22
# With more doubt than this, the generator's choice of a sentence is no better than the ranker's.
_SURE = -2.0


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
    # Asked for yes or no, a small model guesses. The sentences that hold the question's words are the safer answer.
    if query.yes_or_no:
        best = [ranking.worthy[0], *find_support(query.text, ranking.worthy[:5]).cited]
        return _quoted(best, sentences) if ranking.confidence >= 0 else []
    prompt = fact_prompt(query, ranking, sentences, generator)
    answer, doubt = generator.fact(prompt.ids)
    if _outweighs(doubt, ranking, generator):
        return []
    read = [one for one in ranking.sentences if one in prompt.sentences] or prompt.sentences
    answer = answer.strip(" .,;:")
    exact = re.compile(rf"(?<![\w<>≤≥±~.-]){re.escape(answer)}(?!\w|[.,]\d)", re.IGNORECASE)
    holders = [one for one in read if answer and exact.search(one.text)]
    if set(stems(answer)) <= set(stems(query.text)):
        return _quoted(read[:1], sentences)
    source = (holders or find_support(answer, read).cited or read)[0]
    if source != read[0] and doubt > _SURE:
        return _quoted([source, read[0]], sentences)
    shown = with_antecedent(source, sentences)
    words = sum(len(one.text.split()) for one in shown)
    if not holders or (words <= _DIRECT_WORDS and not source.header) or not generator.spells([source.text]):
        return list(quotes(shown))
    found = exact.findall(source.text)[0]
    # "iPhone" and "max_size" keep their case.
    opening = found.split()[0]
    lead = found[0].upper() + found[1:] if opening.isalpha() and opening.islower() else found
    direct = [SummarySentence(f"{lead}.", True, (source.citation,))]
    return direct * (2 * len(found) < len(source.text)) + list(quotes([source]))


def doubted(query: Query, ranking: Ranking, sentences: Sequence[Sentence], generator: Generator) -> bool:
    """Whether the generator finds that the sources leave a longer question unanswered."""
    # Talk and long texts scatter an answer over more than the prompt holds, so it would doubt those wrongly.
    scattered = ranking.worthy[0].speaker or len(sentences) > len(ranking.sentences)
    if scattered or not (generator.settings.fact_prompt and query.pointed):
        return False
    _, doubt = generator.fact(fact_prompt(query, ranking, sentences, generator).ids, most=1)
    return _outweighs(doubt, ranking, generator)


def _outweighs(doubt: float, ranking: Ranking, generator: Generator) -> bool:
    return ranking.confidence - generator.settings.doubt_weight * doubt < generator.settings.least_confidence


def _quoted(chosen: Iterable[Sentence], sentences: Sequence[Sentence]) -> list[SummarySentence]:
    parts = {part for one in chosen for part in with_antecedent(one, sentences)}
    return list(quotes(sorted(parts, key=lambda one: one.citation)))
