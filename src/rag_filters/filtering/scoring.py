"""What the two scorers have in common: cleaning a list, and setting aside what cannot be scored."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

from rag_filters.cleaning import clean
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import ScoredPassage
from rag_filters.filtering.settings import QuerySettings, SummarySettings
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.passages import OpaquePassage, Passage
from rag_filters.readability import is_readable

# A text with no letter or digit counts as empty.
_WORD = re.compile(r"[^\W_]")


class Document(NamedTuple):
    """A passage as a scorer reads it."""

    heading: str
    text: str


class Request(NamedTuple):
    """A cleaned query, and documents that are distinct, readable and not empty."""

    query: str
    documents: Sequence[Document]


class Reading(NamedTuple):
    """What a scorer made of a document."""

    raw: float
    attention: Attention


class TextReader(Protocol):
    """What a list is prepared for."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's tokenizer."""

    @property
    def settings(self) -> QuerySettings | SummarySettings:
        """The stored settings, which also map raw scores to [0, 1]."""


class Scorer(TextReader, Protocol):
    """Gives documents their raw scores."""

    batch_tokens: int
    """About how many tokens are worth scoring at once."""

    def notes(self, request: Request) -> list[str]:
        """What the caller should know about how this request will be read."""

    def read(self, requests: Sequence[Request], check: Callable[[], None] = ...) -> list[list[Reading]]:
        """A reading of each document of each request. `check` runs before each forward pass, and may raise."""


class PreparedList:
    """One list on its way through a scorer."""

    def __init__(self, query: str, passages: Sequence[Passage], scorer: TextReader) -> None:
        """Clean the list and find what the model can read. `query` is empty for the query-free scorer."""
        self._passages = passages
        self._settings = scorer.settings
        self._documents = [Document(clean(passage.heading), clean(passage.text)) for passage in passages]
        query, knows = clean(query), scorer.vocabulary.knows
        self.query_is_readable = is_readable(query, knows)
        texts = {document.text for document in self._documents}
        readable = {text for text in texts if is_readable(text, knows)} if self.query_is_readable else set()
        self.unscored = {
            index
            for index, (passage, document) in enumerate(zip(passages, self._documents, strict=True))
            if isinstance(passage, OpaquePassage) or document.text not in readable
        }
        self.scorable = [bool(_WORD.search(d.text)) and i not in self.unscored for i, d in enumerate(self._documents)]
        self.request = Request(query, list(dict.fromkeys(compress(self._documents, self.scorable))))

    def finish(self, readings: Sequence[Reading], relative: bool) -> tuple[ScoredPassage, ...]:
        """Hand the readings of `request` back to the passages."""
        raw = [one.raw for one in readings]
        if not all(map(math.isfinite, raw)):
            raise FloatingPointError("The model gave a score that is not finite. Check its weights, or use float32.")
        scores = zip(self._settings.scores(raw, relative), readings, strict=True)
        found = dict(zip(self.request.documents, scores, strict=True))

        def scored(index: int) -> ScoredPassage:
            if not self.scorable[index]:
                return ScoredPassage(index, self._passages[index], scored=index not in self.unscored)
            score, reading = found[self._documents[index]]
            return ScoredPassage(index, self._passages[index], score, reading.raw).with_attention(reading.attention)

        return tuple(map(scored, range(len(self._passages))))
