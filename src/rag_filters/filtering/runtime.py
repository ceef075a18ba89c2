"""A stored filter's scorers, on a device, with their weights from the process-wide cache."""

from collections.abc import Hashable
from typing import TypeVar

import torch
from safetensors import SafetensorError

from rag_filters.filtering.code import QueryFreeScorer, load_seq2seq
from rag_filters.filtering.head import AttentionHead
from rag_filters.filtering.older_heads import load_head
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.filtering.reranker import CrossEncoderScorer
from rag_filters.filtering.scoring import Scorer
from rag_filters.filtering.stored import NEEDS_A_QUERY, Method, StoredFilter
from rag_filters.models.cross_encoders import load_cross_encoder, load_pair_encoder
from rag_filters.models.cuda_graphs import GraphedEncoder
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.encoder import load_encoder
from rag_filters.models.files import read_json
from rag_filters.models.hub import FILTER_HEAD_FILES, Hub
from rag_filters.models.loading import Loader, shared_weights
from rag_filters.models.process import device_turn, loading
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.text.readability import language_identifier

T = TypeVar("T")


class FilterRuntime:
    """Builds each scorer when it is first needed, so that a query-focused filter never loads a decoder."""

    def __init__(
        self,
        stored: StoredFilter,
        device: str | torch.device | None,
        dtype: str | torch.dtype | None,
        cuda_graphs: bool = False,
        code_from: Hub | None = None,
    ) -> None:
        """Choose the device and the number format. A cross-encoder's own code runs only with `code_from`."""
        self._stored, self._code_from = stored, code_from
        self.device = choose_device(device)
        model_type = read_json(stored.base_folder / "config.json")["model_type"]
        self._dtypes = {
            method: choose_dtype(
                dtype, self.device, model_type, under_head=method == "query" and stored.query is not None
            )
            for method in ("query", "summary")
        }
        self.dtype = self._dtypes[stored.method]
        self._graphed = cuda_graphs and self.device.type == "cuda"
        self._scorers: dict[Method, Scorer] = {}

    def scorer(self, method: Method) -> Scorer:
        """A method's scorer, loaded and ready."""
        if method not in self._scorers:
            with loading():
                if method not in self._scorers:
                    scorer = self._build(method)
                    if self.device.type == "mps":
                        # Lock the device for all of `read`, which copies results to the host between forward passes.
                        vars(scorer)["read"] = device_turn("mps")(scorer.read)
                    self._scorers[method] = scorer
        return self._scorers[method]

    def _build(self, method: Method) -> Scorer:
        stored = self._stored
        if stored.cross_encoder:
            if method == "summary":
                raise ValueError(NEEDS_A_QUERY)
            if stored.query:
                pair_encoder = self._weights(load_pair_encoder, method, code_from=self._code_from)
                return QueryScorer(pair_encoder, self._head(), pair_encoder.tokenizer, stored.query)
            model = self._weights(load_cross_encoder, method, code_from=self._code_from)
            return CrossEncoderScorer(model, stored.cross_encoder)
        language_identifier()
        tokenizer = Tokenizer.load(stored.base_folder)
        if method == "summary" or stored.query is None:
            return QueryFreeScorer(self._weights(load_seq2seq, "summary"), tokenizer, stored.query_free)
        head, encoder = self._head(), self._weights(load_encoder, "query")
        return QueryScorer(GraphedEncoder(encoder) if self._graphed else encoder, head, tokenizer, stored.query)

    def _head(self) -> AttentionHead:
        try:
            with device_turn(self.device.type):
                return load_head(self._stored.head).to(self.device)
        except SafetensorError as error:
            raise OSError(f"The model's {FILTER_HEAD_FILES} file is damaged ({error}).") from error

    def _weights(self, load: Loader[T], method: Method, **more: Hashable) -> T:
        return shared_weights(
            load, self._stored.base_folder, self.device, self._dtypes[method], self._stored.adapters.get(method), **more
        )
