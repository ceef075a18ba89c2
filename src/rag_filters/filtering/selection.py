"""Choosing documents by their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rag_filters.checks import check_choice, check_count, check_number

Order = Literal["score", "input"]
OnUnscored = Literal["keep", "drop", "raise"]


# Not frozen, so that a type checker lets the components inherit its fields.
@dataclass(unsafe_hash=True)
class Selection:
    """The options that turn scores into kept documents. `filter`, the adapters and the server all take these.

    Attributes:
        recall: The share of relevant documents to keep. The calibration turns it into a threshold.
        threshold: Keep scores at or above this. With neither option, the model's own recall target applies.
        top_n: Keep at most this many, whatever they score.
        min_keep: Keep this many of the best, whatever they score.
        relative: Judge each document against the list's best. If False, a score depends on the query and
            that document alone. The query-free scorer always depends on the list.
        order: Whether `kept` and `dropped` are sorted by "score" or stay in "input" order.
        on_unscored: "keep" or "drop" what the model cannot read, with a warning, or "raise" a ValueError.
        prune: Cut each kept document down to its relevant parts.
    """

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


def ranking(scores: Sequence[float | None]) -> list[int]:
    """Indices, best first. Unscored documents, which have None, come last, and ties keep their order."""
    return sorted(range(len(scores)), key=lambda index: (scores[index] is None, -(scores[index] or 0)))


def select(scores: Sequence[float | None], threshold: float, options: Selection) -> list[int]:
    """The indices of the documents to keep, best first."""

    def passes(rank: int, score: float | None) -> bool:
        return options.on_unscored == "keep" if score is None else score >= threshold or rank < options.min_keep

    return [index for rank, index in enumerate(ranking(scores)) if passes(rank, scores[index])][: options.top_n]
