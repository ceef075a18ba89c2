"""Answering in the generator's words, with every sentence checked against its sources."""

import re
from collections.abc import Iterator, Sequence

from rag_filters.summarizing.extracts import quotes, repeats, with_antecedent
from rag_filters.summarizing.generator import Generator
from rag_filters.summarizing.inputs import Prompt, generator_input
from rag_filters.summarizing.queries import FACT_TOKENS, Query
from rag_filters.summarizing.ranker import Ranking
from rag_filters.summarizing.results import SummarySentence, Unsupported
from rag_filters.summarizing.sources import Sentence
from rag_filters.summarizing.support import find_support
from rag_filters.summarizing.words import stems

# A source sentence of up to so many words is itself a direct answer.
_DIRECT_WORDS = 22
_LONGEST_WRITTEN = 800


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
    answer, doubt = generator.fact(prompt.ids)
    # Asked for yes or no, a small model guesses. The source's own sentence is the safer answer.
    if query.yes_or_no:
        return list(quotes(with_antecedent(ranking.worthy[0], sentences))) if ranking.confidence >= 0 else []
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
    """Write until about `length` tokens have passed the check. There may be none."""
    vocabulary, settings = generator.vocabulary, generator.settings
    length = min(length, _LONGEST_WRITTEN // 2)
    prompt = generator_input(query.guidance(settings.masked), length, sentences, ranking.worthy, vocabulary, settings)
    # A short source cannot fill a long answer.
    fewest = min(3 * length // 4, prompt.source_tokens // 4)
    said, used = [stems(query.text)], 0
    for text in generator.sentences(prompt.ids, fewest, min(2 * length + 20, _LONGEST_WRITTEN)):
        if text.endswith("?") or any(repeats(stems(text), earlier) for earlier in said):
            continue
        support = find_support(text, prompt.sentences)
        if support.supported and not _writable(support.cited, generator):
            new = [one for one in support.cited if not any(repeats(one.stems, earlier) for earlier in said[1:])]
            found = list(quotes(sorted(new, key=lambda one: one.citation)))
        elif support.supported or unsupported == "flag":
            found = [SummarySentence(text, support.supported, tuple(sorted(one.citation for one in support.cited)))]
        else:
            continue
        cost = sum(len(vocabulary.encode(one.text)) for one in found)
        if used and used + cost > 1.25 * length:
            return
        yield from found
        said += [stems(one.text) for one in found]
        if (used := used + cost) >= 0.9 * length:
            return


def _writable(sources: Sequence[Sentence], generator: Generator) -> bool:
    """T5 has no token for "<" or "ñ", and would leave it out without a trace."""
    return all(map(generator.vocabulary.knows, {character for one in sources for character in one.text}))
