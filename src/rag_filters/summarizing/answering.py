"""From a request to an answer of our own: one function chooses the route, and each route has a function."""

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

# For a summary of long sources, the filter reads only so many windows, which reach so far around a ranked sentence.
_LONGEST_READ, _WINDOWS, _REACH = 48_000, 8, 600
# No answer, nor any LLM's evidence, has room for more of the filter's best sections.
_MOST_KEPT = 100
# The share of the filter's attention that any ranked sentence is granted, chosen on the validation sets.
_LEAST_SHARE = 0.01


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
    usual = EVIDENCE_TOKENS if options.mode == "evidence" else request.query.length
    call = _Call(request, runtime, usual if options.length == "auto" else int(options.length), on_progress)
    for sentence in _choose_route(call)(call) if any(one.text for one in request.sources) else ():
        yield replace(sentence, citations=request.cite(sentence.citations))


def check(
    request: SummaryRequest, runtime: "SummarizerRuntime", text: str, start: int = 0
) -> Iterator[SummarySentence]:
    """Each sentence of anyone's text from `start` on, with its verdict."""
    names = [name for one in request.passages for name in (one.source, one.id) if isinstance(name, str)]
    known = [*names, *(page.original for page in request.pages if page.has_markup)]
    for verdict in Check(runtime.checker(), request.sources, request.query.text, known).verdicts(text, start):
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
    brief = query.question and (mode != "abstractive" or query.wants_fact(call.length))
    if call.request.multilingual or (brief and mode != "extractive" and call.runtime.stored.filter):
        return _quote
    return _extract if brief or mode in ("extractive", "evidence") else _write


def _quote(call: _Call) -> Iterable[SummarySentence]:
    request, options = call.request, call.request.options
    if not (kept := _find(call, list(cut_sections(request.passages))).kept):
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
    """Our generator's unsupported sentences come back only if they were asked for."""
    request, sentences = call.request, read_sentences(call.request.sources)
    if not (ranking := _rank(call, sentences)):
        return
    unsupported, evidence, answered = request.options.unsupported, call.runtime.ranker().evidence(ranking), False
    flag = unsupported == "flag"
    if not is_too_brief(evidence, call.length):
        generator, query = call.runtime.generator(), request.query
        # Only a generator whose decoder reads the length can write to a share of it.
        divides = generator.lengths is not None and generator.settings.layout.startswith("R-")
        groups = evidence_groups(query, evidence, set(ranking.worthy), call.length) if divides else [evidence]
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


def _find(call: _Call, sections: Sequence[Section]) -> Findings:
    """What the filter makes of the sources. It keeps nothing for a question whose answerability is too low."""
    request, passages = call.request, [passage for _, passage in sections]
    found = call.runtime.filter(request.multilingual).find_evidence(request.query.text, passages, call.on_progress)
    request.notes.extend(found.notes)
    floor = call.runtime.stored.quoting.floor if request.query.question and not request.multilingual else 0.0
    kept = [] if found.answerability is not None and found.answerability < floor else found.kept[:_MOST_KEPT]
    return found._replace(
        read=[in_source(one, sections) for one in found.read], kept=[in_source(one, sections) for one in kept]
    )


def _rank(call: _Call, sentences: list[Sentence]) -> Ranking | None:
    """The sentences in order, or None if the sources have nothing on the query."""
    request, query = call.request, call.request.query
    if not sentences:
        return None
    ranker = call.runtime.ranker()
    if query.general or request.options.mode == "extractive" or not call.runtime.stored.filter:
        ranking = ranker.rank(query, sentences)
        return ranking if ranking.confidence >= 0 else None
    sizes = [len(one.text) for one in request.passages]
    if not query.question and (sum(sizes) > _LONGEST_READ or max(sizes) > 2 * _REACH * _WINDOWS):
        ranking = ranker.rank(query, sentences)
        if not (found := _find(call, list(_windows(request, ranking, sentences)))).kept:
            return None
    else:
        found = _find(call, list(cut_sections(request.passages)))
        kept = {one.source for one in found.kept}
        if not (sentences := [one for one in sentences if one.citation.index in kept]):
            return None
        ranking = ranker.rank(query, sentences)
    return ranker.reweighed(query, ranking, _gains(found.read, ranking.sentences))


def _windows(request: SummaryRequest, ranking: Ranking, sentences: Sequence[Sentence]) -> Iterator[Section]:
    """The text around the ranker's best sentences."""
    taken: list[Citation] = []
    for best in ranking.sentences:
        at = best.citation
        if len(taken) < _WINDOWS and not any(
            one.index == at.index and one.start <= at.start < one.end for one in taken
        ):
            own = (one.citation for one in sentences if one.citation.index == at.index)
            near = [one for one in own if at.start - _REACH <= one.start and one.end <= at.end + _REACH]
            taken.append(place := Citation(at.index, near[0].start, near[-1].end))
            yield (
                place,
                Passage(request.passages[at.index].text[place.start : place.end], best.title, section=best.headings),
            )


def _gains(read: Sequence[Evidence], sentences: Sequence[Sentence]) -> list[float]:
    """Each sentence's log odds: the raw score of its text, and its share of the attention there.

    One that was not read counts as an unheeded part of the worst text.
    """
    worst = min((one.raw_score for one in read if one.attention.weights), default=0.0)
    gains = [worst + math.log(_LEAST_SHARE)] * len(sentences)
    for source, raw_score, attention in read:
        total = sum(attention.weights)
        for at, place in enumerate(one.citation for one in sentences):
            if place.index == source and (weight := attention.between(place.start, place.end)):
                gains[at] = max(gains[at], raw_score + math.log(weight / total + _LEAST_SHARE))
    return gains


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
