"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, islice

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import has_identifiers
from rag_filters.checking.results import choose_citations
from rag_filters.passages import Passage
from rag_filters.summarizing.assembly import Judge, SummaryBuilder, SummaryPart
from rag_filters.summarizing.extracts import with_antecedent
from rag_filters.summarizing.hqfs.generator import Draft, Generator
from rag_filters.summarizing.hqfs.inputs import FACT_TOKENS, Prompt, Query, generator_input
from rag_filters.summarizing.hqfs.sentences import Sentence, is_speech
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
# Once a group of evidence has used so much of its share of the length, the next one gets its turn.
_FULL_SHARE = 0.8
# A summary this long is written in parts of about `_PART_TOKENS`, each from at least `_PART_CHARACTERS` of evidence.
_LONG, _PART_TOKENS, _PART_CHARACTERS = 160, 80, 1000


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


class SummaryWriter:
    """Writes one summary. A sentence that fails the check is yielded too, and its source follows unless `flag`."""

    def __init__(
        self, query: Query, sentences: Sequence[Sentence], generator: Generator, judge: Judge, flag: bool
    ) -> None:
        """`sentences` are all of the sources', in order."""
        self._query, self._sentences, self._generator, self._judge = query, sentences, generator, judge
        self._flag, self._summary = flag, SummaryBuilder(query, sentences, judge)

    def write(self, groups: Sequence[Sequence[Sentence]], best: Sentence, length: int) -> Iterator[SummarySentence]:
        """About `length` tokens, shared among the groups of evidence. `best` is the top sentence of them all."""
        tokenizer, settings, used = self._generator.tokenizer, self._generator.settings, 0
        for done, group in enumerate(groups):
            left = len(groups) - done
            share = max((length - used) // left, min(length, FACT_TOKENS))
            enough = min(used + share * (_FULL if left == 1 else _FULL_SHARE), _FULL * length)
            guidance = self._query.guidance(settings.masked)
            for part in self._parts(
                generator_input(guidance, share, self._sentences, group, tokenizer, settings), share
            ):
                cost = sum(len(tokenizer.encode(sentence.text)) for sentence in part.sentences)
                if part.rejected:
                    yield from part.sentences
                elif not used or used + cost <= _OVERRUN * length:
                    yield from self._summary.add(part)
                    used += cost
                if used >= enough:
                    break
            if used >= length:
                break
        # Among many stray sentences, the generator may miss the only one on the subject.
        if not self._flag and self._summary.lacks(self._query.topic) and set(self._query.topic) <= set(best.stems):
            quotation = self._summary.quotation(best)
            yield from quotation.sentences if quotation else ()

    def _parts(self, prompt: Prompt, length: int) -> Iterator[SummaryPart]:
        """Each new sentence that the generator writes for a prompt, or the quotation that replaces it.

        One that the generator was unsure of is replaced unchecked. It has usually joined two sources, and the checker
        misses what that changes.
        """
        headings = {name for source in prompt.sentences for name in (source.heading, source.title, *source.headings)}
        generator = _with_speech_settings(self._generator, prompt)
        min_confidence = None if self._flag else generator.settings.least_log_probability
        for draft, confidence in _drafts(generator, prompt, _aim(prompt, length)):
            # The prompt names each heading, and the model may copy that.
            label, _, body = draft.partition(": ")
            text = body if body and label in headings else draft
            if text.endswith("?") or self._summary.has_said(stems(text)):
                continue
            sources = _closest(text, prompt.sentences)
            if min_confidence is None or confidence >= min_confidence:
                checked, cited = self._check(text, sources, prompt)
                if not _must_be_quoted(text, cited, generator) if checked.supported else self._flag:
                    yield self._summary.written(checked, cited)
                    continue
                if not checked.supported:
                    yield SummaryPart([checked], cited, rejected=True)
            yield from islice(filter(None, map(self._summary.quotation, sources)), 1)

    def _check(self, text: str, sources: Sequence[Sentence], prompt: Prompt) -> tuple[SummarySentence, list[Sentence]]:
        """A sentence with its verdict, and what it cites.

        With only its own sources in view, the checker is stricter and quicker. Speech needs all of its context.
        """
        needed = {part for source in sources for part in with_antecedent(source, self._sentences)}
        whole = not needed or is_speech(prompt.sentences)
        shown = {source.citation: source for source in _in_order(prompt) if whole or source in needed}
        checked = self._judge(list(shown.values()))(text)
        return checked, [shown[place] for place in checked.citations]


def evidence_groups(
    query: Query, evidence: Sequence[Sentence], on_subject: Collection[Sentence], length: int
) -> list[list[Sentence]]:
    """Divide ranked evidence into groups to write from, in source order. Within a group, the best stays first.

    Given everything at once, the generator spends a short summary on the first sections, and ends a long one early.
    """
    sections: dict[object, list[Sentence]] = {}
    for sentence in evidence:
        sections.setdefault((sentence.title, sentence.headings), []).append(sentence)
    if length >= _LONG:
        units = [[sentence] for sentence in evidence]
        count = min(length // _PART_TOKENS, sum(len(sentence.text) for sentence in evidence) // _PART_CHARACTERS)
    else:
        units = [section for section in sections.values() if any(sentence in on_subject for sentence in section)]
        count = 1 if is_speech(evidence) else min(length // FACT_TOKENS, len(units))
        units = units if query.general else units[:count]
    if count < 2:
        return [list(evidence)]
    units.sort(key=lambda unit: min(sentence.citation for sentence in unit))
    group_of = {sentence: number * count // len(units) for number, unit in enumerate(units) for sentence in unit}
    return [
        [sentence for sentence in evidence if group_of.get(sentence) == group] for group in sorted({*group_of.values()})
    ]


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
        (draft.text for draft in _drafts(_with_speech_settings(generator, prompt), prompt, _aim(prompt, length))),
    )


def _with_speech_settings(generator: Generator, prompt: Prompt) -> Generator:
    """The generator with its settings for this kind of source."""
    changes = generator.settings.in_speech if is_speech(prompt.sentences) else {}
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
