"""Scoring each (query, window) pair with a cross-encoder's own logit."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rag_filters.filtering.batches import BATCH_TOKENS, run_halving
from rag_filters.filtering.cross_encoder.settings import CrossEncoderSettings
from rag_filters.filtering.cross_encoder.windows import TextCutter
from rag_filters.filtering.scorer import Reading, Request
from rag_filters.filtering.scores import sigmoid
from rag_filters.models.cross_encoders import CrossEncoder
from rag_filters.models.vocabulary import Vocabulary

_NO_TOKENS = np.zeros(0, np.int32), np.zeros(0, np.float32)


class _Window(NamedTuple):
    request: int
    document: int
    pair: tuple[str, str]
    tokens: int


class CrossEncoderScorer:
    """Gives each document the logit of its best window."""

    def __init__(self, model: CrossEncoder, settings: CrossEncoderSettings) -> None:
        """Take a loaded model."""
        self.vocabulary: Vocabulary = model.vocabulary
        self.settings = settings
        self.batch_tokens = BATCH_TOKENS[model.device.type]
        self._model = model

    def notes(self, request: Request) -> list[str]:
        """Say so if the query is too long to be read whole."""
        note = self._cutter.fit_query(request.query)[1] if request.documents else None
        return [note] if note else []

    def read(self, requests: Sequence[Request], check: Callable[[], None] = lambda: None) -> list[list[Reading]]:
        """Score every list. Only one batch of windows exists at a time."""
        found: list[list[list[float]]] = [[[] for _ in request.documents] for request in requests]
        for batch in self._batches(requests):
            check()
            for window, logit in zip(batch, self._run(batch), strict=True):
                found[window.request][window.document].append(logit)
        # Unlike Python's, NumPy's maximum lets a NaN through to be reported.
        best = [[float(np.max(logits)) for logits in documents] for documents in found]
        return [[Reading(logit, *_NO_TOKENS, answer=logit) for logit in logits] for logits in best]

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's logits to [0, 1]."""
        low, high = self.settings.relative_bounds
        shift = self.settings.relative_weight * min(max([*raw, low]), high) if relative else 0.0
        return [sigmoid(logit - shift) for logit in raw]

    def unit_shares(self, raw: Sequence[float]) -> list[float]:
        """The softmax of the units' logits."""
        best = max(raw)
        odds = [math.exp(logit - best) for logit in raw]
        total = sum(odds)
        return [one / total for one in odds]

    @cached_property
    def _cutter(self) -> TextCutter:
        """Made at the first list, since tokenizing a batch starts threads that a fork would lose."""
        room = min(self._model.longest, self.settings.window_tokens) - self._model.frame_tokens()
        return TextCutter(self._model.vocabulary, room, self.settings.overlap_tokens)

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[_Window]]:
        batch: list[_Window] = []
        for number, request in enumerate(requests):
            query = self._cutter.fit_query(request.query)[0] if request.documents else ""
            # Like lengths need little padding, and batches do not depend on the input's order.
            for index, document in sorted(enumerate(request.documents), key=lambda item: (len(item[1].text), item[1])):
                for text, tokens in self._cutter.cut(query, *document):
                    window = _Window(number, index, (query, text), tokens)
                    if batch and _cost([*batch, window]) > self.batch_tokens:
                        yield batch
                        batch = []
                    batch.append(window)
        if batch:
            yield batch

    def _run(self, batch: Sequence[_Window]) -> list[float]:
        return run_halving(self, batch, lambda some: self._model.logits([window.pair for window in some]), _cost)


def _cost(batch: Sequence[_Window]) -> int:
    return len(batch) * max(window.tokens for window in batch)
