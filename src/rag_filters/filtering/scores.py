"""From a model's outputs to raw scores, and from those to scores in [0, 1]."""

import math
import statistics
from collections.abc import Iterable, Sequence

from rag_filters.filtering.focused.settings import FocusedSettings
from rag_filters.filtering.query_free.settings import QueryFreeSettings


def sigmoid(logit: float) -> float:
    """The chance that has these log odds."""
    return 1 / (1 + math.exp(min(-logit, 700)))


def best_window(logits: Sequence[float], penalty: float) -> float:
    """A document's raw score from its windows' logits. More windows have more chances of a false match."""
    return max(logits) - penalty * math.log(len(logits))


def focused_scores(raw: Sequence[float], settings: FocusedSettings, relative: bool) -> list[float]:
    """Map one list's raw scores to [0, 1].

    The bounds stop a list of junk from lifting itself, and one perfect hit from sinking the other good ones.

    >>> [round(score, 2) for score in focused_scores([2.0, 1.0], FocusedSettings([1]), relative=True)]
    [0.73, 0.5]
    """
    low, high = settings.relative_bounds
    shift = settings.relative_weight * min(max([*raw, low]), high) if relative else 0.0
    return [sigmoid(score - shift) for score in raw]


def query_free_scores(raw: Sequence[float], settings: QueryFreeSettings) -> list[float]:
    """Map one list's r to r / (r + delta), which is above one half just when r is above delta."""
    if not raw:
        return []
    own = statistics.median(raw) / 2 if settings.delta_share is None else settings.delta_share * max(raw)
    delta = own if settings.delta is None else settings.delta
    return [r / (r + delta) if r > 0 else 0.0 for r in raw]


def answerability(answers: Iterable[float | None]) -> float | None:
    """The chance that a list answers the query, from its documents' log odds. Adding junk never changes it.

    >>> answerability([-3.0, 0.0]), answerability([None])
    (0.5, None)
    """
    known = [answer for answer in answers if answer is not None]
    return sigmoid(max(known)) if known else None
