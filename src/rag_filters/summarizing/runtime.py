"""A stored summarizer's two models, on a device, with their weights from the process-wide cache."""

from functools import partial
from typing import Any

import torch

from rag_filters.models.checkpoints import Loader, load_classifier, load_writer, shared_weights
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.hub import Hub, read_json
from rag_filters.models.process import loading
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.ranker import Ranker, model_logits
from rag_filters.summarizing.stored import Part, StoredSummarizer
from rag_filters.text.readability import language_identifier


class Runtime:
    """Loads the ranker at once and the generator when it is first needed, so that extracting never fetches it."""

    def __init__(
        self, stored: StoredSummarizer, hub: Hub, device: str | torch.device | None, dtype: str | torch.dtype | None
    ) -> None:
        """Settle the device, and load the ranker."""
        self._stored, self._hub, self._dtype = stored, hub, dtype
        self._device = choose_device(device)
        self._generator: Generator | None = None
        language_identifier()
        model, vocabulary = self._load(stored.ranker, load_classifier)
        self.ranker = Ranker(partial(model_logits, model), vocabulary, stored.ranker_settings, stored.blend)

    def generator(self) -> Generator:
        """The generator, loaded and ready."""
        if self._stored.generator is None:
            raise ValueError(
                "This summarizer has no generator. Use mode='extractive', or `rag-filters-train generator`."
            )
        if self._generator is None:
            with loading():
                model, vocabulary = self._load(self._stored.generator, load_writer)
                self._generator = Generator(model, vocabulary, self._stored.generator_settings)
        return self._generator

    def _load(self, part: Part, load: Loader[Any]) -> tuple[Any, Vocabulary]:
        folder = part.locate(self._hub)
        dtype = choose_dtype(self._dtype, self._device, read_json(folder / "config.json")["model_type"])
        return shared_weights(load, folder, self._device, dtype, part.adapter), Vocabulary.load(folder)
