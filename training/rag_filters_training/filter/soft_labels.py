"""Model-made labels for documents that nobody judged."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rag_filters.data.examples import Example
from rag_filters_training.common.cache import remembered
from rag_filters_training.filter.lists import TrainingList

# The cross-encoder's logits span about -11 to 11. These put its "maybe" at one half, and soften its certainty.
_MIDDLE, _TEMPERATURE = 2.0, 2.5


def soften(one: TrainingList, cross_encoder: Callable[[Example], list[float]], cache: Path | None) -> TrainingList:
    """Let the cross-encoder say how relevant the hits are, if the source asks. A known positive stays at 1."""
    if not one.source.soft_labels:
        return one

    def judge() -> list[float]:
        return cross_encoder(one.example)

    logits = remembered(cache / "cross-encoder", one.example, judge) if cache else judge()
    chances = (1 / (1 + math.exp((_MIDDLE - logit) / _TEMPERATURE)) for logit in logits)
    return replace(one, soft_labels=tuple(map(max, chances, map(float, one.example.relevant))))
