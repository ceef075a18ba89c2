"""What a filter returns: every score, and the selection made from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.filtering.attention import Attention, Span
from rag_filters.filtering.pruning import joined, pruned_spans
from rag_filters.passages import Passage

Order = Literal["score", "input"]
OnUnscored = Literal["keep", "drop", "raise"]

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

    @property
    def attention(self) -> Attention | None:
        """Where the scorer looked, if it read the document in this process. Not part of the public API."""
        return vars(self).get("_attention")

    def with_attention(self, attention: Attention) -> "ScoredPassage":
        """A copy that has it. It is no field, so that `asdict` gives plain values. Not part of the public API."""
        copy = replace(self)
        vars(copy)["_attention"] = attention
        return copy

    @cached_property
    def pruned(self) -> "ScoredPassage":
        """A copy with the relevant sentences alone. Not part of the public API."""
        if self.attention is None:
            return replace(self)
        return replace(self, _spans=tuple(pruned_spans(self.passage.text, self.attention, self.score)))


@dataclass(frozen=True)
class Selection:
    """The options that turn scores into kept documents. `CrossAttentionFilter.filter` describes them."""

    recall: float | None = None
    threshold: float | None = None
    top_n: int | None = None
    min_keep: int = 0
    relative: bool = True
    order: Order = "score"
    on_unscored: OnUnscored = "keep"
    prune: bool = False

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        if self.recall is not None and self.threshold is not None:
            raise ValueError("Give recall or threshold, not both: a recall target chooses the threshold.")
        if self.recall is not None:
            check_number("recall", self.recall, 0, 1, ends=False)
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 1)
        check_count("min_keep", self.min_keep, 0)
        if self.top_n is not None:
            check_count("top_n", self.top_n, 1)
            if self.min_keep > self.top_n:
                raise ValueError(f"min_keep ({self.min_keep}) cannot be above top_n ({self.top_n}).")
        check_choice("relative", self.relative, True, False)
        check_choice("prune", self.prune, True, False)
        check_choice("order", self.order, "score", "input")
        check_choice("on_unscored", self.on_unscored, "keep", "drop", "raise")


@dataclass(frozen=True)
class FilterResult:
    """Every document of a list with its score, in input order, and the threshold applied to them."""

    passages: tuple[ScoredPassage, ...]
    threshold: float
    _selection: Selection = field(default=Selection(), repr=False)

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
        whole = [passage for passage in self._ordered if passage.index in self._kept_indices]
        return [passage.pruned for passage in whole] if self._selection.prune else whole

    @property
    def dropped(self) -> list[ScoredPassage]:
        """The other documents, ordered in the same way and never pruned."""
        return [passage for passage in self._ordered if passage.index not in self._kept_indices]

    def with_threshold(self, threshold: float) -> "FilterResult":
        """Select again from the same scores."""
        check_number("threshold", threshold, 0, 1)
        return replace(self, threshold=float(threshold))

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        from rag_filters.filtering.page import result_html

        return result_html(self._ranked, self._kept_indices, self.threshold, self._selection)

    @cached_property
    def _ranked(self) -> tuple[ScoredPassage, ...]:
        return tuple(sorted(self.passages, key=lambda passage: (not passage.scored, -passage.score)))

    @property
    def _ordered(self) -> tuple[ScoredPassage, ...]:
        return self._ranked if self._selection.order == "score" else self.passages

    @cached_property
    def _kept_indices(self) -> frozenset[int]:
        options = self._selection
        passing = [
            passage.index
            for rank, passage in enumerate(self._ranked)
            if (
                (passage.score >= self.threshold or rank < options.min_keep)
                if passage.scored
                else options.on_unscored == "keep"
            )
        ]
        return frozenset(passing[: options.top_n])
