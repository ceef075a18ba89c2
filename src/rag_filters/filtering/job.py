"""One list on its way through a scorer: what there is to score, and the result that the readings make."""

import math
from collections.abc import Sequence

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.pruning import pruned_spans
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.scorer import Document, Reading, Request, Scorer
from rag_filters.filtering.selection import Selection
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import Legible


class Job:
    """A list with its scorer and its options. Its scoring may be batched with other lists'.

    Attributes:
        scorer: Gives `request` the readings that `finish` takes.
        request: What there is to score.
        notes: What the caller should be warned of.
    """

    def __init__(
        self, query: str, passages: Sequence[Passage], scorer: Scorer, threshold: float, selection: Selection
    ) -> None:
        """Clean the list and find what the model can read. `query` is empty for the query-free scorer."""
        self._passages, self._threshold, self._selection = passages, threshold, selection
        self._legible = legible = Legible.of(query, passages, scorer.vocabulary.knows)
        self._documents = {
            index: Document(clean(passages[index].heading), legible.cleaned[index])
            for index, wanted in enumerate(legible.has_words)
            if wanted
        }
        self.scorer = scorer
        self.request = Request(legible.query or "", list(dict.fromkeys(self._documents.values())))
        self.notes = scorer.notes(self.request)
        if problem := legible.problem("model"):
            if selection.on_unscored == "raise":
                raise ValueError(f"{problem} Pass on_unscored='keep' or 'drop' to carry on with unscored documents.")
            fate = "kept" if selection.on_unscored == "keep" else "dropped"
            self.notes.insert(0, f"{problem} Unscored documents are {fate}.")

    def scored(self, readings: Sequence[Reading], relative: bool) -> tuple[ScoredPassage, ...]:
        """Every document, with the score that the readings of `request` give it."""
        raw = [one.raw for one in readings]
        if not all(map(math.isfinite, raw)):
            raise FloatingPointError("The model gave a score that is not finite. Check its weights, or use float32.")
        found = dict(zip(self.request.documents, zip(self.scorer.scores(raw, relative), raw, strict=True), strict=True))
        return tuple(
            ScoredPassage(index, passage, *found[self._documents[index]])
            if index in self._documents
            else ScoredPassage(index, passage, scored=self._legible.texts[index] is not None)
            for index, passage in enumerate(self._passages)
        )

    def finish(self, readings: Sequence[Reading]) -> FilterResult:
        """The result that the readings of `request` make."""
        passages = self.scored(readings, self._selection.relative)
        attention = self._attention(readings)
        pairs = zip(passages, attention, strict=True) if self._selection.prune else ()
        cuts = tuple(pruned_spans(one.passage.text, own, one.score) for one, own in pairs)
        return FilterResult(passages, self._threshold, self._selection, cuts, attention)

    def _attention(self, readings: Sequence[Reading]) -> tuple[Attention, ...]:
        by_document = dict(zip(self.request.documents, readings, strict=True))
        found = [Attention()] * len(self._passages)
        for index, document in self._documents.items():
            reading = by_document[document]
            found[index] = Attention.place(self._legible.texts[index] or "", reading.ends, reading.weights)
        return tuple(found)
