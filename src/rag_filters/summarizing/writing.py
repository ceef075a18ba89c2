"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import has_identifiers
from rag_filters.checking.results import choose_citations
from rag_filters.passages import Passage
from rag_filters.summarizing.assembly import Judge, SummaryBuilder
from rag_filters.summarizing.extracts import with_antecedent
from rag_filters.summarizing.hqfs.generator import Draft, Generator
from rag_filters.summarizing.hqfs.inputs import Prompt, Query, generator_input
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_LONGEST_SUMMARY = 400
# A summary asks for at most this share of its evidence's tokens, so that it is never padded. Evidence of up to
# `_BRIEF` tokens has little to spare, and that of up to `_TOO_BRIEF` words is quoted.
_LARGEST_SHARE, _BRIEF, _TOO_BRIEF = 0.6, 80, 24
# The generator may not stop before this share of the length. Left alone, it falls short of a long one.
_LEAST_SHARE = 0.75
# Sentences are whole, so a summary may run over its length, by up to `_OVERRUN`. At `_FULL`, no more would fit.
_OVERRUN, _FULL = 1.35, 1.15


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
    checker misses what that changes.
    """
    tokenizer, settings = generator.tokenizer, generator.settings
    prompt = generator_input(query.guidance(settings.masked), length, sentences, evidence, tokenizer, settings)
    read = {one.citation: one for one in _in_order(prompt)}
    headings = {name for one in prompt.sentences for name in (one.heading, one.title, *one.headings)}
    generator, spoken = _suited(generator, prompt), _is_speech(prompt)
    least = None if flag else generator.settings.least_log_probability
    summary = SummaryBuilder(query, sentences, judge)
    used = 0
    for draft, confidence in _drafts(generator, prompt, _aim(prompt, length)):
        # The prompt names each heading, and the model may copy that.
        label, _, body = draft.partition(": ")
        text = body if body and label in headings else draft
        if text.endswith("?") or summary.has_said(stems(text)):
            continue
        sources, part = _closest(text, prompt.sentences), None
        if least is None or confidence >= least:
            # With no other text in view, the checker is stricter, and quicker. Speech needs all of its context.
            needed = {part for one in sources for part in with_antecedent(one, sentences)}
            checked = judge([one for one in read.values() if spoken or not needed or one in needed])(text)
            cited = [read[place] for place in checked.citations]
            if not _must_be_quoted(text, cited, generator) if checked.supported else flag:
                part = summary.written(checked, cited)
            elif not checked.supported:
                yield checked
        part = part or next(filter(None, map(summary.quotation, sources)), None)
        cost = sum(len(tokenizer.encode(one.text)) for one in part.sentences) if part else 0
        if part and (not used or used + cost <= _OVERRUN * length):
            yield from summary.add(part)
            used += cost
        if used >= _FULL * length:
            break
    # Among many stray sentences, the generator may miss the only one on the subject.
    if not flag and summary.lacks(query.topic) and set(query.topic) <= set(evidence[0].stems):
        best = summary.quotation(evidence[0])
        yield from best.sentences if best else ()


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
    tokenizer, settings = generator.tokenizer, generator.settings
    prompt = generator_input(query.guidance(masked=True), length, sentences, evidence, tokenizer, settings)
    return map(
        judge(_in_order(prompt)),
        (draft.text for draft in _drafts(_suited(generator, prompt), prompt, _aim(prompt, length))),
    )


def _is_speech(prompt: Prompt) -> bool:
    return 2 * sum(bool(one.speaker) for one in prompt.sentences) > len(prompt.sentences)


def _suited(generator: Generator, prompt: Prompt) -> Generator:
    """The generator with its settings for this kind of source."""
    changes = generator.settings.in_speech if _is_speech(prompt) else {}
    return replace(generator, settings=replace(generator.settings, **changes))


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
