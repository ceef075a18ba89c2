"""What a filter returns: every score, and the selection made from them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rag_filters.checks import check_number
from rag_filters.display.filtered import Card, result_html
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.pruning import joined
from rag_filters.filtering.selection import Candidate, Reason, Selection, Verdict, ranking, select
from rag_filters.passages import Passage
from rag_filters.text.lines import Span

# The raw score of an empty or unscored document: below any real one, and finite so that it survives JSON.
NO_EVIDENCE = -100.0


class Evidence(NamedTuple):
    """The filter's raw score and attention for the source at this index."""

    source: int
    raw_score: float
    attention: Attention


class Findings(NamedTuple):
    """What the filter tells the summarizer.

    Attributes:
        read: Every source, in input order.
        kept: The relevant ones, best first.
        answerability: The chance that they answer the query, if the model can say.
        notes: What the caller should be warned of.
    """

    read: list[Evidence]
    kept: list[Evidence]
    answerability: float | None
    notes: list[str]


@dataclass(frozen=True)
class ScoredPassage:
    """One document of a list, with its score.

    Attributes:
        index: Its place in the input.
        passage: The input, with its title and id.
        score: In [0, 1]; higher is more relevant.
        raw_score: The scorer's own figure, before the list-relative term and the map to [0, 1].
        scored: False if the model could not read the document or the query. The score is then 0.
        reason: Why it was kept or dropped.
    """

    index: int
    passage: Passage
    score: float = 0.0
    raw_score: float = NO_EVIDENCE
    scored: bool = True
    _spans: tuple[Span, ...] = field(default=(), repr=False)
    reason: Reason = field(default="relevant", compare=False)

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
    """Every document of a list with its score and its verdict.

    Attributes:
        passages: In input order, and never pruned.
        threshold: The lowest score that is kept.
        answerability: The chance that the list answers the query, or None if the model cannot say.
    """

    passages: tuple[ScoredPassage, ...]
    threshold: float
    _selection: Selection = field(default=Selection(), repr=False)
    answerability: float | None = None
    # Whether the answerability is above its floor.
    _answered: bool = field(default=True, repr=False)
    # These have one item for each document. If `_given` is empty, the verdicts are computed from the other fields.
    _candidates: tuple[Candidate, ...] = field(default=(), repr=False)
    _attention: tuple[Attention, ...] = field(default=(), repr=False, compare=False)
    _given: tuple[Verdict, ...] = field(default=(), repr=False)
    _verdicts: tuple[Verdict, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        """Choose what to keep."""
        candidates = self._candidates or (Candidate(),) * len(self.passages)
        verdicts = self._given or select(
            self._known_scores(), candidates, self.threshold, self._answered, self._selection
        )
        passages = tuple(replace(passage, reason=v.reason) for passage, v in zip(self.passages, verdicts, strict=True))
        for name, value in {"passages": passages, "_candidates": candidates, "_verdicts": verdicts}.items():
            object.__setattr__(self, name, value)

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
        return [replace(passage, _spans=verdict.spans) for passage, verdict in self._ordered() if verdict.kept]

    @property
    def dropped(self) -> list[ScoredPassage]:
        """The other documents, ordered in the same way and never pruned."""
        return [passage for passage, verdict in self._ordered() if not verdict.kept]

    def with_threshold(self, threshold: float) -> "FilterResult":
        """Select again from the same scores, whatever the answerability."""
        check_number("threshold", threshold, 0, 1)
        return replace(self, threshold=float(threshold), _answered=True, _given=())

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        scores, cards = self._known_scores(), []
        for index in (order := ranking(scores)):
            scored, verdict, candidate = self.passages[index], self._verdicts[index], self._candidates[index]
            attention = self._attention[index] if self._attention else Attention()
            spans = verdict.spans if verdict.kept else candidate.cuts[-1].spans
            shown = (verdict.kept, verdict.reason, spans, attention.starts, attention.weights)
            cards.append(Card(scored.passage, scores[index], *shown))

        def reselect(threshold: float) -> list[tuple[bool, str]]:
            verdicts = select(scores, self._candidates, threshold, True, self._selection)
            return [(verdicts[index].kept, verdicts[index].reason) for index in order]

        return result_html(cards, self.threshold, reselect, self.answerability)

    def _known_scores(self) -> list[float | None]:
        return [passage.score if passage.scored else None for passage in self.passages]

    def _ordered(self) -> list[tuple[ScoredPassage, Verdict]]:
        order = ranking(self._known_scores()) if self._selection.order == "score" else range(len(self.passages))
        return [(self.passages[index], self._verdicts[index]) for index in order]
