"""What the filter asks of a scorer, and how raw scores become scores in [0, 1]."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rag_filters.filtering.settings import FocusedSettings, QueryFreeSettings
from rag_filters.models.vocabulary import Vocabulary

# Called with how many windows have been read, and how many there are.
Progress = Callable[[int, int], None]


class Document(NamedTuple):
    """A passage as a scorer reads it."""

    heading: str
    text: str


class Request(NamedTuple):
    """A cleaned query, and documents that are distinct, readable and not empty."""

    query: str
    documents: Sequence[Document]


class Reading(NamedTuple):
    """What a scorer made of a document.

    Attributes:
        raw: Its raw score.
        ends: Each token's place, as `token_ends` gives it.
        weights: Each token's attention.
        answer: The log odds that a list answers the query, going by this document. None if the model cannot say.
    """

    raw: float
    ends: NDArray[np.int32]
    weights: NDArray[np.float32]
    answer: float | None = None


class Scorer(Protocol):
    """Gives documents their scores."""

    vocabulary: Vocabulary
    """It also says what the model can read."""
    batch_tokens: int
    """About how many tokens are worth scoring at once."""

    def notes(self, request: Request) -> list[str]:
        """What the caller should know about how this request will be read."""

    def read(self, requests: Sequence[Request], check: Callable[[], None] = ...) -> list[list[Reading]]:
        """A reading of each document of each request. `check` runs before each forward pass, and may raise."""

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's raw scores to [0, 1]."""


@runtime_checkable
class UnitScorer(Protocol):
    """A scorer whose readings have no tokens. To prune, it reads each unit of a document as a document."""

    def unit_shares(self, raw: Sequence[float]) -> list[float]:
        """From the raw scores of one document's units to their shares of its attention."""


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
