"""The summarizer that users call."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rag_filters.models.hub import Hub
from rag_filters.passages import Passage, Texts, as_passages
from rag_filters.summarizing.answers.delegating import Commission, Writer
from rag_filters.summarizing.results import (
    EVIDENCE_TOKENS,
    Length,
    Mode,
    Options,
    Stream,
    Summary,
    SummarySentence,
    Unsupported,
    check_answer,
)
from rag_filters.summarizing.stored import StoredSummarizer

if TYPE_CHECKING:
    import torch

    from rag_filters.models.vocabulary import Vocabulary
    from rag_filters.summarizing.answering import Answering
    from rag_filters.summarizing.answers.checking import Checker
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
        """Load a summarizer's ranker. Its filter and its generator load when they are first needed, or at `warm_up`.

        Args:
            model: "base", "multilingual", which also quotes in other languages, a folder, or a saved summarizer's
                hub id.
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
        """Load the filter and the generator too. No forward pass runs."""
        self._runtime.generator()
        self._runtime.filter()

    def summarize(
        self,
        texts: Texts,
        query: str | None = None,
        *,
        mode: Mode = "auto",
        length: Length = "auto",
        unsupported: Unsupported = "drop",
        writer: Writer | None = None,
        evidence_tokens: int = EVIDENCE_TOKENS,
    ) -> Summary:
        """Answer a query from the texts, or summarize them.

        Args:
            texts: Strings or Passages of any length: at most 10,000, and 50 MB of text.
            query: A question or a request. With None or a blank one, a general summary.
            mode: "auto" quotes for a question and writes for a summary. "abstractive" writes all but facts,
                "extractive" returns the ranker's sentences verbatim, "paper" the generator's plain output, and
                "evidence" what a writer would be given.
            length: About how many tokens to return, in whole sentences. "auto" chooses from the query.
            unsupported: Whether to "drop" a written sentence that its sources do not support, or "flag" it.
            writer: Your LLM, as a function from a prompt to its reply. It writes, and each sentence is checked.
            evidence_tokens: About how many tokens of the texts the writer gets.
        """
        passages, options = as_passages(texts), Options(mode, length, unsupported)
        if writer is None:
            sentences, declined = self.stream(query, passages, options)
        elif not callable(writer):
            raise TypeError(f"writer must be a function from a prompt to text, got {type(writer).__name__}.")
        else:
            options.check_writer("a writer", evidence_tokens)
            commission = Commission(self, query, passages, options, evidence_tokens)
            sentences, declined = commission.written(writer), commission.declined
        return Summary(tuple(sentences), passages, declined)

    def check(self, answer: str, texts: Texts) -> Summary:
        """Give each sentence of anyone's answer its citations and its verdict. None is dropped.

        Args:
            answer: Any text, such as an LLM's reply.
            texts: The sources that it should rest on, as for `summarize`.
        """
        passages = as_passages(texts)
        check_answer(answer, passages)
        return Summary(tuple(self._checker(passages)(answer)), passages)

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

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Stream:
        """Check a request now, and write each sentence when it is asked for. Not part of the public API."""
        answering = self.prepare(query, passages, options)
        _warn(answering.notes)

        def sentences() -> Iterator[SummarySentence]:
            yield from answering
            _warn(answering.notes)

        return Stream(sentences(), answering.declined)

    def _checker(self, passages: list[Passage]) -> "Checker":
        answering = self.prepare(None, passages, Options())
        _warn(answering.notes)
        return answering.checker()


def _warn(notes: list[str]) -> None:
    while notes:
        warnings.warn(notes.pop(0), stacklevel=4)
