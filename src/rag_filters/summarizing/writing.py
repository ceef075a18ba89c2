"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import has_identifiers
from rag_filters.passages import Passage
from rag_filters.summarizing.extracts import quotes, repeats, with_antecedent
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, Query, generator_input
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_LONGEST_SUMMARY = 400
# A summary asks for at most this share of its evidence's tokens, so that it is never padded. Evidence of up to
# `_BRIEF` tokens has little to spare, and that of up to `_TOO_BRIEF` is quoted.
_LARGEST_SHARE, _BRIEF, _TOO_BRIEF = 0.6, 80, 30
# The generator may not stop before this share of the length. Left alone, it falls short of a long one.
_LEAST_SHARE = 0.75
# Sentences are whole, so a summary may run over its length, by up to this factor.
_OVERRUN = 1.35

# From the sentences that the generator read, to what judges each one that it writes.
Judge = Callable[[Sequence[Sentence]], Callable[[str], SummarySentence]]


class OwnCheck:
    """Judges our own sentences, at the stricter cut-off. They must cite what the generator read."""

    def __init__(self, checker: Checker, sources: Sequence[Sentence]) -> None:
        """Take the source sentences in their order."""
        self._groups = [list(own) for _, own in groupby(sources, lambda one: (one.citation.index, one.heading))]
        lines = [[f"{one.speaker}: {one.led}" if one.speaker else one.led for one in own] for own in self._groups]
        passages = [Passage("\n\n".join(texts), own[0].heading) for texts, own in zip(lines, self._groups, strict=True)]
        self._ends = [list(accumulate(len(text) + 2 for text in texts)) for texts in lines]
        self._check = Check(checker, passages, "", own=True)

    def __call__(self, text: str) -> SummarySentence:
        """One sentence with its verdict."""
        verdicts = list(self._check.verdicts(text))
        places = (place for verdict in verdicts for place in verdict.citations)
        cited = {self._groups[at.index][bisect_right(self._ends[at.index], at.start)].citation for at in places}
        doubted = tuple(span for verdict in verdicts for span in verdict.doubted)
        supported = bool(cited) and all(verdict.supported for verdict in verdicts)
        score = min((verdict.score for verdict in verdicts), default=0.0)
        return SummarySentence(text, supported, tuple(sorted(cited)), score=score, doubted=doubted)

    def scores(self, texts: Sequence[str]) -> list[float]:
        """The score of each sentence of a whole summary, from one reading."""
        verdicts, ends = list(self._check.verdicts(" ".join(texts))), accumulate(len(text) + 1 for text in texts)
        spans = ((end - len(text) - 1, end - 1) for text, end in zip(texts, ends, strict=True))
        return [
            min((v.score for v in verdicts if v.start < end and start < v.end), default=0.0) for start, end in spans
        ]


def write(
    query: Query,
    evidence: Sequence[Sentence],
    sentences: Sequence[Sentence],
    generator: Generator,
    judge: Judge,
    length: int,
    flag: bool,
) -> Iterator[SummarySentence]:
    """About `length` tokens. A sentence that fails the check is given too, and its sources follow unless `flag`.

    Evidence that is too brief to summarize gives nothing.
    """
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(settings.masked), length, sentences, evidence, vocabulary, settings)
    if prompt.source_tokens <= min(_TOO_BRIEF, length):
        return
    check, read, aim = judge(_in_order(prompt)), {one.citation: one for one in prompt.sentences}, _aim(prompt, length)
    headings = {name for one in prompt.sentences for name in (one.heading, one.title, *one.headings)}
    said, quoted, used = [stems(query.text)], set[Sentence](), 0
    for draft in _drafts(generator, prompt, aim):
        # The prompt names each heading, and the model may copy that.
        label, _, body = draft.partition(": ")
        text = body if body and label in headings else draft
        echoes = len(said[0]) > 2 and not query.question and text.casefold().startswith(query.text.casefold())
        if echoes or text.endswith("?") or any(repeats(stems(text), earlier) for earlier in said):
            continue
        found = [checked := check(text)]
        sources = [read[place] for place in checked.citations]
        if _must_be_quoted(text, sources, generator) if checked.supported else not flag:
            if not checked.supported:
                yield checked
                # An invention may have no source at all, and then its closest sentence is beside the point.
                sources = [one for one in sources if len(set(stems(text)).intersection(one.stems)) > 1]
            new = [one for one in _whole(sources, sentences) if one not in quoted]
            new = [one for one in new if one.procedure is not None or not any(repeats(one.stems, s) for s in said[1:])]
            quoted.update(new)
            found = list(quotes(new))
        cost = sum(len(vocabulary.encode(one.text)) for one in found)
        if used and used + cost > _OVERRUN * length:
            return
        yield from found
        said += [stems(one.text) for one in found]
        used += cost
    # Among many stray sentences, the generator may miss the only one on the subject.
    if (
        (topic := set(query.topic)) <= set(evidence[0].stems)
        and topic
        and not flag
        and all(map(topic.isdisjoint, said[1:]))
    ):
        yield from quotes(_whole(evidence[:1], sentences))


def write_plainly(
    query: Query,
    evidence: Sequence[Sentence],
    sentences: Sequence[Sentence],
    generator: Generator,
    judge: Judge,
    length: int,
) -> Iterator[SummarySentence]:
    """As in the paper: from the UMR and the length token. Each sentence gets its verdict, and none is changed."""
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(masked=True), length, sentences, evidence, vocabulary, settings)
    return map(judge(_in_order(prompt)), _drafts(generator, prompt, _aim(prompt, length)))


def _aim(prompt: Prompt, length: int) -> int:
    room = max(int(_LARGEST_SHARE * prompt.source_tokens), min(prompt.source_tokens, _BRIEF))
    return min(length, _LONGEST_SUMMARY, room)


def _drafts(generator: Generator, prompt: Prompt, length: int) -> Iterator[str]:
    return generator.sentences(prompt.ids, length, 2 * length + 40, int(_LEAST_SHARE * length))


def _in_order(prompt: Prompt) -> list[Sentence]:
    return sorted(prompt.sentences, key=lambda one: one.citation)


def _must_be_quoted(text: str, sources: Sequence[Sentence], generator: Generator) -> bool:
    """Steps, rows and code are never paraphrased. Nor is an item without its lead-in, which may reverse it."""
    texts, own = [one.text for one in sources], set(stems(text))
    exact = any(not one.prose or one.procedure is not None for one in sources)
    unled = any(
        one.lead_in[-1:] not in ("", "?") and not one.speaker and own.isdisjoint(stems(one.lead_in)) for one in sources
    )
    return exact or unled or not generator.spells(texts) or (text not in texts and has_identifiers(text))


def _whole(sources: Sequence[Sentence], sentences: Sequence[Sentence]) -> list[Sentence]:
    """The sources with the other steps of their procedures, and with the sentences that their pronouns need."""
    procedures = {(one.citation.index, one.procedure) for one in sources if one.procedure is not None}
    needed = {part for one in sources for part in with_antecedent(one, sentences)}
    return [one for one in sentences if one in needed or (one.citation.index, one.procedure) in procedures]
