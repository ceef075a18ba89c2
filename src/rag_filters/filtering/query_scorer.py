"""Query-focused CODE: encode each (query, window) on its own, and score it with the trained step."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from rag_filters.filtering.scoring import Request
from rag_filters.filtering.settings import QuerySettings
from rag_filters.filtering.step import CrossAttentionStep, unit_scale
from rag_filters.filtering.windows import Window, WindowCutter
from rag_filters.models.encoders import Encoder
from rag_filters.models.packing import Packing
from rag_filters.models.process import forward_pass
from rag_filters.models.vocabulary import Vocabulary

# A CPU is fastest while a batch's activations fit its cache; an accelerator wants as much work as it can hold.
_BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32768}


class QueryScorer:
    """Gives each document the logit of its best window."""

    def __init__(
        self, encoder: Encoder, step: CrossAttentionStep, vocabulary: Vocabulary, settings: QuerySettings
    ) -> None:
        """Join an encoder with the step that was trained on its states."""
        self.vocabulary = vocabulary
        self.settings = settings
        self.batch_tokens = _BATCH_TOKENS[encoder.device.type]
        self._encoder = encoder
        self._step = step
        self._cutter = WindowCutter(vocabulary, settings.windowing)

    def notes(self, request: Request) -> list[str]:
        """Say so if the query is too long to be read whole."""
        whole = self.vocabulary.encode(request.query) if request.documents else []
        if (used := len(self._cutter.fit_query(whole))) == len(whole):
            return []
        return [f"The query has {len(whole):,} tokens: only its first {used // 2} and its last {used // 2} were used."]

    def raw_scores(self, requests: Sequence[Request], check: Callable[[], None] = lambda: None) -> list[list[float]]:
        """Score every list. Only one batch of windows exists at a time, and the host waits for the device once."""
        owners: list[tuple[int, int]] = []
        outputs: list[Tensor] = []
        batch: list[Window] = []
        for owner, window in self._windows(requests):
            if batch and _cost([*batch, window]) > self.batch_tokens:
                check()
                outputs += self._run(batch)
                batch = []
            owners.append(owner)
            batch.append(window)
        check()
        logits = torch.cat(outputs + self._run(batch)).tolist() if batch else []
        found: list[list[list[float]]] = [[[] for _ in request.documents] for request in requests]
        for (request, document), logit in zip(owners, logits, strict=True):
            found[request][document].append(logit)
        return [[self.settings.raw_score(windows) for windows in documents] for documents in found]

    def _windows(self, requests: Sequence[Request]) -> Iterator[tuple[tuple[int, int], Window]]:
        for number, (query, documents) in enumerate(requests):
            ids = self._cutter.fit_query(self.vocabulary.encode(query)) if documents else []
            # Batches do not depend on the input's order, so neither does their rounding.
            for index, document in sorted(enumerate(documents), key=lambda item: (len(item[1].text), item[1])):
                for window in self._cutter.cut(ids, *document):
                    yield (number, index), window

    def _run(self, batch: list[Window]) -> list[Tensor]:
        """Score a batch. If memory runs out, halve it, and keep later batches that small."""
        try:
            return [self._forward(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        # Outside the handler, the traceback no longer holds the failed batch's tensors.
        self.batch_tokens = min(self.batch_tokens, _cost(batch) // 2)
        middle = len(batch) // 2
        return self._run(batch[:middle]) + self._run(batch[middle:])

    def _forward(self, batch: list[Window]) -> Tensor:
        device = self._encoder.device
        with forward_pass(device.type):
            ids = torch.tensor([token for window in batch for token in window.ids], device=device)
            packing = Packing([len(window.ids) for window in batch], device)
            states = [unit_scale(layer) for layer in self._encoder(ids, packing, self.settings.layers)]
            logits: Tensor = self._step(self._step.read(batch, states, self.vocabulary))
            return logits


def _cost(batch: Sequence[Window]) -> int:
    """Tokens as an accelerator's attention sees them, with every window as long as the longest."""
    return len(batch) * max(len(window.ids) for window in batch)
