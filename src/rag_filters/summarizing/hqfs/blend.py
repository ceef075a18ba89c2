"""Word cues for each sentence, and the small networks that join them with the ranker's logits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_filters.summarizing.hqfs.inputs import Query
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.text.segments import refers_back
from rag_filters.text.words import stems

Array = NDArray[np.float64]

_FEEDBACK_SENTENCES = 12
_LOGIT_SCALE = 5.0


@dataclass(frozen=True)
class Network:
    """A linear function, plus one hidden layer if `output` is not empty."""

    linear: list[float]
    bias: float
    hidden: list[list[float]]
    hidden_bias: list[float]
    output: list[float]

    def __call__(self, rows: Array) -> Array:
        """From shape (rows, features) to (rows,).

        >>> Network([2.0], 1.0, [], [], [])(np.array([[3.0]]))
        array([7.])
        """
        found: Array = rows @ self.linear + self.bias
        return found + np.tanh(rows @ np.array(self.hidden) + self.hidden_bias) @ self.output if self.output else found


@dataclass(frozen=True)
class Blend:
    """Fitted after the ranker's model, on its cached logits.

    Attributes:
        screen: Scores a sentence by its cues alone, to choose those that the model reads.
        scores: Scores it by its cues and the model's logits, as a log probability up to a constant.
        fact_gate: Below 0 when the sources do not answer a question of fact.
        topic_gate: The same for any other query.
    """

    screen: Network
    scores: Network
    fact_gate: Network
    topic_gate: Network

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> "Blend":
        """Read what `dataclasses.asdict` wrote."""
        return cls(**{name: Network(**weights) for name, weights in table.items()})


class Cues:
    """The cues of one query's sentences.

    Attributes:
        table: Shape (sentences, cues), each about between 0 and 1.
    """

    def __init__(self, query: Query, sentences: Sequence[Sentence]) -> None:
        """Count the words. Rarity is measured within these sentences."""
        self._query = query
        self._bags = [set(one.stems) for one in sentences]
        self._passages = np.array([one.citation.index for one in sentences])
        self._edges = [0, *(np.flatnonzero(np.diff(self._passages)) + 1), len(sentences)]
        self._holders = Counter(word for bag in self._bags for word in bag)
        self._rarity = {word: math.log((len(sentences) + 1) / (n + 0.5)) + 0.3 for word, n in self._holders.items()}
        labels = {label: set(stems(label)) for label in {one.label for one in sentences}}
        self._labels = [labels[one.label] for one in sentences]
        self.table: Array = np.column_stack([*self._matches(sentences), *self._forms(sentences)])

    @property
    def matches(self) -> Array:
        """Each sentence's share of the query's words, of which rare ones count most."""
        return self.table[:, 0]

    def with_logits(self, read: Sequence[int], logits: Array) -> Array:
        """The cues of the sentences that the model read, with its logits for them and for their neighbours."""
        best = logits.max()
        below = np.full(len(self._bags), logits.min() - best)
        below[read] = logits - best
        near = [self._shifted(below, by, below.min()) for by in (1, -1)]
        spread = [self._smoothed(np.exp(below / 2), reach) * _LOGIT_SCALE for reach in (3, 15)]
        in_passage = np.repeat(np.maximum.reduceat(below, self._edges[:-1]), np.diff(self._edges))
        columns = np.column_stack([below + best, below, *near, *spread, in_passage]) / _LOGIT_SCALE
        return np.hstack([self.table, columns])[read]

    def for_gate(self, best: int, best_logit: float, logits: Array) -> Array:
        """How well the best sentence, and the sources as a whole, match the query. Shape (1, features)."""
        topic = set(self._query.topic)
        own = self._bags[best] | self._labels[best]
        passage = own.union(*(self._bags[i] for i in np.flatnonzero(self._passages == self._passages[best])))
        anywhere = set(self._holders).union(*self._labels)
        shares = [len(topic & found) / max(len(topic), 1) for found in (own, passage, anywhere)]
        top = np.sort(logits)[::-1]
        heights = np.array([best_logit, top[0]]) / _LOGIT_SCALE
        return np.array([[*heights, *shares, math.log1p(len(topic - passage)), math.log1p(len(topic & own))]])

    def _matches(self, sentences: Sequence[Sentence]) -> list[Array]:
        topic = {word: self._rarity.get(word, 1.0) for word in self._query.topic}
        total, pairs = sum(topic.values()) or 1.0, set(pairwise(self._query.topic))

        def shares(bags: Sequence[set[str]]) -> Array:
            return np.array([sum(weight for word, weight in topic.items() if word in bag) / total for bag in bags])

        own = shares(self._bags)
        spread = [_peaked(self._smoothed(own**2, reach)) for reach in (2, 8, 30)]
        passages = shares([set().union(*self._bags[start:end]) for start, end in pairwise(self._edges)])
        likely = np.argsort(-(own + spread[1]), kind="stable")[: _FEEDBACK_SENTENCES if own.any() else 0]
        return [
            own,
            _peaked(own),
            self._shifted(own, 1, 0),
            *spread,
            shares(self._labels),
            np.repeat(passages, np.diff(self._edges)),
            np.array([not pairs.isdisjoint(pairwise(one.stems)) for one in sentences]),
            np.array([bool(one.speaker) and one.speaker.lower() in self._query.text.lower() for one in sentences]),
            self._likeness(Counter(word for i in likely for word in self._bags[i])),
            self._likeness(self._holders),
        ]

    def _forms(self, sentences: Sequence[Sentence]) -> list[Array]:
        sizes = np.diff(self._edges)
        place = np.arange(len(sentences)) - np.repeat(self._edges[:-1], sizes)
        rows = [
            (
                math.log1p(len(one.stems)) / 3,
                min(len(one.stems) / len(one.text.split()), 1),
                one.text.endswith("?"),
                one.text[0] in '"“',
                refers_back(one.text),
                bool(one.speaker),
                self._query.figure and any(word.isdigit() for word in one.stems),
                not self._query.topic,
                self._query.fact,
            )
            for one in sentences
        ]
        return [1 / (1 + place), place / np.repeat(sizes, sizes), *np.array(rows, dtype=float).T]

    def _likeness(self, counts: Counter[str]) -> Array:
        """How much of each sentence is words that recur among those counted."""
        weights = {word: math.log(count) * self._rarity[word] for word, count in counts.items()}
        sums = [math.fsum(weights.get(word, 0.0) for word in bag) / math.sqrt(len(bag) + 4) for bag in self._bags]
        return _peaked(np.array(sums))

    def _shifted(self, values: Array, by: int, filler: float) -> Array:
        same = np.roll(self._passages, by) == self._passages
        same[0 if by > 0 else -1] = False
        return np.where(same, np.roll(values, by), filler)

    def _smoothed(self, values: Array, reach: int) -> Array:
        """A weighted mean over the neighbours within a passage."""
        window = np.bartlett(2 * reach + 3)[1:-1]

        def around(some: Array) -> Array:
            return np.convolve(some, window)[reach:-reach]

        parts = np.split(values, self._edges[1:-1])
        return np.concatenate([around(part) / around(np.ones(len(part))) for part in parts])


def _peaked(values: Array) -> Array:
    return values / (values.max() or 1.0)
