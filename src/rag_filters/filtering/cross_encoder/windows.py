"""Cutting text to a cross-encoder's length. The pieces stay text, since the model's own library frames them."""

from collections.abc import Iterator
from itertools import chain, islice

from rag_filters.filtering.focused.windows import slide
from rag_filters.models.vocabulary import OpenVocabulary

# A piece that is cut inside a word may have more tokens on its own.
_MARGIN_TOKENS = 4


class TextCutter:
    """Makes the (query, text) pairs of one model."""

    def __init__(self, vocabulary: OpenVocabulary, room: int, overlap: int) -> None:
        """`room` is how many tokens a query and a text may have together."""
        self._vocabulary, self._room, self._overlap = vocabulary, room, overlap

    def fit_query(self, query: str) -> tuple[str, str | None]:
        """The query, and a note if it was cut. Both ends stay, since that is where people put the question."""
        query, half = self._vocabulary.disarmed(query), self._room // 4
        starts = list(chain.from_iterable(self._vocabulary.token_starts(query)))
        if len(starts) <= 2 * half:
            return query, None
        note = f"The query has {len(starts):,} tokens: only its first {half} and its last {half} were used."
        return f"{query[: starts[half]].strip()} {query[starts[-half] :].strip()}", note

    def cut(self, query: str, heading: str, text: str) -> Iterator[tuple[str, int]]:
        """Cover a document with windows, each with its pair's tokens. A heading is in each, unless it is too long."""
        asked = self._count(query)
        lead, text = self._vocabulary.disarmed(f"{heading}: " if heading else ""), self._vocabulary.disarmed(text)
        return self._cut(asked, *(("", lead + text) if self._count(lead) > self._room // 8 else (lead, text)))

    def _cut(self, asked: int, lead: str, text: str) -> Iterator[tuple[str, int]]:
        if (tokens := asked + self._count(lead + text)) <= self._room:
            yield lead + text, tokens
            return
        size = self._room - asked - self._count(lead) - _MARGIN_TOKENS
        edges = chain(self._vocabulary.token_starts(text), [[len(text)]])
        for window in slide(edges, size, min(self._overlap, size // 4)):
            # A piece is measured again, since it may have outgrown the margin.
            piece = text[window[0] : window[-1]].strip()
            yield from self._cut(asked, lead, piece) if len(piece) < len(text) else [(lead + text, tokens)]

    def _count(self, text: str) -> int:
        """Counting stops once the text is known not to fit."""
        return len(list(islice(chain.from_iterable(self._vocabulary.token_starts(text)), self._room + 1)))
