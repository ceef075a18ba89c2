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
        out: Array = rows @ self.linear + self.bias
        return out + np.tanh(rows @ np.array(self.hidden) + self.hidden_bias) @ self.output if self.output else out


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
        self._bags = [set(sentence.stems) for sentence in sentences]
        self._passages = np.array([sentence.citation.index for sentence in sentences])
        self._edges = [0, *(np.flatnonzero(np.diff(self._passages)) + 1), len(sentences)]
        self._frequency = Counter(word for bag in self._bags for word in bag)
        self._rarity = {word: math.log((len(sentences) + 1) / (n + 0.5)) + 0.3 for word, n in self._frequency.items()}
        labels = {label: set(stems(label)) for label in {sentence.label for sentence in sentences}}
        self._labels = [labels[sentence.label] for sentence in sentences]
        self.table: Array = np.column_stack([*self._match_cues(sentences), *self._form_cues(sentences)])

    @property
    def matches(self) -> Array:
        """Each sentence's share of the query's words, of which rare ones count most."""
        return self.table[:, 0]

    def with_logits(self, read: Sequence[int], logits: Array) -> Array:
        """The cues of the sentences that the model read, with its logits for them and for their neighbours."""
        best = logits.max()
        relative = np.full(len(self._bags), logits.min() - best)
        relative[read] = logits - best
        near = [self._shifted(relative, by, relative.min()) for by in (1, -1)]
        spread = [self._smoothed(np.exp(relative / 2), radius) * _LOGIT_SCALE for radius in (3, 15)]
        in_passage = np.repeat(np.maximum.reduceat(relative, self._edges[:-1]), np.diff(self._edges))
        columns = np.column_stack([relative + best, relative, *near, *spread, in_passage]) / _LOGIT_SCALE
        return np.hstack([self.table, columns])[read]

    def for_gate(self, best: int, best_logit: float, logits: Array) -> Array:
        """How well the best sentence, and the sources as a whole, match the query. Shape (1, features)."""
        topic = set(self._query.topic)
        sentence = self._bags[best] | self._labels[best]
        passage = sentence.union(*(self._bags[i] for i in np.flatnonzero(self._passages == self._passages[best])))
        anywhere = set(self._frequency).union(*self._labels)
        shares = [len(topic & words) / max(len(topic), 1) for words in (sentence, passage, anywhere)]
        top = np.sort(logits)[::-1]
        heights = np.array([best_logit, top[0]]) / _LOGIT_SCALE
        return np.array([[*heights, *shares, math.log1p(len(topic - passage)), math.log1p(len(topic & sentence))]])

    def _match_cues(self, sentences: Sequence[Sentence]) -> list[Array]:
        topic = {word: self._rarity.get(word, 1.0) for word in self._query.topic}
        total, pairs = sum(topic.values()) or 1.0, set(pairwise(self._query.topic))

        def shares(bags: Sequence[set[str]]) -> Array:
            return np.array([sum(weight for word, weight in topic.items() if word in bag) / total for bag in bags])

        overlap = shares(self._bags)
        spread = [_scale_to_max(self._smoothed(overlap**2, radius)) for radius in (2, 8, 30)]
        passages = shares([set().union(*self._bags[start:end]) for start, end in pairwise(self._edges)])
        likely = np.argsort(-(overlap + spread[1]), kind="stable")[: _FEEDBACK_SENTENCES if overlap.any() else 0]
        return [
            overlap,
            _scale_to_max(overlap),
            self._shifted(overlap, 1, 0),
            *spread,
            shares(self._labels),
            np.repeat(passages, np.diff(self._edges)),
            np.array([not pairs.isdisjoint(pairwise(s.stems)) for s in sentences]),
            np.array([bool(s.speaker) and s.speaker.lower() in self._query.text.lower() for s in sentences]),
            self._similarity(Counter(word for i in likely for word in self._bags[i])),
            self._similarity(self._frequency),
        ]

    def _form_cues(self, sentences: Sequence[Sentence]) -> list[Array]:
        sizes = np.diff(self._edges)
        position = np.arange(len(sentences)) - np.repeat(self._edges[:-1], sizes)
        rows = [
            (
                math.log1p(len(sentence.stems)) / 3,
                min(len(sentence.stems) / len(sentence.text.split()), 1),
                sentence.text.endswith("?"),
                sentence.text[0] in '"“',
                refers_back(sentence.text),
                bool(sentence.speaker),
                self._query.figure and any(word.isdigit() for word in sentence.stems),
                not self._query.topic,
                self._query.fact,
            )
            for sentence in sentences
        ]
        return [1 / (1 + position), position / np.repeat(sizes, sizes), *np.array(rows, dtype=float).T]

    def _similarity(self, counts: Counter[str]) -> Array:
        """For each sentence, how much of it consists of words that recur in `counts`."""
        weights = {word: math.log(count) * self._rarity[word] for word, count in counts.items()}
        sums = [math.fsum(weights.get(word, 0.0) for word in bag) / math.sqrt(len(bag) + 4) for bag in self._bags]
        return _scale_to_max(np.array(sums))

    def _shifted(self, values: Array, by: int, fill: float) -> Array:
        same = np.roll(self._passages, by) == self._passages
        same[0 if by > 0 else -1] = False
        return np.where(same, np.roll(values, by), fill)

    def _smoothed(self, values: Array, radius: int) -> Array:
        """A weighted mean over the neighbours within a passage."""
        window = np.bartlett(2 * radius + 3)[1:-1]

        def weighted_sum(part: Array) -> Array:
            return np.convolve(part, window)[radius:-radius]

        parts = np.split(values, self._edges[1:-1])
        return np.concatenate([weighted_sum(part) / weighted_sum(np.ones(len(part))) for part in parts])


def _scale_to_max(values: Array) -> Array:
    return values / (values.max() or 1.0)
