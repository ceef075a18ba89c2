"""Scoring each (query, window) pair with a cross-encoder's own logit."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from rag_filters.filtering.scoring import CrossEncoderSettings, Reading, ScoringRequest, sigmoid
from rag_filters.filtering.windows import BATCH_TOKENS, run_batches, slide
from rag_filters.models.cross_encoders import CrossEncoder
from rag_filters.models.tokenizer import AnyLanguageTokenizer, Tokenizer

# A piece that is cut inside a word may have more tokens on its own.
_MARGIN_TOKENS = 4

_NO_TOKENS = np.zeros(0, np.int32), np.zeros(0, np.float32)


class TextCutter:
    """Makes the (query, text) pairs of one model."""

    def __init__(self, tokenizer: AnyLanguageTokenizer, room: int, overlap: int) -> None:
        """`room` is how many tokens a query and a text may have together."""
        self._tokenizer, self._room, self._overlap = tokenizer, room, overlap

    def fit_query(self, query: str) -> tuple[str, str | None]:
        """The query, and a note if it was cut. Both ends stay, since that is where people put the question."""
        query, half = self._tokenizer.disarmed(query), self._room // 4
        starts = list(chain.from_iterable(self._tokenizer.token_starts(query)))
        if len(starts) <= 2 * half:
            return query, None
        note = f"The query has {len(starts):,} tokens: only its first {half} and its last {half} were used."
        return f"{query[: starts[half]].strip()} {query[starts[-half] :].strip()}", note

    def cut(self, query: str, heading: str, text: str) -> Iterator[tuple[str, int]]:
        """Yield each window of a document with its pair's token count. A heading is repeated unless it is too long."""
        query_size = self._count(query)
        lead, text = self._tokenizer.disarmed(f"{heading}: " if heading else ""), self._tokenizer.disarmed(text)
        return self._cut(query_size, *(("", lead + text) if self._count(lead) > self._room // 8 else (lead, text)))

    def _cut(self, query_size: int, lead: str, text: str) -> Iterator[tuple[str, int]]:
        if (tokens := query_size + self._count(lead + text)) <= self._room:
            yield lead + text, tokens
            return
        size = self._room - query_size - self._count(lead) - _MARGIN_TOKENS
        offsets = chain(self._tokenizer.token_starts(text), [[len(text)]])
        for window in slide(offsets, size, min(self._overlap, size // 4)):
            # A piece is measured again, since it may have outgrown the margin.
            piece = text[window[0] : window[-1]].strip()
            yield from self._cut(query_size, lead, piece) if len(piece) < len(text) else [(lead + text, tokens)]

    def _count(self, text: str) -> int:
        """Count a text's tokens, stopping once it is known not to fit."""
        return len(list(islice(chain.from_iterable(self._tokenizer.token_starts(text)), self._room + 1)))


class _Window(NamedTuple):
    request: int
    document: int
    pair: tuple[str, str]
    tokens: int


class CrossEncoderScorer:
    """Gives each document the logit of its best window."""

    def __init__(self, model: CrossEncoder, settings: CrossEncoderSettings) -> None:
        """Take a loaded model."""
        self.tokenizer: Tokenizer = model.tokenizer
        self.settings = settings
        self.batch_tokens = BATCH_TOKENS[model.device.type]
        self._model = model

    def notes(self, request: ScoringRequest) -> list[str]:
        """Say so if the query is too long to be read whole."""
        note = self._cutter.fit_query(request.query)[1] if request.documents else None
        return [note] if note else []

    def read(self, requests: Sequence[ScoringRequest], check: Callable[[], None] = lambda: None) -> list[list[Reading]]:
        """Score every list. Only one batch of windows exists at a time."""
        grouped: list[list[list[float]]] = [[[] for _ in request.documents] for request in requests]
        for batch, logits in run_batches(self, self._windows(requests), lambda w: w.tokens, self._forward, check):
            for window, logit in zip(batch, logits, strict=True):
                grouped[window.request][window.document].append(logit)
        # Unlike Python's, NumPy's maximum lets a NaN through to be reported.
        best = [[float(np.max(logits)) for logits in documents] for documents in grouped]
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
        return [value / total for value in odds]

    @cached_property
    def _cutter(self) -> TextCutter:
        """The cutter, built on first use: tokenizing a batch starts threads that a fork would lose."""
        room = min(self._model.longest, self.settings.window_tokens) - self._model.frame_tokens()
        return TextCutter(self._model.tokenizer, room, self.settings.overlap_tokens)

    def _windows(self, requests: Sequence[ScoringRequest]) -> Iterator[_Window]:
        for number, request in enumerate(requests):
            query = self._cutter.fit_query(request.query)[0] if request.documents else ""
            # Sorting by length keeps padding low, and makes the batches independent of the input's order.
            for index, document in sorted(enumerate(request.documents), key=lambda item: (len(item[1].text), item[1])):
                for text, tokens in self._cutter.cut(query, *document):
                    yield _Window(number, index, (query, text), tokens)

    def _forward(self, batch: Sequence[_Window]) -> list[float]:
        return self._model.logits([window.pair for window in batch])
