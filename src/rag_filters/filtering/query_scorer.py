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

# Each encoder's latest readings, by a digest of what was read, for the summarizer that runs behind a filter.
_RECENT: WeakKeyDictionary[object, OrderedDict[bytes, Reading]] = WeakKeyDictionary()
_MOST_RECENT, _LONGEST_RECENT = 512, 4096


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
        self._recent = _RECENT.setdefault(encoder, OrderedDict())

    def notes(self, request: ScoringRequest) -> list[str]:
        """Say so if the query is too long to be read whole."""
        whole = self.tokenizer.encode(request.query) if request.documents else []
        if (used := len(self._cutter.fit_query(whole))) == len(whole):
            return []
        return [f"The query has {len(whole):,} tokens: only its first {used // 2} and its last {used // 2} were used."]

    def read(
        self,
        requests: Sequence[ScoringRequest],
        check: Callable[[], None] = lambda: None,
        on_progress: Progress | None = None,
    ) -> list[list[Reading]]:
        """Score every list. Only one batch of windows exists at a time, and the host waits for the device once."""
        seen: list[tuple[tuple[int, int], int, int]] = []
        outputs: list[Tensor] = []
        total = sum(1 for _ in self._windows(requests)) if on_progress else 0
        for batch, output in run_batches(
            self,
            self._windows(requests),
            lambda owned: len(owned[1].ids),
            lambda some: self._forward([window for _, window in some]),
            check,
        ):
            seen += [(owner, window.text.stop - window.text.start, window.heading) for owner, window in batch]
            outputs.append(output)
            if on_progress and len(seen) < total:
                on_progress(len(seen), total)
        values = torch.cat(outputs).cpu().numpy() if outputs else np.zeros(0, np.float32)
        found: list[list[list[_WindowOutput]]] = [[[] for _ in request.documents] for request in requests]
        for (request, document), length, heading in seen:
            (logit, answer), tokens, values = values[:2], values[2 : 2 + length], values[2 + length :]
            found[request][document].append(_WindowOutput(float(logit), float(answer), tokens[heading:]))
        readings = [list(map(self._reading, own.documents, some)) for own, some in zip(requests, found, strict=True)]
        for own, some in zip(requests, readings, strict=True):
            self._remember(own, some)
        return readings

    def read_cached(self, request: ScoringRequest, on_progress: Progress | None = None) -> list[Reading]:
        """Like `read`, but what a scorer with the same weights has just read is not encoded again."""
        known = dict(zip(request.documents, map(self._recent.get, self._keys(request)), strict=True))
        unread = ScoringRequest(request.query, [one for one in request.documents if known[one] is None])
        (new,) = self.read([unread], on_progress=on_progress)
        fresh = iter(new)
        return [known[one] or next(fresh) for one in request.documents]

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's raw scores to [0, 1]."""
        return focused_scores(raw, self.settings, relative)

    @cached_property
    def _identity(self) -> bytes:
        with device_turn(self._encoder.device.type):
            return hashlib.sha256(self._head.to_bytes() + repr(self.settings).encode()).digest()

    def _keys(self, request: ScoringRequest) -> list[bytes]:
        asked = hashlib.sha256(self._identity + ascii(request.query).encode()).digest()
        return [hashlib.sha256(asked + ascii(document).encode()).digest() for document in request.documents]

    def _remember(self, request: ScoringRequest, readings: Sequence[Reading]) -> None:
        for key, reading in zip(self._keys(request), readings, strict=True):
            if len(reading.ends) <= _LONGEST_RECENT:
                self._recent.pop(key, None)
                self._recent[key] = reading
                if len(self._recent) > _MOST_RECENT:
                    self._recent.popitem(last=False)

    def _reading(self, document: Document, windows: Sequence[_WindowOutput]) -> Reading:
        """A window's tokens count by its chance of being relevant. Where two overlap, each gives its nearer half."""
        overlap = self.settings.windowing.overlap_tokens
        logs = []
        for number, one in enumerate(windows):
            end = len(one.tokens) - (overlap - overlap // 2) * (number + 1 < len(windows))
            own = slice(overlap // 2 * (number > 0), end)
            logs.append(one.tokens[own] + min(one.logit, 0) - math.log1p(math.exp(-abs(one.logit))))
        whole = np.concatenate(logs)
        raw = best_window([one.logit for one in windows], self.settings.window_penalty)
        answer = best_window([one.answer for one in windows], self.settings.window_penalty)
        ends = token_ends(self.tokenizer.letters(self._cutter.parts(*document)[1]), document.text)
        return Reading(raw, ends, np.exp(whole - whole.max()), None if math.isnan(answer) else answer)

    def _windows(self, requests: Sequence[ScoringRequest]) -> Iterator[tuple[tuple[int, int], Window]]:
        for number, (query, documents) in enumerate(requests):
            ids = self._cutter.fit_query(self.tokenizer.encode(query)) if documents else []
            # Batches do not depend on the input's order, so neither does their rounding.
            for index, document in sorted(enumerate(documents), key=lambda item: (len(item[1].text), item[1])):
                for window in self._cutter.cut(ids, *document):
                    yield (number, index), window

    def _forward(self, batch: Sequence[Window]) -> Tensor:
        """Each window's logit, its log odds of an answer and then its tokens' log attention, end to end."""
        device = self._encoder.device
        with forward_pass(device.type):
            ids = torch.tensor([token for window in batch for token in window.ids], device=device)
            packing = Packing([len(window.ids) for window in batch], device)
            layers, own = encode(self._encoder, ids, packing, self.settings.layers)
            given = self._head.read(batch, list(map(unit_scale, layers)), self.tokenizer, own)
            logits = self._head(given)
            answers = self._head.answers(given, logits)
            figures = torch.stack([logits, torch.full_like(logits, torch.nan) if answers is None else answers], dim=1)
            rows = torch.cat([figures, self._head.attention(given)], dim=1)
            return Packing([2 + length for length in given.text_packing.lengths], device).unpad(rows)
