"""A stored summarizer's models, on a device, with their weights from the process-wide cache."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rag_filters.filtering import runtime
from rag_filters.filtering import stored as filters
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.models.checkpoints import Loader, load_classifier, load_writer, shared_weights
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.hub import SHIPPED, Hub, read_json
from rag_filters.models.process import loading
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.ranker import Ranker, model_logits
from rag_filters.summarizing.stored import Part, StoredSummarizer
from rag_filters.text.readability import language_identifier


class Runtime:
    """Loads the ranker at once and the others when they are first needed, so that extracting never fetches them."""

    def __init__(
        self, stored: StoredSummarizer, hub: Hub, device: str | torch.device | None, dtype: str | torch.dtype | None
    ) -> None:
        """Settle the device, and load the ranker."""
        self._stored, self._hub, self._dtype = stored, hub, dtype
        self._device = choose_device(device)
        self._generator: Generator | None = None
        self._judge: Generator | None = None
        self._filter: CrossAttentionFilter | None = None
        self.multilingual = self._loaded(stored.multilingual) if stored.multilingual else None
        language_identifier()
        model, vocabulary = self._load(stored.ranker, load_classifier)
        self.ranker = Ranker(partial(model_logits, model), vocabulary, stored.ranker_settings, stored.blend)

    def require_generator(self) -> Part:
        """The generator's weights, which are not loaded yet."""
        if self._stored.generator is None:
            raise ValueError(
                "This summarizer has no generator. Use mode='extractive', or `rag-filters-train generator`."
            )
        return self._stored.generator

    def generator(self) -> Generator:
        """The generator, loaded and ready."""
        if self._generator is None:
            with loading():
                model, vocabulary = self._load(self.require_generator(), load_writer)
                self._generator = Generator(model, vocabulary, self._stored.generator_settings)
        return self._generator

    def judge(self) -> Generator:
        """The entailment model: the generator if it was tuned on instructions, and otherwise the shipped one."""
        if self._stored.generator and self._stored.generator_settings.least_belief:
            return self.generator()
        if self._judge is None:
            shipped = StoredSummarizer.open("base", self._hub)
            self._judge = Runtime(shipped, self._hub, self._device, self._dtype).generator()
        return self._judge

    def filter(self) -> CrossAttentionFilter | None:
        """The shipped `base`, if it rests on the generator's model. A saved folder then needs no other download."""
        if self._filter is None and (own := self._stored.generator) and own.adapter:
            base = filters._read(SHIPPED / "base")
            if (own.model, own.revision) == (base.base_model, base.base_revision):
                with loading():
                    if self._filter is None:
                        self._filter = self._loaded(replace(base, base_folder=own.locate(self._hub)))
        return self._filter

    def _loaded(self, stored: filters.StoredFilter) -> CrossAttentionFilter:
        scorers = runtime.Runtime(stored, self._device, self._dtype)
        scorers.scorer("query")
        return CrossAttentionFilter(stored, scorers)

    def _load(self, part: Part, load: Loader[Any]) -> tuple[Any, Vocabulary]:
        folder = part.locate(self._hub)
        dtype = choose_dtype(self._dtype, self._device, read_json(folder / "config.json")["model_type"])
        return shared_weights(load, folder, self._device, dtype, part.adapter), Vocabulary.load(folder)
