"""Filtering one list: building the scoring request, and turning the scorer's readings into a result."""

import math
from collections.abc import Iterable, Mapping, Sequence

from rag_filters.checks import check_count
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.calibration import Thresholds
from rag_filters.filtering.copies import Copies, find_copies
from rag_filters.filtering.pruning import cuts, joined
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.scoring import (
    PRUNING_BAR,
    Document,
    Reading,
    Scorer,
    ScoringRequest,
    UnitScorer,
    answerability,
)
from rag_filters.filtering.selection import Candidate, Cut, Selection
from rag_filters.models.tokenizer import token_counter
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.pages import read_page
from rag_filters.text.segments import split


class FilterJob:
    """A list with its scorer and its options. Its scoring may be batched with other lists'.

    Attributes:
        scorer: Reads `request`. Its readings are passed to `finish`.
        request: What there is to score: the documents, and then any units that pruning needs.
        query_is_readable: If not, no document is scored.
        notes: What the caller should be warned of.
    """

    def __init__(
        self,
        query: str,
        passages: Sequence[Passage],
        scorer: Scorer,
        selection: Selection,
        bar: Thresholds,
        pinned: Iterable[int] = (),
        tokenizer: object = None,
        pruning_bar: float = PRUNING_BAR,
    ) -> None:
        """Clean the list and find what the model can read. `query` is empty for the query-free scorer."""
        self._passages, self._selection, self._thresholds, self._pruning_bar = passages, selection, bar, pruning_bar
        self._pinned = _checked_indices(pinned, len(passages))
        self._count = token_counter(tokenizer, scorer.tokenizer)
        self._legible = legible = scorer.tokenizer.legible(query, passages).without_footers()
        self._documents = {
            index: Document(clean(passages[index].heading), legible.cleaned[index])
            for index, has_words in enumerate(legible.has_words)
            if has_words
        }
        self.scorer = scorer
        self.query_is_readable = legible.query is not None
        pruned = self._documents.keys() - self._pinned if selection.prune and isinstance(scorer, UnitScorer) else ()
        self._units = {index: _units(passages[index].text) for index in pruned}
        units = (unit for by_start in self._units.values() for unit in by_start.values())
        self.request = ScoringRequest(legible.query or "", list(dict.fromkeys([*self._documents.values(), *units])))
        self.notes = scorer.notes(self.request)
        if problem := legible.problem("model"):
            if selection.on_unscored == "raise":
                raise ValueError(f"{problem} Pass on_unscored='keep' or 'drop' to carry on with unscored documents.")
            outcome = "kept" if selection.on_unscored == "keep" else "dropped"
            self.notes.insert(0, f"{problem} Unscored documents are {outcome}.")
        if (budget := selection.max_tokens) and budget < (
            size := sum(self._count(passages[i].text) for i in self._pinned)
        ):
            self.notes.append(f"The pinned documents alone have {size:,} tokens, and max_tokens is {budget:,}.")

    def scored(self, readings: Sequence[Reading], relative: bool) -> tuple[ScoredPassage, ...]:
        """Every document, with the score that the readings of `request` give it."""
        if not all(math.isfinite(reading.raw) for reading in readings):
            raise FloatingPointError("The model gave a score that is not finite. Check its weights, or use float32.")
        raw = [reading.raw for reading in self._document_readings(readings)]
        scores = zip(self.scorer.scores(raw, relative), raw, strict=True)
        by_document = dict(zip(self.request.documents[: len(raw)], scores, strict=True))
        return tuple(
            ScoredPassage(index, passage, *by_document[self._documents[index]])
            if index in self._documents
            else ScoredPassage(index, passage, scored=self._legible.texts[index] is not None)
            for index, passage in enumerate(self._passages)
        )

    def finish(self, readings: Sequence[Reading]) -> FilterResult:
        """Build the result from the readings of `request`."""
        options = self._selection
        passages, attention = self.scored(readings, options.relative), self._attention(readings)
        copies = find_copies(self._passages) if options.dedupe else [None] * len(passages)
        candidates = tuple(map(self._candidate, passages, attention, copies))
        chance = answerability(reading.answer for reading in self._document_readings(readings))
        scores = [passage.score for passage in passages if passage.index in self._documents]
        threshold = self._thresholds.lowest_kept(scores, self.best(readings))
        answered = self._thresholds.passes(chance)
        return FilterResult(passages, threshold, options, chance, answered, candidates, attention)

    def best(self, readings: Sequence[Reading]) -> float:
        """The list's best raw score, or 0 if it has none."""
        return max((reading.raw for reading in self._document_readings(readings)), default=0.0)

    def _document_readings(self, readings: Sequence[Reading]) -> Sequence[Reading]:
        """The readings of whole documents, without those of the units that pruning needs."""
        return readings[: len(set(self._documents.values()))]

    def _candidate(self, scored: ScoredPassage, attention: Attention, copies: Copies | None) -> Candidate:
        text, pinned, budget = scored.passage.text, scored.index in self._pinned, self._selection.max_tokens is not None
        pruned = self._selection.prune and not pinned
        parts = cuts(text, attention, scored.score, budget, self._pruning_bar) if pruned else [Cut((), scored.score)]
        if budget:
            parts = [cut._replace(tokens=self._count(joined(text, cut.spans) if cut.spans else text)) for cut in parts]
        return Candidate(tuple(parts), pinned, copies)

    def _attention(self, readings: Sequence[Reading]) -> tuple[Attention, ...]:
        by_document = dict(zip(self.request.documents, readings, strict=True))
        attention = [Attention()] * len(self._passages)
        if isinstance(self.scorer, UnitScorer):
            for index, units in self._units.items():
                shares = self.scorer.unit_shares([by_document[unit].raw for unit in units.values()]) if units else []
                attention[index] = Attention(tuple(units), tuple(shares))
            return tuple(attention)
        for index, document in self._documents.items():
            reading = by_document[document]
            attention[index] = Attention.place(self._legible.texts[index] or "", reading.ends, reading.weights)
        return tuple(attention)


def _units(text: str) -> dict[int, Document]:
    """A text's units that have words, by start offset. Empty for a single unit, which is always kept unscored."""
    page = read_page(Passage(text))
    visible = page.passage.text
    units = {
        page.origin(segment.start, segment.end)[0]: Document("", clean(visible[segment.start : segment.end]))
        for segment in split(visible)
    }
    return {start: unit for start, unit in units.items() if len(units) > 1 and any(map(str.isalnum, unit.text))}


def _checked_indices(pinned: Iterable[int], documents: int) -> set[int]:
    if isinstance(pinned, str | Mapping) or not isinstance(pinned, Iterable):
        raise TypeError(f"pinned must be a list of indices, got {type(pinned).__name__}.")
    indices = list(pinned)
    for index in indices:
        check_count("A pinned index", index, 0)
        if index >= documents:
            raise ValueError(f"The pinned index {index} is past the end of a list of {documents} documents.")
    return set(map(int, indices))
