"""Answering a request with our own models. One function chooses the route, and each route has a function."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from rag_filters.checking.checker import Check
from rag_filters.filtering.results import Evidence, Findings
from rag_filters.filtering.scoring import Progress
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing import format_1
from rag_filters.summarizing.assembly import Judge
from rag_filters.summarizing.extracts import extract, tidied
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sentences import Sentence, read_sentences
from rag_filters.summarizing.quoting import Quoter, QuoteSettings
from rag_filters.summarizing.request import Section, SummaryRequest, cut_sections, in_source
from rag_filters.summarizing.results import EVIDENCE_TOKENS, SummarySentence
from rag_filters.summarizing.writing import OwnCheck, SummaryWriter, evidence_groups, is_too_brief, write_plainly

if TYPE_CHECKING:
    from rag_filters.summarizing.runtime import SummarizerRuntime

# For a summary of long sources, the filter reads only `_WINDOWS` windows. Each extends up to `_RADIUS`
# characters to either side of a top-ranked sentence.
_LONGEST_READ, _WINDOWS, _RADIUS = 48_000, 8, 600
# Keep at most this many of the filter's best sections. Neither an answer nor an LLM's evidence has room for more.
_MAX_KEPT = 100
# Added to every ranked sentence's share of the filter's attention. It was chosen on the validation sets.
_MIN_SHARE = 0.01


@dataclass(frozen=True)
class _Call:
    """A request with its models. `length` is in tokens."""

    request: SummaryRequest
    runtime: "SummarizerRuntime"
    length: int
    on_progress: Progress | None


def answer(
    request: SummaryRequest, runtime: "SummarizerRuntime", on_progress: Progress | None = None
) -> Iterator[SummarySentence]:
    """The answer's sentences, each worked out when it is asked for. There are none if the sources do not answer."""
    options = request.options
    auto_length = EVIDENCE_TOKENS if options.mode == "evidence" else request.query.length
    call = _Call(request, runtime, auto_length if options.length == "auto" else int(options.length), on_progress)
    for sentence in _choose_route(call)(call) if any(source.text for source in request.sources) else ():
        yield replace(sentence, citations=request.cite(sentence.citations))


def check(
    request: SummaryRequest, runtime: "SummarizerRuntime", text: str, start: int = 0
) -> Iterator[SummarySentence]:
    """Each sentence of any text from offset `start` on, with its verdict."""
    names = [name for passage in request.passages for name in (passage.source, passage.id) if isinstance(name, str)]
    known_texts = [*names, *(page.original for page in request.pages if page.has_markup)]
    for verdict in Check(runtime.checker(), request.sources, request.query.text, known_texts).verdicts(text, start):
        first = max(verdict.start, start)
        doubted = tuple((max(a - first, 0), b - first) for a, b in verdict.doubted if b > first)
        cited, gap = request.cite(verdict.citations), text[start:first]
        yield SummarySentence(
            text[first : verdict.end], verdict.supported, cited, gap, verdict.score, doubted, verdict.refusal
        )
        start = verdict.end


def _choose_route(call: _Call) -> Callable[[_Call], Iterable[SummarySentence]]:
    query, mode = call.request.query, call.request.options.mode
    if mode == "paper":
        return _write_as_the_paper
    short_answer = query.question and (mode != "abstractive" or query.wants_fact(call.length))
    if call.request.multilingual or (short_answer and mode != "extractive" and call.runtime.stored.filter):
        return _quote
    return _extract if short_answer or mode in ("extractive", "evidence") else _write


def _quote(call: _Call) -> Iterable[SummarySentence]:
    request, options = call.request, call.request.options
    if not (kept := _run_filter(call, list(cut_sections(request.passages))).kept):
        return ()
    settings = QuoteSettings() if request.multilingual else call.runtime.stored.quoting
    budget = settings.fact if request.query.wants_fact(call.length) else settings.explanation
    if options.mode == "evidence" or options.length != "auto":
        budget = replace(
            budget.for_evidence() if options.mode == "evidence" else budget, max_words=3 * call.length // 4 or 1
        )
    return Quoter(request.query.topic, request.sources, kept).quote(budget)


def _extract(call: _Call) -> Iterable[SummarySentence]:
    sentences = read_sentences(call.request.sources)
    if not (ranking := _rank(call, sentences)):
        return ()
    return extract(call.request.query, ranking, sentences, call.length, call.runtime.ranker().tokenizer)


def _write(call: _Call) -> Iterator[SummarySentence]:
    """Write a summary, or else extract one. Unsupported sentences are yielded only with `unsupported="flag"`."""
    request, sentences = call.request, read_sentences(call.request.sources)
    if not (ranking := _rank(call, sentences)):
        return
    unsupported, evidence, answered = request.options.unsupported, call.runtime.ranker().evidence(ranking), False
    flag = unsupported == "flag"
    if not is_too_brief(evidence, call.length):
        generator, query = call.runtime.generator(), request.query
        # Only a generator whose decoder reads the length can divide it among groups of evidence.
        divides = generator.lengths is not None and generator.settings.layout.startswith("R-")
        groups = evidence_groups(evidence, call.length) if divides else [evidence]
        written = SummaryWriter(query, sentences, generator, _judge(call), flag).write(groups, evidence[0], call.length)
        for sentence in tidied(written, sentences):
            if sentence.supported or flag:
                answered = True
                yield sentence
            elif unsupported == "drop":
                request.dropped.append(replace(sentence, citations=request.cite(sentence.citations)))
    if not answered:
        tokenizer = call.runtime.ranker().tokenizer
        yield from tidied(extract(request.query, ranking, sentences, call.length, tokenizer), sentences)


def _write_as_the_paper(call: _Call) -> Iterable[SummarySentence]:
    query = call.request.query
    if not (sentences := read_sentences(call.request.sources)):
        return ()
    ranker = call.runtime.ranker()
    evidence = ranker.evidence(ranker.rank(query, sentences))
    return write_plainly(query, evidence, sentences, call.runtime.generator(), _judge(call), call.length)


def _run_filter(call: _Call, sections: Sequence[Section]) -> Findings:
    """Run the filter on the sections. Nothing is kept for a question whose answerability is too low."""
    request, passages = call.request, [passage for _, passage in sections]
    findings = call.runtime.filter(request.multilingual).find_evidence(request.query.text, passages, call.on_progress)
    request.notes.extend(findings.notes)
    floor = call.runtime.stored.quoting.floor if request.query.question and not request.multilingual else 0.0
    kept = [] if findings.answerability is not None and findings.answerability < floor else findings.kept[:_MAX_KEPT]
    return findings._replace(
        read=[in_source(scored, sections) for scored in findings.read],
        kept=[in_source(scored, sections) for scored in kept],
    )


def _rank(call: _Call, sentences: list[Sentence]) -> Ranking | None:
    """Rank the sentences, or return None if the sources have nothing on the query."""
    request, query = call.request, call.request.query
    if not sentences:
        return None
    ranker = call.runtime.ranker()
    if query.general or request.options.mode == "extractive" or not call.runtime.stored.filter:
        ranking = ranker.rank(query, sentences)
        return ranking if ranking.confidence >= 0 else None
    sizes = [len(passage.text) for passage in request.passages]
    if not query.question and (sum(sizes) > _LONGEST_READ or max(sizes) > 2 * _RADIUS * _WINDOWS):
        ranking = ranker.rank(query, sentences)
        if not (findings := _run_filter(call, list(_windows(request, ranking, sentences)))).kept:
            return None
    else:
        findings = _run_filter(call, list(cut_sections(request.passages)))
        kept = {evidence.source for evidence in findings.kept}
        if not (sentences := [sentence for sentence in sentences if sentence.citation.index in kept]):
            return None
        ranking = ranker.rank(query, sentences)
    return ranker.reweighed(query, ranking, _filter_log_odds(findings.read, ranking.sentences))


def _windows(request: SummaryRequest, ranking: Ranking, sentences: Sequence[Sentence]) -> Iterator[Section]:
    """The text around the ranker's best sentences."""
    windows: list[Citation] = []
    for best in ranking.sentences:
        hit = best.citation
        if len(windows) < _WINDOWS and not any(
            span.index == hit.index and span.start <= hit.start < span.end for span in windows
        ):
            spans = (sentence.citation for sentence in sentences if sentence.citation.index == hit.index)
            near = [span for span in spans if hit.start - _RADIUS <= span.start and span.end <= hit.end + _RADIUS]
            windows.append(place := Citation(hit.index, near[0].start, near[-1].end))
            yield (
                place,
                Passage(request.passages[hit.index].text[place.start : place.end], best.title, section=best.headings),
            )


def _filter_log_odds(read: Sequence[Evidence], sentences: Sequence[Sentence]) -> list[float]:
    """Each sentence's log odds: its text's raw score, plus the log of its share of the attention on that text.

    A sentence that the filter did not read is scored as if it got no attention in the lowest-scoring text.
    """
    worst = min((evidence.raw_score for evidence in read if evidence.attention.weights), default=0.0)
    log_odds = [worst + math.log(_MIN_SHARE)] * len(sentences)
    for source, raw_score, attention in read:
        total = sum(attention.weights)
        for index, span in enumerate(sentence.citation for sentence in sentences):
            if span.index == source and (weight := attention.between(span.start, span.end)):
                log_odds[index] = max(log_odds[index], raw_score + math.log(weight / total + _MIN_SHARE))
    return log_odds


def _judge(call: _Call) -> Judge:
    """How our generator's sentences are checked against the source sentences that it read."""
    try:
        checker = call.runtime.checker()
    except OSError as error:
        if call.runtime.stored.filter:
            raise
        call.request.notes.append(f"Written sentences are checked by their words alone. {error}")
        return lambda sources: partial(format_1.check_by_words, sources)
    return partial(OwnCheck, checker)
