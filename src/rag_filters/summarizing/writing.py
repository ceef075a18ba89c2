"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import NamedTuple

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import has_identifiers
from rag_filters.checking.results import choose_citations
from rag_filters.passages import Passage
from rag_filters.summarizing.extracts import quotes, repeats, with_antecedent
from rag_filters.summarizing.hqfs.generator import Draft, Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, Query, generator_input
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_LONGEST_SUMMARY = 400
# A summary asks for at most this share of its evidence's tokens, so that it is never padded. Evidence of up to
# `_BRIEF` tokens has little to spare, and that of up to `_TOO_BRIEF` words is quoted.
_LARGEST_SHARE, _BRIEF, _TOO_BRIEF = 0.6, 80, 24
# A list of up to so many words is quoted whole, since some of its items would pass for all.
_SHORT_LIST = 70
# The generator may not stop before this share of the length. Left alone, it falls short of a long one.
_LEAST_SHARE = 0.75
# Sentences are whole, so a summary may run over its length, by up to `_OVERRUN`. At `_FULL`, no more would fit.
_OVERRUN, _FULL = 1.35, 1.15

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
    """About `length` tokens. A sentence that fails the check is given too, and its source follows unless `flag`.

    One that the generator was unsure of gives way to its source unchecked. It has usually joined two sources, and the
    checker misses what that changes. Speech is the exception, since all of its summary is in new words.
    """
    vocabulary, settings = generator.vocabulary, generator.settings
    prompt = generator_input(query.guidance(settings.masked), length, sentences, evidence, vocabulary, settings)
    read = {one.citation: one for one in _in_order(prompt)}
    headings = {name for one in prompt.sentences for name in (one.heading, one.title, *one.headings)}
    spoken = 2 * sum(bool(one.speaker) for one in prompt.sentences) > len(prompt.sentences)
    least = None if spoken or flag else settings.least_log_probability
    summary = _Summary(query, sentences, judge)
    used = 0
    for draft, confidence in _drafts(generator, prompt, _aim(prompt, length)):
        # The prompt names each heading, and the model may copy that.
        label, _, body = draft.partition(": ")
        text = body if body and label in headings else draft
        if text.endswith("?") or summary.has_said(stems(text)):
            continue
        sources, part = _closest(text, prompt.sentences), None
        if least is None or confidence >= least:
            # With no other text in view, the checker is stricter, and several times as quick.
            needed = {part for one in sources for part in with_antecedent(one, sentences)}
            checked = judge([one for one in read.values() if spoken or not needed or one in needed])(text)
            cited = [read[place] for place in checked.citations]
            if not _must_be_quoted(text, cited, generator) if checked.supported else flag:
                part = summary.written(checked, cited)
            elif not checked.supported:
                yield checked
        part = part or next(filter(None, map(summary.quotation, sources)), None)
        cost = sum(len(vocabulary.encode(one.text)) for one in part.sentences) if part else 0
        if part and (not used or used + cost <= _OVERRUN * length):
            yield from summary.add(part)
            used += cost
        if used >= _FULL * length:
            return


class _Part(NamedTuple):
    """Some sentences for a summary, the sources that they rest on, and whether they are set out as a quotation."""

    sentences: list[SummarySentence]
    sources: list[Sentence]
    quoted: bool = False


class _Summary:
    """What a summary has said so far, and how its next part is set out."""

    def __init__(self, query: Query, sentences: Sequence[Sentence], judge: Judge) -> None:
        self._query, self._sentences, self._judge = stems(query.text), sentences, judge
        self._parts: list[_Part] = []
        self._said: list[list[str]] = []

    def has_said(self, words: Sequence[str]) -> bool:
        """Whether some stems only repeat the request, or a sentence of the summary."""
        return any(repeats(words, earlier) for earlier in (self._query, *self._said))

    def add(self, part: _Part) -> list[SummarySentence]:
        """Take a part, and give its sentences."""
        self._parts.append(part)
        self._said += [stems(one.text) for one in part.sentences]
        return part.sentences

    def written(self, sentence: SummarySentence, sources: list[Sentence]) -> _Part:
        """After a quotation, a new paragraph shows that the sentence does not stand under its heading."""
        if not (self._parts and self._parts[-1].quoted):
            return _Part([sentence], sources)
        if self._goes_on(sources) and not self._parts[-1].sources[-1].lead_in:
            return _Part([sentence], sources, quoted=True)
        return _Part([replace(sentence, gap="\n\n")], sources)

    def quotation(self, source: Sentence) -> _Part | None:
        """A source with all that it needs, unless it adds nothing.

        Its heading is left out only if the reader has had its words, and the checker finds the sentence true without.
        """
        given = {one.text for part in self._parts for one in part.sentences}
        new = [one for one in _whole(source, self._sentences) if one.verbatim not in given]
        if source.text.endswith("?") or all(self.has_said(one.stems) for one in new):
            return None
        new = [one for one in new if one.procedure is not None or one.lead_in or not self.has_said(one.stems)]
        known = set(self._query).union(*self._said, *(one.stems for one in new))
        plain = all(one.prose and not (one.lead_in or one.speaker or one.procedure is not None) for one in new)
        named = self._goes_on(new) or known.issuperset(stems(source.heading))
        if plain and named and self._judge(new)(" ".join(one.text for one in new)).supported:
            first = self.written(new[0].quoted, new)
            return first._replace(sentences=[*first.sentences, *(one.quoted for one in new[1:])])
        after = self._parts[-1].sources[-1] if self._parts and self._parts[-1].quoted else None
        return _Part(list(quotes(new, after)), new, quoted=True)

    def _goes_on(self, sources: Sequence[Sentence]) -> bool:
        """Whether these are all from the section that the summary has come to."""
        before = self._parts[-1].sources[-1:] if self._parts else []
        return bool(before and sources) and all(one.heading == before[0].heading for one in sources)


def is_too_brief(evidence: Sequence[Sentence], length: int) -> bool:
    """Whether evidence has nothing to spare, and so is better quoted."""
    return sum(len(one.labelled.split()) for one in evidence) <= min(_TOO_BRIEF, 3 * length // 4)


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
    return map(judge(_in_order(prompt)), (draft.text for draft in _drafts(generator, prompt, _aim(prompt, length))))


def _aim(prompt: Prompt, length: int) -> int:
    room = max(int(_LARGEST_SHARE * prompt.source_tokens), min(prompt.source_tokens, _BRIEF))
    return min(length, _LONGEST_SUMMARY, room)


def _drafts(generator: Generator, prompt: Prompt, length: int) -> Iterator[Draft]:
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


def _closest(text: str, read: Sequence[Sentence]) -> list[Sentence]:
    """The few sentences that a draft took its words from, that of its opening first. An invention may have none."""
    words = stems(text)
    claim, opening = set(words), words[: len(words) // 2]
    shared = {at: claim.intersection(one.stems) for at, one in enumerate(read)}
    places = sorted(choose_citations(claim, shared, {}), key=lambda at: -len(shared[at].intersection(opening)))
    return [read[at] for at in places if len(shared[at]) >= min(2, len(claim))]


def _whole(source: Sentence, sentences: Sequence[Sentence]) -> list[Sentence]:
    """A source with the rest of its procedure or short list, or with its antecedent.

    A fragment gives nothing, and nor does a lead-in without its items.
    """
    if source.procedure is not None:
        return [
            one for one in sentences if (one.citation.index, one.procedure) == (source.citation.index, source.procedure)
        ]
    announces = source.text.endswith(":") and not source.speaker
    lead = source.quoted if announces else source.context[-1] if source.lead_in.endswith(":") else None
    items = [one for one in sentences if lead in one.context]
    if items and sum(len(one.text.split()) for one in items) <= _SHORT_LIST:
        return items
    return [] if announces or source.fragment else with_antecedent(source, sentences)
