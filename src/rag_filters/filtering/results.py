"""What a filter returns: every score, and the selection made from them."""

from dataclasses import dataclass, field, replace
from typing import Any

from rag_filters.checks import check_number
from rag_filters.display.filtered import Card, result_html
from rag_filters.filtering.attention import Attention, Span
from rag_filters.filtering.pruning import joined, pruned_spans
from rag_filters.filtering.selection import Selection, ranking, select
from rag_filters.passages import Passage

# The raw score of an empty or unscored document: below any real one, and finite so that it survives JSON.
NO_EVIDENCE = -100.0


@dataclass(frozen=True)
class ScoredPassage:
    """One document of a list, with its score.

    Attributes:
        index: Its place in the input.
        passage: The input, with its title and id.
        score: In [0, 1]; higher is more relevant.
        raw_score: The scorer's own figure, before the list-relative term and the map to [0, 1].
        scored: False if the model could not read the document or the query. The score is then 0.
    """

    index: int
    passage: Passage
    score: float = 0.0
    raw_score: float = NO_EVIDENCE
    scored: bool = True
    _spans: tuple[Span, ...] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        """The body, unchanged. If it was pruned, its spans joined, with "[...]" in each gap."""
        return joined(self.passage.text, self.spans)

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The (start, end) ranges of the original body that make up `text`."""
        return list(self._spans) or [(0, len(self.passage.text))]


@dataclass(frozen=True)
class FilterResult:
    """Every document of a list with its score, in input order, and the threshold applied to them."""

    passages: tuple[ScoredPassage, ...]
    threshold: float
    _selection: Selection = field(default=Selection(), repr=False)
    # For each document: what pruning leaves of it, and where the scorer looked. Either may be empty.
    _cuts: tuple[tuple[Span, ...], ...] = field(default=(), repr=False)
    _attention: tuple[Attention, ...] = field(default=(), repr=False, compare=False)

    @property
    def scores(self) -> list[float]:
        """The scores, in input order."""
        return [passage.score for passage in self.passages]

    @property
    def raw_scores(self) -> list[float]:
        """The raw scores, in input order."""
        return [passage.raw_score for passage in self.passages]

    @property
    def kept(self) -> list[ScoredPassage]:
        """The documents to use: best first with unscored ones last, or in input order if that was asked for."""
        kept = self._kept()
        return [replace(one, _spans=self._cut(one)) for one in self._ordered() if one.index in kept]

    @property
    def dropped(self) -> list[ScoredPassage]:
        """The other documents, ordered in the same way and never pruned."""
        kept = self._kept()
        return [one for one in self._ordered() if one.index not in kept]

    def with_threshold(self, threshold: float) -> "FilterResult":
        """Select again from the same scores."""
        check_number("threshold", threshold, 0, 1)
        return replace(self, threshold=float(threshold))

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        options, kept, cards = self._selection, self._kept(), []
        for rank, one in enumerate(self.passages[index] for index in ranking(self._known_scores())):
            forced = rank < options.min_keep if one.scored else options.on_unscored == "keep"
            bar = 1 if forced else one.score if one.scored else -1
            attention = self._attention[one.index] if self._attention else Attention()
            score = one.score if one.scored else None
            cards.append(
                Card(one.passage, score, one.index in kept, bar, self._cut(one), attention.starts, attention.weights)
            )
        return result_html(cards, self.threshold, options.top_n)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle. In those of the first release, each document holds its tokens' attention."""
        if "_attention" not in state:
            olds = [(one, vars(one).pop("_attention", None)) for one in state["passages"]]
            found = [
                Attention.place(one.passage.text, old.ends, old.weights) if old else Attention() for one, old in olds
            ]
            pruned = (
                one._spans or pruned_spans(one.passage.text, own, one.score)
                for (one, _), own in zip(olds, found, strict=True)
            )
            state |= {"_attention": tuple(found), "_cuts": tuple(pruned) if state["_selection"].prune else ()}
        vars(self).update(state)

    def _known_scores(self) -> list[float | None]:
        return [one.score if one.scored else None for one in self.passages]

    def _ordered(self) -> list[ScoredPassage]:
        by_score = self._selection.order == "score"
        return [self.passages[index] for index in ranking(self._known_scores())] if by_score else list(self.passages)

    def _kept(self) -> set[int]:
        return set(select(self._known_scores(), self.threshold, self._selection))

    def _cut(self, one: ScoredPassage) -> tuple[Span, ...]:
        return self._cuts[one.index] if self._cuts else ()
