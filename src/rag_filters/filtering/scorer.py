"""What the filter asks of a scorer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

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
