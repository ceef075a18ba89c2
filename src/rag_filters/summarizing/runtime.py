"""A stored summarizer's models, on a device, with their weights from the process-wide cache."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import safetensors.torch
import torch

from rag_filters.checking.checker import Checker
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.folders import Weights
from rag_filters.models.hub import Hub, read_json
from rag_filters.models.loading import Loader, load_classifier, load_writer, shared_weights
from rag_filters.models.process import loading
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.ranker import Ranker, model_logits
from rag_filters.summarizing.stored import StoredSummarizer

T = TypeVar("T")


class SummarizerRuntime:
    """Loads each model when it is first needed, so that a question loads the filter alone."""

    def __init__(
        self, stored: StoredSummarizer, hub: Hub, device: str | torch.device | None, dtype: str | torch.dtype | None
    ) -> None:
        """Choose the device, and refuse a dtype that no model could use on it."""
        self.stored, self._hub, self._dtype = stored, hub, dtype
        self._device = choose_device(device)
        choose_dtype(dtype, self._device, "bert")
        self._loaded: dict[str, object] = {}

    def filter(self, multilingual: bool = False) -> CrossAttentionFilter:
        """The English or the multilingual filter. The summarizer must have the one that is asked for."""

        def load() -> CrossAttentionFilter:
            stored = cast(StoredFilter, self.stored.multilingual if multilingual else self.stored.filter)
            scorers = FilterRuntime(located := self.stored.located(stored, self._hub), self._device, self._dtype)
            scorers.scorer("query")
            return CrossAttentionFilter(located, scorers)

        return self._load_once("multilingual" if multilingual else "filter", load)

    def ranker(self) -> Ranker:
        """The ranker."""

        def load() -> Ranker:
            model, tokenizer = self._load(self.stored.ranker, load_classifier)
            return Ranker(partial(model_logits, model), tokenizer, self.stored.ranker_settings, self.stored.blend)

        return self._load_once("ranker", load)

    def generator(self) -> Generator:
        """The generator."""
        if (weights := self.stored.generator) is None:
            raise ValueError(
                "This summarizer has no generator. Use mode='extractive', or `rag-filters-train generator`."
            )

        def load() -> Generator:
            lengths = safetensors.torch.load(self.stored.lengths)["lengths"] if self.stored.lengths else None
            return Generator(*self._load(weights, load_writer), self.stored.generator_settings, lengths)

        return self._load_once("generator", load)

    def checker(self) -> Checker:
        """The checker."""
        return self._load_once(
            "checker", lambda: Checker.load(self.stored.located_checker, self._hub, self._device, self._dtype)
        )

    def _load_once(self, name: str, load: Callable[[], T]) -> T:
        if name not in self._loaded:
            with loading():
                if name not in self._loaded:
                    self._loaded[name] = load()
        return cast(T, self._loaded[name])

    def _load(self, weights: Weights, load: Loader[Any]) -> tuple[Any, Tokenizer]:
        folder = weights.locate(self._hub)
        model_type = read_json(folder / "config.json")["model_type"]
        dtype = choose_dtype(self._dtype, self._device, model_type, generator=load is load_writer)
        return shared_weights(load, folder, self._device, dtype, weights.adapter), Tokenizer.load(folder)
