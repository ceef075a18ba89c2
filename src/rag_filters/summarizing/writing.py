"""Answering in the generator's words, with every sentence checked against its sources."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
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

_MAX_SUMMARY_TOKENS = 400
# A summary asks for at most this share of its evidence's tokens, so that it is never padded. Evidence of up to
# `_BRIEF` tokens has little to cut, so it is exempt. Evidence of up to `_TOO_BRIEF` words is quoted instead.
_MAX_EVIDENCE_SHARE, _BRIEF, _TOO_BRIEF = 0.6, 80, 24
# The generator may not stop before this share of the length. Otherwise it ends long summaries too early.
_MIN_LENGTH_SHARE = 0.75
# Sentences stay whole, so a summary may reach `_OVERRUN` times its length. At `_FULL` times, no more would fit.
_OVERRUN, _FULL = 1.35, 1.15
# Once a group of evidence has used this fraction of its share of the length, move on to the next group.
_FULL_SHARE = 0.8
# Each pass of the generator writes at least so many tokens, from at least so many characters of evidence.
_PASS_TOKENS, _PASS_CHARACTERS = 80, 1000


class OwnCheck:
    """Checks our generator's sentences, at the stricter threshold. They must cite what the generator read."""

    def __init__(self, checker: Checker, sources: Sequence[Sentence]) -> None:
        """Take the source sentences in their order."""
        self._groups = [list(run) for _, run in groupby(sources, lambda s: (s.citation.index, s.heading))]
        lines = [[f"{s.speaker}: {s.led}" if s.speaker else s.led for s in run] for run in self._groups]
        passages = [Passage("\n\n".join(texts), run[0].heading) for texts, run in zip(lines, self._groups, strict=True)]
        self._ends = [list(accumulate(len(text) + 2 for text in texts)) for texts in lines]
        self._check = Check(checker, passages, "", own=True)

    def __call__(self, text: str) -> SummarySentence:
        """One sentence with its verdict."""
        verdicts = list(self._check.verdicts(text))
        spans = (span for verdict in verdicts for span in verdict.citations)
        cited = {self._groups[span.index][bisect_right(self._ends[span.index], span.start)].citation for span in spans}
        doubted = tuple(span for verdict in verdicts for span in verdict.doubted)
        supported = bool(cited) and all(verdict.supported for verdict in verdicts)
        score = min((verdict.score for verdict in verdicts), default=0.0)
        return SummarySentence(text, supported, tuple(sorted(cited)), score=score, doubted=doubted)

    def scores(self, texts: Sequence[str]) -> list[float]:
        """The score of each sentence of a whole summary, from one pass of the checker."""
        verdicts, ends = list(self._check.verdicts(" ".join(texts))), accumulate(len(text) + 1 for text in texts)
        spans = ((end - len(text) - 1, end - 1) for text, end in zip(texts, ends, strict=True))
        return [
            min((v.score for v in verdicts if v.start < end and start < v.end), default=0.0) for start, end in spans
        ]


class SummaryWriter:
    """Writes one summary. A sentence that fails the check is yielded too, followed by its source unless `flag`."""

    def __init__(
        self, query: Query, sentences: Sequence[Sentence], generator: Generator, judge: Judge, flag: bool
    ) -> None:
        """`sentences` holds every sentence of the sources, in order."""
        self._query, self._sentences, self._generator, self._judge = query, sentences, generator, judge
        self._flag, self._summary = flag, SummaryBuilder(query, sentences, judge)

    def write(self, groups: Sequence[Sequence[Sentence]], best: Sentence, length: int) -> Iterator[SummarySentence]:
        """About `length` tokens, shared among the groups of evidence. `best` is the top sentence of them all."""
        tokenizer, settings, used = self._generator.tokenizer, self._generator.settings, 0
        for done, group in enumerate(groups):
            groups_left = len(groups) - done
            share = max((length - used) // groups_left, min(length, FACT_TOKENS))
            enough = min(used + share * (_FULL if groups_left == 1 else _FULL_SHARE), _FULL * length)
            guidance = self._query.guidance(settings.masked)
            prompt = generator_input(guidance, share, self._sentences, group, tokenizer, settings)
            for part in self._parts(prompt, share):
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
        # Among many off-topic sentences, the generator may miss the only one on the topic, so quote it.
        if not self._flag and self._summary.lacks(self._query.topic) and set(self._query.topic) <= set(best.stems):
            quotation = self._summary.quotation(best)
            yield from quotation.sentences if quotation else ()

    def _parts(self, prompt: Prompt, length: int) -> Iterator[SummaryPart]:
        """Each new sentence that the generator writes for a prompt, or the quotation that replaces it.

        A sentence that has low confidence, or that merges two sources, is replaced without being checked. The checker
        misses the change in meaning. A transcript is exempt from the second rule, since its turns must be merged.
        """
        headings = {name for source in prompt.sentences for name in (source.heading, source.title, *source.headings)}
        generator = _with_speech_settings(self._generator, prompt)
        min_confidence = None if self._flag else generator.settings.least_log_probability
        for draft, confidence in _drafts(generator, prompt, _target(prompt, length)):
            # The prompt names each heading, and the model may copy that.
            label, _, body = draft.partition(": ")
            text = body if body and label in headings else draft
            if text.endswith("?") or self._summary.has_said(stems(text)):
                continue
            sources = _closest_sources(text, prompt.sentences)
            if len(sources) > 1 and not self._flag and not is_speech(prompt.sentences):
                yield from filter(None, map(self._summary.quotation, sorted(sources, key=lambda s: s.citation)))
                continue
            if min_confidence is None or confidence >= min_confidence:
                checked, cited = self._check(text, sources, prompt)
                if not _must_be_quoted(text, cited, generator) if checked.supported else self._flag:
                    yield self._summary.written(checked, cited)
                    continue
                if not checked.supported:
                    yield SummaryPart([checked], cited, rejected=True)
            yield from islice(filter(None, map(self._summary.quotation, sources)), 1)

    def _check(self, text: str, sources: Sequence[Sentence], prompt: Prompt) -> tuple[SummarySentence, list[Sentence]]:
        """Check a sentence, and return it with its verdict and the source sentences that it cites.

        The checker is stricter and quicker if it sees only the sentence's own sources. A transcript needs full context.
        """
        needed = {part for source in sources for part in with_antecedent(source, self._sentences)}
        show_all = not needed or is_speech(prompt.sentences)
        shown = {source.citation: source for source in _in_source_order(prompt) if show_all or source in needed}
        checked = self._judge(list(shown.values()))(text)
        return checked, [shown[citation] for citation in checked.citations]


def evidence_groups(evidence: Sequence[Sentence], length: int) -> list[list[Sentence]]:
    """Divide ranked evidence into consecutive stretches of the sources. Within each, the best stays first.

    The generator ends a long summary early, so one is written in several passes.
    """
    count = min(length // _PASS_TOKENS, sum(len(sentence.text) for sentence in evidence) // _PASS_CHARACTERS) or 1
    in_order = sorted(evidence, key=lambda sentence: sentence.citation)
    group_of = {sentence: place * count // len(in_order) for place, sentence in enumerate(in_order)}
    return [
        [sentence for sentence in evidence if group_of[sentence] == group] for group in sorted({*group_of.values()})
    ]


def is_too_brief(evidence: Sequence[Sentence], length: int) -> bool:
    """Whether the evidence is too short to summarize, and so is better quoted."""
    return sum(len(sentence.labelled.split()) for sentence in evidence) <= min(_TOO_BRIEF, 3 * length // 4)


def write_plainly(
    query: Query,
    evidence: Sequence[Sentence],
    sentences: Sequence[Sentence],
    generator: Generator,
    judge: Judge,
    length: int,
) -> Iterator[SummarySentence]:
    """Write as in the paper, from the UMR and the length token. Each sentence gets a verdict, and none is changed."""
    tokenizer, settings = generator.tokenizer, generator.settings
    prompt = generator_input(query.guidance(masked=True), length, sentences, evidence, tokenizer, settings)
    return map(
        judge(_in_source_order(prompt)),
        (draft.text for draft in _drafts(_with_speech_settings(generator, prompt), prompt, _target(prompt, length))),
    )


def _with_speech_settings(generator: Generator, prompt: Prompt) -> Generator:
    """The generator with its `in_speech` settings applied, if the prompt holds a transcript."""
    changes = generator.settings.in_speech if is_speech(prompt.sentences) else {}
    return replace(generator, settings=replace(generator.settings, **changes))


def _target(prompt: Prompt, length: int) -> int:
    limit = max(int(_MAX_EVIDENCE_SHARE * prompt.source_tokens), min(prompt.source_tokens, _BRIEF))
    return min(length, _MAX_SUMMARY_TOKENS, limit)


def _drafts(generator: Generator, prompt: Prompt, length: int) -> Iterator[Draft]:
    return generator.sentences(prompt.ids, length, 2 * length + 40, int(_MIN_LENGTH_SHARE * length))


def _in_source_order(prompt: Prompt) -> list[Sentence]:
    return sorted(prompt.sentences, key=lambda sentence: sentence.citation)


def _must_be_quoted(text: str, sources: Sequence[Sentence], generator: Generator) -> bool:
    """Whether a written sentence must be replaced by a quotation of its source.

    Steps, rows and code are never paraphrased. Nor is a list item without its lead-in, which may reverse its meaning.
    """
    texts, words = [s.text for s in sources], set(stems(text))
    exact = any(not s.prose or s.procedure is not None for s in sources)
    lacks_lead_in = any(
        s.lead_in[-1:] not in ("", "?") and not s.speaker and words.isdisjoint(stems(s.lead_in)) for s in sources
    )
    return exact or lacks_lead_in or not generator.spells(texts) or (text not in texts and has_identifiers(text))


def _closest_sources(text: str, sources: Sequence[Sentence]) -> list[Sentence]:
    """The few sources of a draft's words, that of its opening first. An invented sentence may have none."""
    words = stems(text)
    claim, opening = set(words), words[: len(words) // 2]
    shared = {i: claim.intersection(source.stems) for i, source in enumerate(sources)}
    cited = sorted(choose_citations(claim, shared, {}), key=lambda i: -len(shared[i].intersection(opening)))
    return [sources[i] for i in cited if len(shared[i]) >= min(2, len(claim))]
