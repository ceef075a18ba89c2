"""The small networks around the ranker's model: they join its logits with word cues, and judge the whole list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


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
