"""Cutting documents into overlapping windows, and running those in batches that fit in memory."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from rag_filters.filtering.scoring import Scorer, Windowing
from rag_filters.models.tokenizer import Frame, Tokenizer

W = TypeVar("W")
R = TypeVar("R")

# A CPU is fastest while a batch's activations fit its cache; an accelerator wants as much work as it can hold.
BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32768}


@dataclass(frozen=True)
class Window:
    """One encoder input: its token ids, and where the query and the document lie among them.

    The document's first `heading` tokens are repeated in each of its windows.
    """

    ids: list[int]
    query: slice
    text: slice
    heading: int = 0


class WindowCutter:
    """Builds the windows of one model."""

    def __init__(self, tokenizer: Tokenizer, windowing: Windowing, frame: Frame | None = None) -> None:
        """Tokenize the fixed parts of the prompt, unless the model has a `frame` of its own."""
        self.tokenizer = tokenizer
        self.windowing = windowing
        before, between, after = map(tokenizer.encode, re.split(r"\{query\}|\{text\}", windowing.prompt))
        prompt_frame = Frame(tokenizer.opening + before, between, after + tokenizer.closing)
        self._before, self._between, self._after = frame or prompt_frame

    def fit_query(self, ids: list[int]) -> list[int]:
        """Keep both ends of an overlong query, since that is where people put the question."""
        half = self.windowing.query_tokens // 2
        return ids if len(ids) <= self.windowing.query_tokens else ids[:half] + ids[-half:]

    def parts(self, heading: str, text: str) -> tuple[list[int], str]:
        """The tokens that each window repeats, and the text that they cover. A heading may be too long to repeat."""
        repeated = self.tokenizer.encode(f"{heading}:") if heading else []
        return ([], f"{heading}: {text}") if len(repeated) > self.windowing.heading_tokens else (repeated, text)

    def cut(self, query: list[int], heading: str, text: str) -> Iterator[Window]:
        """Cover a cleaned document with windows."""
        repeated, text = self.parts(heading, text)
        lead = self._before + query + self._between
        query_span = slice(len(self._before), len(self._before) + len(query))
        blocks = self.tokenizer.encode_blocks(text)
        for body in slide(blocks, self.windowing.text_tokens, self.windowing.overlap_tokens):
            ids = lead + repeated + body
            yield Window(ids + self._after, query_span, slice(len(lead), len(ids)), len(repeated))


def slide(blocks: Iterable[list[int]], size: int, overlap: int) -> Iterator[list[int]]:
    """Cover a stream of tokens with overlapping windows. The last two share what is left, so neither is tiny.

    >>> list(slide([[0, 1, 2], [3, 4, 5, 6, 7]], size=4, overlap=1))
    [[0, 1, 2, 3], [3, 4, 5], [5, 6, 7]]
    """
    pending: list[int] = []
    for block in blocks:
        pending += block
        while len(pending) > 2 * size - overlap:
            yield pending[:size]
            pending = pending[size - overlap :]
    if len(pending) > size:
        middle = (len(pending) + overlap + 1) // 2
        yield pending[:middle]
        pending = pending[middle - overlap :]
    if pending:
        yield pending


def run_batches(
    scorer: Scorer,
    windows: Iterable[W],
    tokens: Callable[[W], int],
    forward: Callable[[Sequence[W]], R],
    check: Callable[[], None],
) -> Iterator[tuple[Sequence[W], R]]:
    """Yield each batch with its `forward` output. Only one exists at a time, and `check` runs before each."""

    def cost(batch: Sequence[W]) -> int:
        """The batch's size in tokens, since an accelerator's attention pads every window to the longest."""
        return len(batch) * max(map(tokens, batch))

    def run(batch: Sequence[W]) -> list[tuple[Sequence[W], R]]:
        """Run a batch. If memory runs out, halve it, and keep the scorer's later batches that small."""
        check()
        try:
            return [(batch, forward(batch))]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        # Outside the handler, the traceback no longer holds the failed batch's tensors.
        scorer.batch_tokens = min(scorer.batch_tokens, cost(batch) // 2)
        return run(batch[: len(batch) // 2]) + run(batch[len(batch) // 2 :])

    batch: list[W] = []
    for window in windows:
        if batch and cost([*batch, window]) > scorer.batch_tokens:
            yield from run(batch)
            batch = []
        batch.append(window)
    if batch:
        yield from run(batch)
