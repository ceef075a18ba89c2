"""Choosing documents by their scores, and giving each the reason for its verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.filtering.copies import Copies
from rag_filters.text.lines import Span

Order = Literal["score", "input"]
OnUnscored = Literal["keep", "drop", "raise"]
Reason = Literal[
    "relevant", "pinned", "min_keep", "unreadable", "irrelevant", "no_answer", "duplicate", "budget", "top_n"
]


# Not frozen, so that a type checker lets the components inherit its fields.
@dataclass(unsafe_hash=True)
class Selection:
    """The options that turn scores into kept documents. `filter`, the adapters and the server all take these.

    Attributes:
        recall: The share of relevant documents to keep. The calibration turns it into a threshold.
        threshold: Keep scores at or above this, whatever the list's answerability. With neither option, the
            model's own recall target applies.
        top_n: Keep at most this many, whatever they score.
        min_keep: Keep this many of the best, whatever they score.
        relative: Judge each document against the list's best. If False, a score depends on the query and
            that document alone. The query-free scorer always depends on the list.
        order: Whether `kept` and `dropped` are sorted by "score" or stay in "input" order.
        on_unscored: "keep" or "drop" what the model cannot read, with a warning, or "raise" a ValueError.
        prune: Cut each kept document down to its relevant parts.
        max_tokens: The most tokens that the kept texts may have together. With `prune`, their best parts fill it.
        dedupe: Keep one of each set of copies.
        min_answerability: Empty a list whose answerability is below this, in place of the calibration's floor. A
            higher one empties more lists, and `recall` makes no promise for those.
    """

    recall: float | None = None
    threshold: float | None = None
    top_n: int | None = None
    min_keep: int = 0
    relative: bool = True
    order: Order = "score"
    on_unscored: OnUnscored = "keep"
    prune: bool = False
    max_tokens: int | None = None
    dedupe: bool = False
    min_answerability: float | None = None

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        if self.recall is not None and self.threshold is not None:
            raise ValueError("Give recall or threshold, not both: a recall target chooses the threshold.")
        if self.recall is not None:
            check_number("recall", self.recall, 0, 1, ends=False)
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 1)
        if self.min_answerability is not None:
            check_number("min_answerability", self.min_answerability, 0, 1)
        check_count("min_keep", self.min_keep, 0)
        if self.top_n is not None:
            check_count("top_n", self.top_n, 1)
            if self.min_keep > self.top_n:
                raise ValueError(f"min_keep ({self.min_keep}) cannot be above top_n ({self.top_n}).")
        if self.max_tokens is not None:
            check_count("max_tokens", self.max_tokens, 1)
        check_choice("dedupe", self.dedupe, True, False)
        check_choice("relative", self.relative, True, False)
        check_choice("prune", self.prune, True, False)
        check_choice("order", self.order, "score", "input")
        check_choice("on_unscored", self.on_unscored, "keep", "drop", "raise")


def ranking(scores: Sequence[float | None]) -> list[int]:
    """Indices, best first. Unscored documents, which have None, come last, and ties keep their order."""
    return sorted(range(len(scores)), key=lambda index: (scores[index] is None, -(scores[index] or 0)))


class Cut(NamedTuple):
    """One way to return a document.

    Attributes:
        spans: What is left of it. With none, all of it.
        worth: How much the last part that was added matters.
        tokens: Its size, if there is a budget.
    """

    spans: tuple[Span, ...] = ()
    worth: float = 1.0
    tokens: int = 0


@dataclass(frozen=True)
class Candidate:
    """What selection knows of a document, beside its score.

    Attributes:
        cuts: The ways to return it, each containing the one before. The last is returned if there is room.
        pinned: Whether it is always kept.
        copies: Which other documents it duplicates, if they were compared.
    """

    cuts: tuple[Cut, ...] = (Cut(),)
    pinned: bool = False
    copies: Copies | None = None


class Verdict(NamedTuple):
    """Whether a document is kept, why, and what is left of it."""

    kept: bool
    reason: Reason
    spans: tuple[Span, ...] = ()


def select(
    scores: Sequence[float | None],
    candidates: Sequence[Candidate],
    threshold: float,
    answered: bool,
    options: Selection,
) -> tuple[Verdict, ...]:
    """Each document's verdict. One that passes on its score must then pass `dedupe`, `top_n` and `max_tokens`."""
    order = sorted(ranking(scores), key=lambda index: not candidates[index].pinned)
    verdicts: dict[int, Verdict] = {}
    for index in order:
        if candidates[index].pinned:
            verdicts[index] = Verdict(True, "pinned")
        elif (score := scores[index]) is None:
            verdicts[index] = Verdict(options.on_unscored == "keep", "unreadable")
        elif not answered:
            verdicts[index] = Verdict(False, "no_answer")
        else:
            verdicts[index] = Verdict(True, "relevant") if score >= threshold else Verdict(False, "irrelevant")
    best = _deduplicate([index for index in ranking(scores) if scores[index] is not None], candidates)
    verdicts |= {index: Verdict(True, "min_keep") for index in best[: options.min_keep] if not verdicts[index].kept}

    def narrow(before: Sequence[int], after: Collection[int], reason: Reason) -> None:
        verdicts.update({index: Verdict(False, reason) for index in set(before).difference(after)})

    passing = [index for index in order if verdicts[index].kept]
    narrow(passing, distinct := _deduplicate(passing, candidates), "duplicate")
    limit = max(options.top_n or len(distinct), sum(candidate.pinned for candidate in candidates))
    narrow(distinct, capped := distinct[:limit], "top_n")
    narrow(capped, cuts := _fill_budget(capped, candidates, options.max_tokens), "budget")
    verdicts |= {index: verdicts[index]._replace(spans=cut.spans) for index, cut in cuts.items()}
    return tuple(verdicts[index] for index in range(len(scores)))


def _deduplicate(order: Sequence[int], candidates: Sequence[Candidate]) -> list[int]:
    """The first of each set of copies. A longer near-copy takes the place of the one that it contains."""
    first = {copies.kind: index for index in reversed(order) if (copies := candidates[index].copies)}

    def representative(index: int) -> int:
        copies = candidates[index].copies
        if copies is None or candidates[index].pinned:
            return index
        longer = next((first[kind] for kind in copies.within if kind in first), None)
        return first[copies.kind] if longer is None else representative(longer)

    return list(dict.fromkeys(map(representative, order)))


def _fill_budget(order: Sequence[int], candidates: Sequence[Candidate], budget: int | None) -> dict[int, Cut]:
    """Fill the token budget: pinned documents first, and then each cut that fits, highest `worth` first."""
    taken = {index: candidates[index].cuts[-1] for index in order if budget is None or candidates[index].pinned}
    remaining = (budget or 0) - sum(cut.tokens for cut in taken.values())
    offers = [(index, cut) for index in order if index not in taken for cut in candidates[index].cuts]
    for index, cut in sorted(offers, key=lambda offer: -offer[1].worth):
        if (cost := cut.tokens - taken.get(index, Cut()).tokens) <= remaining:
            taken[index], remaining = cut, remaining - cost
    return taken
