"""Where a scorer looked in a document, and how that maps back to the original text.

The model reads cleaned text, whose offsets differ from the original's. Cleaning keeps letters and digits in order, so a
token's position is the number of letters and digits up to its end.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rag_filters.text.cleaning import blank_invisible, blocks, normalize
from rag_filters.text.words import WORD_AND_GAP


def count_letters(text: str) -> int:
    """How many letters and digits a text has once it is cleaned.

    >>> count_letters("ﬁred, café 2")
    10
    """
    return sum(map(str.isalnum, normalize(text)))


def token_ends(letters: NDArray[np.int32], body: str) -> NDArray[np.int32]:
    """Each token's position in a cleaned body, from its letter count. Heading tokens in front get 0 or less."""
    ends: NDArray[np.int32] = letters.cumsum(dtype=np.int32) - max(
        int(letters.sum()) - sum(map(count_letters, blocks(body))), 0
    )
    return ends


def token_words(text: str, ends: ArrayLike) -> tuple[list[int], NDArray[np.intp]]:
    """Where each word of an original text starts, and the word that each token's position falls in."""
    starts, letters = [], []
    for word in WORD_AND_GAP.finditer("".join(map(blank_invisible, blocks(text)))):
        starts.append(word.start())
        letters.append(count_letters(word[0]))
    return starts, np.searchsorted(np.cumsum(letters), ends).clip(max=len(starts) - 1)


@dataclass(frozen=True)
class Attention:
    """A weight for each word of a document's original body. It is empty if the document was not read.

    Attributes:
        starts: Where each word starts.
        weights: Not negative.
    """

    starts: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()

    @classmethod
    def place(cls, text: str, ends: NDArray[np.int32], weights: NDArray[np.float32]) -> "Attention":
        """Add up the weights of each word's tokens.

        >>> Attention.place("My   KILN", token_ends(np.array([3, 2, 1, 3]), "my kiln"), np.array([9.0, 1, 2, 2]))
        Attention(starts=(0, 5), weights=(1.0, 4.0))
        """
        starts, word_indices = token_words(text, ends[ends > 0])
        return cls(tuple(starts), tuple(np.bincount(word_indices, weights[ends > 0], len(starts)).tolist()))

    def between(self, start: int, end: int) -> float:
        """The weight of the words that start in `start:end`."""
        return sum(self.weights[bisect_left(self.starts, start) : bisect_left(self.starts, end)])

    def sums(self, starts: Sequence[int]) -> list[float]:
        """The weight of each part, when the text is cut at these ascending offsets."""
        part_indices = (np.searchsorted(starts, self.starts, side="right") - 1).clip(min=0)
        return list(np.bincount(part_indices, self.weights, len(starts)).tolist())
