"""One request on its way from passages to an answer, with every decision to decline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.results import FilterResult
from rag_filters.filtering.selection import Selection
from rag_filters.passages import Passage, check_size
from rag_filters.summarizing.answers.checking import Checker, believed
from rag_filters.summarizing.answers.evidence import Evidence, gains
from rag_filters.summarizing.answers.extracts import extract
from rag_filters.summarizing.answers.intent import read_query
from rag_filters.summarizing.answers.quoting import Terms, quote
from rag_filters.summarizing.answers.tidying import is_transcribed, tidied
from rag_filters.summarizing.answers.writing import write, write_plainly
from rag_filters.summarizing.hqfs.queries import PARAGRAPH_TOKENS, Query
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence, read_sentences
from rag_filters.summarizing.results import EVIDENCE_TOKENS, Options, Reason, SummarySentence
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import Legible

if TYPE_CHECKING:
    from rag_filters.filtering.focused.scorer import FocusedScorer
    from rag_filters.summarizing.runtime import Runtime

# Of more characters than this, the filter reads only so many windows, which reach so far around a sentence.
_LONGEST_READ, _WINDOWS, _REACH = 48_000, 8, 600
# An answerability, and log odds of "unanswerable", chosen on the validation manuals.
_UNSURE, _MOST_DOUBT = 0.5, 1.7
_FACT, _EXPLANATION = Terms(70, 0.006, 0.3, 0.05), Terms(250, 0.002, 0.01, 0.01, temperature=1.5)
# The multilingual filter's attention is less sharp, so each word must bring as much as for a fact.
_ANY_LANGUAGE = _FACT._replace(words=_EXPLANATION.words)


class Answering:
    """A request that has been checked. Iterating over it does the work, a sentence at a time.

    Attributes:
        notes: What the caller should be warned of. The work may add to them.
        declined: The reason, should there be no sentences.
    """

    def __init__(self, query: str | None, passages: Sequence[Passage], options: Options, runtime: "Runtime") -> None:
        """Set aside what the models cannot read."""
        check_size([(query, list(passages))])
        legible = Legible.of(query or "", passages, runtime.ranker.vocabulary.knows)
        self._query, self._options, self._runtime = read_query(legible.query or ""), options, runtime
        self._multilingual = None
        foreign = legible.texts != [one.text for one in passages]
        asks = legible.query is None or self._query.question
        if runtime.multilingual and options.mode == "auto" and foreign and asks:
            self._multilingual, english = runtime.multilingual, legible.query is not None
            legible = self._multilingual._vocabulary.legible(query or "", passages)
            # The model of intents is English too, so any other query is taken for a question that may need much.
            self._query = self._query if english else Query(legible.query or "", (), PARAGRAPH_TOKENS, True)
        self._passages = [replace(one, text=text or "") for one, text in zip(passages, legible.texts, strict=True)]
        self._empty = not any(legible.has_words)
        problem = legible.problem("summarizer")
        self.notes = [problem + " Unreadable documents are left out." * (legible.query is not None)] if problem else []
        self.declined: Reason = "unreadable" if problem and self._empty else "no_answer"

    def __iter__(self) -> Iterator[SummarySentence]:
        """The answer's sentences, of which there are none if the sources do not answer."""
        if self._empty:
            return
        query, mode, runtime, given = self._query, self._options.mode, self._runtime, self._options.length
        length = int(given) if given != "auto" else EVIDENCE_TOKENS if mode == "evidence" else query.length
        if self._multilingual:
            if kept := self._evidence(self._multilingual)[0]:
                yield from self._quoted(kept, length)
            return
        quoting = query.question and (mode != "abstractive" or query.wants_fact(length))
        if mode in ("auto", "abstractive"):
            runtime.require_generator()
        read: list[Evidence] = []
        if mode != "paper" and not query.general:
            if mode == "extractive" or (document_filter := runtime.filter()) is None:
                if not self._sentences or self._ranking.confidence < 0:
                    return
            else:
                kept, read = self._evidence(document_filter)
                if not kept:
                    return
                # Talk scatters an answer, and reads badly as it is.
                if quoting := quoting and not is_transcribed(read_sentences([self._passages[kept[0].source]])):
                    yield from self._quoted(kept, length)
                    return
        if not (sentences := self._sentences):
            return
        ranking = self._ranking
        if read:
            places = [one.citation for one in ranking.sentences]
            ranking = runtime.ranker.reweighed(query, ranking, gains(read, places))
        if mode == "paper":
            yield from write_plainly(query, ranking, sentences, runtime.generator(), length)
        elif quoting or mode in ("extractive", "evidence"):
            yield from extract(query, ranking, sentences, length, runtime.ranker.vocabulary)
        else:
            written = write(query, ranking, sentences, runtime.generator(), length, self._options.unsupported)
            yield from tidied(written, sentences)

    def checker(self) -> Checker:
        """For anyone's text against these sources."""
        return Checker(self._sentences, partial(believed, self._runtime.judge().belief))

    @cached_property
    def _sentences(self) -> list[Sentence]:
        return read_sentences(self._passages)

    @cached_property
    def _ranking(self) -> Ranking:
        return self._runtime.ranker.rank(self._query, self._sentences)

    def _quoted(self, evidence: Sequence[Evidence], length: int) -> list[SummarySentence]:
        terms = _FACT if self._query.wants_fact(length) else _ANY_LANGUAGE if self._multilingual else _EXPLANATION
        if self._options.mode == "evidence":
            terms = Terms(3 * length // 4, 0.00005, 0.002, 0.002)
        elif self._options.length != "auto":
            terms = terms._replace(words=3 * length // 4)
        return quote(self._query.topic, [one.text for one in self._passages], evidence, terms)

    def _evidence(self, document_filter: CrossAttentionFilter) -> tuple[list[Evidence], list[Evidence]]:
        """What the filter keeps, and all that it read. It keeps nothing where the sources do not answer."""
        sizes = [len(one.text) for one in self._passages]
        # A summary is ranked anyway, so the filter need not read all of a long text to say that its subject is there.
        long = sum(sizes) > _LONGEST_READ or (not self._query.question and max(sizes) > 2 * _REACH * _WINDOWS)
        whole = bool(self._multilingual) or not long
        windows = [(index, 0, one) for index, one in enumerate(self._passages)] if whole else self._windows()
        job = document_filter._prepare(self._query.text, [one for *_, one in windows], Selection(on_unscored="drop"))
        self.notes += job.notes
        result = job.finish(cast("FocusedScorer", job.scorer).recall(job.request))
        if result.kept and not self._multilingual and self._doubted(result):
            return [], []
        read = [
            Evidence(source, raw_score, Attention(tuple(at + start for at in own.starts), own.weights))
            for (source, start, _), raw_score, own in zip(windows, result.raw_scores, result._attention, strict=True)
        ]
        return [read[one.index] for one in result.kept], read

    def _doubted(self, result: FilterResult) -> bool:
        """Where the filter finds an answer less likely than not, the generator gives a second opinion."""
        if not self._query.question or result.answerability is None or result.answerability >= _UNSURE:
            return False
        return self._runtime.generator().doubt(self._query.text, clean(result.kept[0].text)) > _MOST_DOUBT

    def _windows(self) -> list[tuple[int, int, Passage]]:
        """The text around the English ranker's best sentences, with its source and where it starts there."""
        found: list[tuple[int, int, Passage]] = []
        for best in self._ranking.sentences if self._sentences else ():
            at = best.citation
            if len(found) < _WINDOWS and not any(
                i == at.index and 0 <= at.start - s < len(w.text) for i, s, w in found
            ):
                own = (one.citation for one in self._sentences if one.citation.index == at.index)
                near = [one for one in own if at.start - _REACH <= one.start and one.end <= at.end + _REACH]
                text = self._passages[at.index].text[near[0].start : near[-1].end]
                found.append((at.index, near[0].start, Passage(text, best.title, section=best.headings)))
        return found
