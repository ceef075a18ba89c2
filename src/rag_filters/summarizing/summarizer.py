"""The summarizer that users call."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rag_filters.models.hub import Hub
from rag_filters.passages import Passage, Texts, as_passages
from rag_filters.summarizing.results import Length, Mode, Options, Summary, SummarySentence, Unsupported
from rag_filters.summarizing.stored import StoredSummarizer

if TYPE_CHECKING:
    import torch

    from rag_filters.models.vocabulary import Vocabulary
    from rag_filters.summarizing.answering import Answering
    from rag_filters.summarizing.runtime import Runtime


class HQFSSummarizer:
    """Answers a query from some texts with local models, and cites a source for every sentence.

    Make one with `from_pretrained`. It never changes, and threads may share it.
    """

    def __init__(self, stored: StoredSummarizer, runtime: "Runtime") -> None:
        """Join stored settings with their models. Not part of the public API."""
        self._stored = stored
        self._runtime = runtime

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = "base",
        *,
        layout: str | None = None,
        device: "str | torch.device | None" = None,
        dtype: "str | torch.dtype | None" = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> "HQFSSummarizer":
        """Load a summarizer's ranker. Its generator loads at the first abstractive answer, or at `warm_up`.

        Args:
            model: "base", a folder, or the hub id of a saved summarizer.
            layout: The generator's input: "R", "AR", "AIR" or "ALiR", then "-top" or "-ranked". By default, what
                the model was trained with.
            device: By default CUDA, then MPS, then the CPU.
            dtype: "float32", "bfloat16" or, on a CPU, "int8". By default the hardware decides.
            cache_dir: The Hugging Face cache to use.
            local_files_only: Never use the network.
        """
        hub = Hub(cache_dir, local_files_only)
        stored = StoredSummarizer.open(model, hub)
        if layout is not None:
            stored = replace(stored, generator_settings=replace(stored.generator_settings, layout=layout))

        from rag_filters.summarizing.runtime import Runtime

        return cls(stored, Runtime(stored, hub, device, dtype))

    def warm_up(self) -> None:
        """Load the generator too. No forward pass runs."""
        self._runtime.generator()

    def summarize(
        self,
        texts: Texts,
        query: str | None = None,
        *,
        mode: Mode = "abstractive",
        length: Length = "auto",
        unsupported: Unsupported = "drop",
    ) -> Summary:
        """Answer a query from the texts, or summarize them.

        Args:
            texts: Strings or Passages of any length: at most 10,000, and 50 MB of text.
            query: A question or a request. With None or a blank one, a general summary.
            mode: "abstractive" writes, and "extractive" returns source sentences verbatim.
            length: About how many tokens to return, in whole sentences. "auto" chooses from the query.
            unsupported: Whether to "drop" a written sentence that its sources do not support, or "flag" it.
        """
        passages = as_passages(texts)
        return Summary(tuple(self.stream(query, passages, Options(mode, length, unsupported))), passages)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `from_pretrained` opens. Base models from the hub are named there, not copied."""
        self._stored.save(Path(folder).expanduser())

    @property
    def vocabulary(self) -> "Vocabulary":
        """The ranker's tokenizer. Not part of the public API."""
        return self._runtime.ranker.vocabulary

    def prepare(self, query: str | None, passages: list[Passage], options: Options) -> "Answering":
        """Check a request. Not part of the public API."""
        from rag_filters.summarizing.answering import Answering

        return Answering(query, passages, options, self._runtime)

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Iterator[SummarySentence]:
        """Check a request now, and write each sentence when it is asked for. Not part of the public API."""
        answering = self.prepare(query, passages, options)
        for note in answering.notes:
            warnings.warn(note, stacklevel=3)
        return iter(answering)
