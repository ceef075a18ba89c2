"""The summarizer that users call."""

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rag_filters.checks import check_choice
from rag_filters.filtering.scoring import Progress
from rag_filters.models.hub import Hub
from rag_filters.passages import Passage, Texts, as_passages
from rag_filters.summarizing.llm import LLMAnswer, Writer, WriterOptions
from rag_filters.summarizing.messages import check_prompt
from rag_filters.summarizing.request import SummaryRequest, read_request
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
    check_no_answer_text,
)
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import is_readable, language_identifier

if TYPE_CHECKING:
    import torch

    from rag_filters.summarizing.runtime import SummarizerRuntime

Warn = Callable[[str], None]


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=5)


class HQFSSummarizer:
    """Answers a query from some texts with local models, and cites a source for every sentence.

    Make one with `from_pretrained`. It never changes, and threads may share it.
    """

    def __init__(self, runtime: "SummarizerRuntime") -> None:
        """Use `from_pretrained` instead."""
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
        revision: str | None = None,
        token: str | bool | None = None,
    ) -> "HQFSSummarizer":
        """Open a summarizer. Each of its models loads when it is first needed, or at `warm_up`.

        Args:
            model: "base", "multilingual", which also quotes in other languages, a folder, or a saved summarizer's
                hub id.
            layout: The generator's input: "R", "AR", "AIR" or "ALiR", then "-top" or "-ranked". By default, what
                the model was trained with.
            device: By default CUDA, then MPS, then the CPU.
            dtype: "float32", "bfloat16" or, on a CPU, "int8". By default the hardware decides.
            cache_dir: The Hugging Face cache to use.
            local_files_only: Never use the network.
            revision: For a hub id, its branch, tag or commit.
            token: For a private or gated model. By default, $HF_TOKEN or the one from `hf auth login`.
        """
        hub = Hub(cache_dir, local_files_only, token=token)
        stored = StoredSummarizer.open(model, hub, revision).with_layout(layout)

        from rag_filters.summarizing.runtime import SummarizerRuntime

        return cls(SummarizerRuntime(stored, hub, device, dtype))

    def warm_up(self, mode: Mode = "auto") -> None:
        """Load every model that a mode may need. No forward pass runs."""
        runtime, stored = self._runtime, self._runtime.stored
        language_identifier()
        runtime.ranker()
        if Options(mode).mode == "extractive":
            return
        if stored.generator:
            runtime.generator()
        if stored.multilingual:
            runtime.filter(multilingual=True)
        if stored.filter:
            runtime.filter()
            runtime.checker()

    def summarize(
        self,
        texts: Texts,
        query: str | None = None,
        *,
        mode: Mode = "auto",
        length: Length = "auto",
        unsupported: Unsupported = "mark",
        writer: Writer | None = None,
        evidence_tokens: int = EVIDENCE_TOKENS,
        prompt: str | None = None,
        no_answer_text: str | None = None,
        on_progress: Progress | None = None,
    ) -> Summary:
        """Answer a query from the texts, or summarize them.

        Args:
            texts: Strings or Passages of any length: at most 10,000, and 50 MB of text.
            query: A question or a request. With None or a blank one, a general summary.
            mode: "auto" quotes for a question and writes for a summary. "abstractive" writes all but facts,
                "extractive" returns the ranker's sentences verbatim, "paper" the generator's plain output, and
                "evidence" what a writer would be given.
            length: About how many tokens to return, in whole sentences. "auto" chooses from the query.
            unsupported: What becomes of a writer's sentence that fails the check: "mark" puts a mark behind it,
                "flag" only gives its verdict, and "drop" takes it out. Our own generator's stay only with "flag".
            writer: Your LLM, as a function from a prompt to its reply. It writes, and each sentence is checked.
            evidence_tokens: About how many tokens of the texts the writer gets.
            prompt: A template for the writer's prompt, with {sources} and {query}.
            no_answer_text: What `text` says when there is no answer.
            on_progress: Called with how many windows of the texts the filter has read, and how many there are.
        """
        passages, options = as_passages(texts), Options(mode, length, unsupported)
        check_no_answer_text(no_answer_text)
        check_prompt(prompt)
        if writer is None:
            if prompt is not None:
                raise ValueError("prompt is for your own LLM, so give a writer too.")
            return self.stream(query, passages, options, on_progress=on_progress).summary(passages, no_answer_text)
        if not callable(writer):
            raise TypeError(f"writer must be a function from a prompt to text, got {type(writer).__name__}.")
        options.check_writer("a writer", evidence_tokens)
        reply = LLMAnswer(self, query, passages, WriterOptions(options, evidence_tokens, prompt))
        reply.outcome.sentences = reply.written(writer, streaming=False)
        return reply.outcome.summary(passages, no_answer_text)

    def check(
        self, answer: str, texts: Texts, *, query: str | None = None, unsupported: Literal["flag", "mark"] = "flag"
    ) -> Summary:
        """Give each sentence of anyone's answer its citations and its verdict. None is dropped.

        Args:
            answer: Any text, such as an LLM's reply.
            texts: The sources that it should rest on, as for `summarize`.
            query: The question that it answers. A bare "No." and the asker's own figures need it.
            unsupported: With "mark", `text` has a mark behind each sentence that fails.
        """
        passages = as_passages(texts)
        check_choice("unsupported", unsupported, "flag", "mark")
        sentences = self.verdicts(answer, passages, query).sentences
        return Summary(tuple(s.with_mark() if unsupported == "mark" else s for s in sentences), passages)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `from_pretrained` opens. Base models from the hub are named there, not copied."""
        self._runtime.stored.save(Path(folder).expanduser())

    def stream(
        self,
        query: str | None,
        passages: list[Passage],
        options: Options,
        warn: Warn = _warn,
        on_progress: Progress | None = None,
    ) -> Stream:
        """Validate a request at once, and work out each sentence when it is asked for. Not part of the public API."""
        from rag_filters.summarizing.answering import answer

        request = read_request(query, passages, options, self._runtime)
        return _with_notes(answer(request, self._runtime, on_progress), request, warn)

    def verdicts(
        self, answer: str, passages: list[Passage], query: str | None, start: int = 0, warn: Warn = _warn
    ) -> Stream:
        """Like `stream`, for the sentences of a text from `start` on. Not part of the public API."""
        from rag_filters.summarizing.answering import check

        check_answer(answer, passages, query)
        # The checker reads English sources whatever the question's language, and no mode but "auto" reads others.
        readable_query = query if is_readable(clean(query or ""), lambda _: True) else None
        request = read_request(readable_query, passages, Options("extractive"), self._runtime)
        return _with_notes(check(request, self._runtime, answer, start), request, warn)


def _with_notes(sentences: Iterator[SummarySentence], request: SummaryRequest, warn: Warn) -> Stream:
    def emit_notes() -> None:
        while request.notes:
            warn(request.notes.pop(0))

    def sentences_then_notes() -> Iterator[SummarySentence]:
        yield from sentences
        emit_notes()

    emit_notes()
    return Stream(sentences_then_notes(), request.declined, request.dropped)
