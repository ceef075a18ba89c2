"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import has_identifiers
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.extracts import extract, quotes, repeats
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, generator_input
from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_LONGEST_WRITTEN = 800
# Sentences are whole, so an answer ends between these shares of its length.
_ENOUGH, _MOST = 0.9, 1.25
# After so many useless sentences in a row, the model seldom finds its way back.
_MOST_MISSES = 3

# From the sentences that the generator read, to what judges each one that it writes.
Judge = Callable[[Sequence[Sentence]], Callable[[str], SummarySentence]]


def write(
    query: Query,
    ranking: Ranking,
    sentences: Sequence[Sentence],
    generator: Generator,
    judge: Judge,
    length: int,
    flag: bool,
) -> Iterator[SummarySentence]:
    """About `length` tokens. Where too few written ones pass the check, the best source sentences follow them.

    Those that fail are given too, but they count towards the length only with `flag`.
    """
    vocabulary = generator.vocabulary
    # Filling a long answer from a short source would only pad it.
    aim = min(length, 3 * sum(len(vocabulary.encode(one.text)) for one in ranking.sentences) // 4)
    cited: set[Citation] = set()
    used = 0
    for one in _written(query, ranking, sentences, generator, judge, min(length, _LONGEST_WRITTEN // 2), flag):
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
    query: Query, ranking: Ranking, sentences: Sequence[Sentence], generator: Generator, judge: Judge, length: int
) -> Iterator[SummarySentence]:
    """As in the paper: from the UMR and the length token. Each sentence gets its verdict, and none is changed."""
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(masked=True), length, sentences, ranking.sentences, vocabulary, settings)
    drafts = generator.sentences(prompt.ids, 1, min(2 * length + 20, _LONGEST_WRITTEN))
    return map(judge(_in_order(prompt)), drafts)


def checked_against(checker: Checker, sources: Sequence[Sentence]) -> Callable[[str], SummarySentence]:
    """Judges our own sentences, which must cite what the generator read."""
    groups = [list(own) for _, own in groupby(sources, lambda one: (one.citation.index, one.heading))]
    lines = [[f"{one.speaker}: {one.led}" if one.speaker else one.led for one in own] for own in groups]
    passages = [Passage("\n\n".join(texts), own[0].heading) for texts, own in zip(lines, groups, strict=True)]
    ends = [list(accumulate(len(text) + 2 for text in texts)) for texts in lines]
    own_check = Check(checker, passages, "", own=True)

    def judge(text: str) -> SummarySentence:
        verdicts = list(own_check.verdicts(text))
        cited = {groups[c.index][bisect_right(ends[c.index], c.start)].citation for v in verdicts for c in v.citations}
        doubted = tuple(span for verdict in verdicts for span in verdict.doubted)
        supported = bool(cited) and all(verdict.supported for verdict in verdicts)
        score = min((verdict.score for verdict in verdicts), default=0.0)
        return SummarySentence(text, supported, tuple(sorted(cited)), score=score, doubted=doubted)

    return judge


def _written(
    query: Query,
    ranking: Ranking,
    sentences: Sequence[Sentence],
    generator: Generator,
    judge: Judge,
    length: int,
    flag: bool,
) -> Iterator[SummarySentence]:
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(settings.masked), length, sentences, ranking.worthy, vocabulary, settings)
    # A short source cannot fill a long answer.
    fewest = min(3 * length // 4, prompt.source_tokens // 4)
    headings = {name for one in prompt.sentences for name in (one.heading, one.title, *one.headings)}
    check = judge(_in_order(prompt))
    said, used, misses = [stems(query.text)], 0, 0
    for draft in generator.sentences(prompt.ids, fewest, min(2 * length + 20, _LONGEST_WRITTEN)):
        # The prompt names each heading, and the model may copy that.
        label, _, body = draft.partition(": ")
        text = body if body and label in headings else draft
        found = [] if text.endswith("?") else _checked(text, check, prompt, said, generator)
        misses = 0 if any(one.supported for one in found) else misses + 1
        if not flag:
            yield from (one for one in found if not one.supported)
            found = [one for one in found if one.supported]
        cost = sum(len(vocabulary.encode(one.text)) for one in found)
        if used and used + cost > _MOST * length:
            return
        yield from found
        said += [stems(one.text) for one in found]
        if (used := used + cost) >= _ENOUGH * length or misses == _MOST_MISSES:
            return


def _in_order(prompt: Prompt) -> list[Sentence]:
    return sorted(prompt.sentences, key=lambda one: one.citation)


def _checked(
    text: str, check: Callable[[str], SummarySentence], prompt: Prompt, said: Sequence[list[str]], generator: Generator
) -> list[SummarySentence]:
    """A sentence with its verdict, or its sources if those must be quoted, or nothing if it is no news."""
    if any(repeats(stems(text), earlier) for earlier in said):
        return []
    checked = check(text)
    cited = [one for one in _in_order(prompt) if one.citation in checked.citations]
    texts = [one.text for one in cited]
    # A row, or an item under a lead-in, means something else on its own.
    governed = any(one.lead_in[-1:] not in ("", "?") or not one.prose for one in cited)
    misspelt = not generator.spells(texts) or (text not in texts and any(map(has_identifiers, texts)))
    if checked.supported and (governed or misspelt):
        return list(quotes(one for one in cited if not any(repeats(one.stems, earlier) for earlier in said[1:])))
    return [checked]
