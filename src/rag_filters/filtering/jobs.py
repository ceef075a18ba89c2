"""One list that has been checked and is ready to score. Scoring may then be batched with other lists'."""

from collections.abc import Sequence

from rag_filters.filtering.results import FilterResult, OnUnscored, Selection
from rag_filters.filtering.scoring import PreparedList, Reading, Scorer
from rag_filters.passages import Passage


class Job:
    """A list with its scorer and its options.

    Attributes:
        scorer: Gives `request` the readings that `finish` takes.
        request: What there is to score.
        notes: What the caller should be warned of.
    """

    def __init__(
        self, query: str, passages: Sequence[Passage], scorer: Scorer, threshold: float, selection: Selection
    ) -> None:
        """Prepare the list. `query` is empty for the query-free scorer."""
        self._prepared = PreparedList(query, passages, scorer)
        self._threshold = threshold
        self._selection = selection
        self.scorer = scorer
        self.request = self._prepared.request
        self.notes = [*_unscored_notes(self._prepared, selection.on_unscored), *scorer.notes(self.request)]

    def finish(self, readings: Sequence[Reading]) -> FilterResult:
        """Choose what to keep."""
        return FilterResult(self._prepared.finish(readings, self._selection.relative), self._threshold, self._selection)


def _unscored_notes(prepared: PreparedList, action: OnUnscored) -> list[str]:
    if not prepared.unscored:
        return []
    if prepared.query_is_readable:
        what = f"{len(prepared.unscored)} of the documents (the first is at index {min(prepared.unscored)})"
    else:
        what = "the query"
    problem = f"The model cannot read {what}: it reads English text only."
    if action == "raise":
        raise ValueError(f"{problem} Pass on_unscored='keep' or 'drop' to carry on with unscored documents.")
    return [f"{problem} Unscored documents are {'kept' if action == 'keep' else 'dropped'}."]
