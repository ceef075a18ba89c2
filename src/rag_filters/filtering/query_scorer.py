"""Query-focused CODE: encode each (query, window) on its own, and score it with the trained head."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rag_filters.filtering.attention import token_ends
from rag_filters.filtering.head import AttentionHead, unit_scale
from rag_filters.filtering.scoring import (
    Document,
    FocusedSettings,
    Progress,
    Reading,
    ScoringRequest,
    best_window,
    focused_scores,
)
from rag_filters.filtering.windows import BATCH_TOKENS, Window, WindowCutter, run_batches
from rag_filters.models.cross_encoders import AnyEncoder, encode, frame_of
from rag_filters.models.encoder import Packing
from rag_filters.models.process import device_turn, forward_pass
from rag_filters.models.tokenizer import Tokenizer

# A cache of each encoder's latest readings, by a digest of the input. A summarizer run after a filter reuses them.
_CACHES: WeakKeyDictionary[object, OrderedDict[bytes, Reading]] = WeakKeyDictionary()
_MOST_RECENT, _MAX_CACHED_TOKENS = 512, 4096


class _WindowOutput(NamedTuple):
    """A window's logit, its log odds of an answer or NaN, and the log attention of its body's tokens."""

    logit: float
    answer: float
    tokens: NDArray[np.float32]


class QueryScorer:
    """Gives each document the logit of its best window."""

    def __init__(
        self,
        encoder: AnyEncoder,
        head: AttentionHead,
        tokenizer: Tokenizer,
        settings: FocusedSettings,
    ) -> None:
        """Join an encoder with the head that was trained on its states."""
        self.tokenizer = tokenizer
        self.settings = settings
        self.batch_tokens = BATCH_TOKENS[encoder.device.type]
        self._encoder = encoder
        self._head = head
        self._cutter = WindowCutter(tokenizer, settings.windowing, frame_of(encoder))
        self._recent = _CACHES.setdefault(encoder, OrderedDict())

    def notes(self, request: ScoringRequest) -> list[str]:
        """Say so if the query is too long to be read whole."""
        ids = self.tokenizer.encode(request.query) if request.documents else []
        if (used := len(self._cutter.fit_query(ids))) == len(ids):
            return []
        return [f"The query has {len(ids):,} tokens: only its first {used // 2} and its last {used // 2} were used."]

    def read(
        self,
        requests: Sequence[ScoringRequest],
        check: Callable[[], None] = lambda: None,
        on_progress: Progress | None = None,
    ) -> list[list[Reading]]:
        """Score every list. Only one batch of windows exists at a time, and the host waits for the device once."""
        layout: list[tuple[tuple[int, int], int, int]] = []
        outputs: list[Tensor] = []
        total = sum(1 for _ in self._windows(requests)) if on_progress else 0
        for batch, output in run_batches(
            self,
            self._windows(requests),
            lambda item: len(item[1].ids),
            lambda items: self._forward([window for _, window in items]),
            check,
        ):
            layout += [(owner, window.text.stop - window.text.start, window.heading) for owner, window in batch]
            outputs.append(output)
            if on_progress and len(layout) < total:
                on_progress(len(layout), total)
        values = torch.cat(outputs).cpu().numpy() if outputs else np.zeros(0, np.float32)
        grouped: list[list[list[_WindowOutput]]] = [[[] for _ in request.documents] for request in requests]
        for (request, document), length, heading in layout:
            (logit, answer), tokens, values = values[:2], values[2 : 2 + length], values[2 + length :]
            grouped[request][document].append(_WindowOutput(float(logit), float(answer), tokens[heading:]))
        readings = [
            list(map(self._merge_windows, r.documents, rows)) for r, rows in zip(requests, grouped, strict=True)
        ]
        for scored_request, request_readings in zip(requests, readings, strict=True):
            self._cache_readings(scored_request, request_readings)
        return readings

    def read_cached(self, request: ScoringRequest, on_progress: Progress | None = None) -> list[Reading]:
        """Like `read`, but what a scorer with the same weights has just read is not encoded again."""
        cached = dict(zip(request.documents, map(self._recent.get, self._cache_keys(request)), strict=True))
        unread = ScoringRequest(request.query, [document for document in request.documents if cached[document] is None])
        (new,) = self.read([unread], on_progress=on_progress)
        fresh = iter(new)
        return [cached[document] or next(fresh) for document in request.documents]

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's raw scores to [0, 1]."""
        return focused_scores(raw, self.settings, relative)

    @cached_property
    def _fingerprint(self) -> bytes:
        with device_turn(self._encoder.device.type):
            return hashlib.sha256(self._head.to_bytes() + repr(self.settings).encode()).digest()

    def _cache_keys(self, request: ScoringRequest) -> list[bytes]:
        query_digest = hashlib.sha256(self._fingerprint + ascii(request.query).encode()).digest()
        return [hashlib.sha256(query_digest + ascii(document).encode()).digest() for document in request.documents]

    def _cache_readings(self, request: ScoringRequest, readings: Sequence[Reading]) -> None:
        for key, reading in zip(self._cache_keys(request), readings, strict=True):
            if len(reading.ends) <= _MAX_CACHED_TOKENS:
                self._recent.pop(key, None)
                self._recent[key] = reading
                if len(self._recent) > _MOST_RECENT:
                    self._recent.popitem(last=False)

    def _merge_windows(self, document: Document, windows: Sequence[_WindowOutput]) -> Reading:
        """Merge a document's windows, weighting each by its chance of relevance. An overlap is split at its middle."""
        overlap = self.settings.windowing.overlap_tokens
        log_weights = []
        for number, window in enumerate(windows):
            end = len(window.tokens) - (overlap - overlap // 2) * (number + 1 < len(windows))
            span = slice(overlap // 2 * (number > 0), end)
            log_weights.append(window.tokens[span] + min(window.logit, 0) - math.log1p(math.exp(-abs(window.logit))))
        merged = np.concatenate(log_weights)
        raw = best_window([window.logit for window in windows], self.settings.window_penalty)
        answer = best_window([window.answer for window in windows], self.settings.window_penalty)
        ends = token_ends(self.tokenizer.letters(self._cutter.parts(*document)[1]), document.text)
        return Reading(raw, ends, np.exp(merged - merged.max()), None if math.isnan(answer) else answer)

    def _windows(self, requests: Sequence[ScoringRequest]) -> Iterator[tuple[tuple[int, int], Window]]:
        for number, (query, documents) in enumerate(requests):
            ids = self._cutter.fit_query(self.tokenizer.encode(query)) if documents else []
            # Sorting makes the batches, and so their rounding errors, independent of the input's order.
            for index, document in sorted(enumerate(documents), key=lambda item: (len(item[1].text), item[1])):
                for window in self._cutter.cut(ids, *document):
                    yield (number, index), window

    def _forward(self, batch: Sequence[Window]) -> Tensor:
        """Each window's logit, its log odds of an answer and then its tokens' log attention, end to end."""
        device = self._encoder.device
        with forward_pass(device.type):
            ids = torch.tensor([token for window in batch for token in window.ids], device=device)
            packing = Packing([len(window.ids) for window in batch], device)
            layers, encoder_logits = encode(self._encoder, ids, packing, self.settings.layers)
            inputs = self._head.read(batch, list(map(unit_scale, layers)), self.tokenizer, encoder_logits)
            logits = self._head(inputs)
            answers = self._head.answers(inputs, logits)
            scalars = torch.stack([logits, torch.full_like(logits, torch.nan) if answers is None else answers], dim=1)
            rows = torch.cat([scalars, self._head.attention(inputs)], dim=1)
            return Packing([2 + length for length in inputs.text_packing.lengths], device).unpad(rows)
