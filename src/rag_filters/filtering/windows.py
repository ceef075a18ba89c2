"""Cutting a document into overlapping encoder inputs, each with the query in front."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rag_filters.filtering.settings import Windowing
from rag_filters.models.vocabulary import Frame, Vocabulary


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

    def __init__(self, vocabulary: Vocabulary, windowing: Windowing, frame: Frame | None = None) -> None:
        """Tokenize the fixed parts of the prompt, unless the model has a `frame` of its own."""
        self.vocabulary = vocabulary
        self.windowing = windowing
        before, between, after = map(vocabulary.encode, re.split(r"\{query\}|\{text\}", windowing.prompt))
        own = Frame(vocabulary.opening + before, between, after + vocabulary.closing)
        self._before, self._between, self._after = frame or own

    def fit_query(self, ids: list[int]) -> list[int]:
        """Keep both ends of an overlong query, since that is where people put the question."""
        half = self.windowing.query_tokens // 2
        return ids if len(ids) <= self.windowing.query_tokens else ids[:half] + ids[-half:]

    def parts(self, heading: str, text: str) -> tuple[list[int], str]:
        """The tokens that each window repeats, and the text that they cover. A heading may be too long to repeat."""
        repeated = self.vocabulary.encode(f"{heading}:") if heading else []
        return ([], f"{heading}: {text}") if len(repeated) > self.windowing.heading_tokens else (repeated, text)

    def cut(self, query: list[int], heading: str, text: str) -> Iterator[Window]:
        """Cover a cleaned document with windows."""
        repeated, text = self.parts(heading, text)
        lead = self._before + query + self._between
        query_span = slice(len(self._before), len(self._before) + len(query))
        blocks = self.vocabulary.encode_blocks(text)
        for body in slide(blocks, self.windowing.text_tokens, self.windowing.overlap_tokens):
            ids = lead + repeated + body
            yield Window(ids + self._after, query_span, slice(len(lead), len(ids)), len(repeated))


def slide(blocks: Iterable[list[int]], size: int, overlap: int) -> Iterator[list[int]]:
    """Cover a stream of tokens with overlapping windows. The last two share what is left, so neither is a scrap.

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
