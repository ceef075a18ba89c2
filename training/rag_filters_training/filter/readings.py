"""A filter's raw scores and answerability on labelled lists, kept on disk so that each list is read once."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rag_filters.data.examples import Example
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.runtime import Runtime
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.cache import remembered, short_digest, weights_identity
from rag_filters_training.common.workers import Track, each, silently
from rag_filters_training.filter.held_out import HeldOut


@dataclass(frozen=True)
class Read(HeldOut):
    """A list with what pruning would leave of each document."""

    pruned: Sequence[str] = ()


def read_lists(
    stored: StoredFilter, runtime: Runtime, examples: Sequence[Example], cache: Path, track: Track = silently
) -> list[Read]:
    """A document that is empty or cannot be read has the raw score -100."""
    loaded = CrossAttentionFilter(stored, runtime)
    identity = weights_identity(stored, "query"), short_digest(stored.step, stored.query)

    def read(example: Example) -> Read:
        def compute() -> tuple[list[float], float | None, list[str]]:
            result = loaded.filter(example.query, example.passages, threshold=0, prune=True, order="input")
            return result.raw_scores, result.answerability, [one.text for one in result.kept]

        return Read(example, *remembered(cache, (identity, runtime.dtype, example), compute))

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return each(read, examples, runtime.device, track, "Reading")
