"""Where a scorer looked in a document, and how that maps back to the original text.

The model reads cleaned text, whose offsets differ from the original's. Cleaning keeps ASCII letters and digits in
order, and every vocabulary spells them out, so a place is given as the number of those in front of it.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rag_filters.cleaning import drop_invisible

Span = tuple[int, int]

_OTHER = re.compile(r"[^A-Za-z0-9]+")


def count_letters(text: str) -> int:
    """How many ASCII letters and digits a text has once it is cleaned.

    >>> count_letters("ﬁred, café 2")
    9
    """
    return len(_OTHER.sub("", unicodedata.normalize("NFKC", drop_invisible(text))))


@dataclass(frozen=True, eq=False)
class Attention:
    """A weight for each token of a document's body.

    Attributes:
        ends: How many of the body's letters lie in front of each token's end.
        weights: Not negative.
    """

    ends: NDArray[np.int32]
    weights: NDArray[np.float32]

    @classmethod
    def of(cls, letters: NDArray[np.int32], weights: NDArray[np.float32], body: str) -> "Attention":
        """Take each token's letters and weight, and leave out the tokens of a heading in front of the body."""
        ends = letters.cumsum(dtype=np.int32) - np.int32(max(int(letters.sum()) - count_letters(body), 0))
        return cls(ends[ends > 0], weights[ends > 0])

    def owners(self, text: str, spans: Sequence[Span]) -> NDArray[np.intp]:
        """The span that each token falls in. The spans are in order, and cover every letter of the original body."""
        ends = np.cumsum([count_letters(text[start:end]) for start, end in spans])
        return np.searchsorted(ends, self.ends).clip(max=len(spans) - 1)

    def shares(self, text: str, spans: Sequence[Span]) -> list[float]:
        """Each such span's weight, as a share of the heaviest one's.

        >>> attention = Attention.of(np.array([3, 2, 4]), np.array([9.0, 1.0, 4.0]), "my kiln")
        >>> attention.shares("My   KILN", [(0, 2), (5, 9)])
        [0.25, 1.0]
        """
        if not spans:
            return []
        sums = np.bincount(self.owners(text, spans), self.weights, len(spans))
        return list(map(float, sums / (sums.max() or 1)))
