"""Tokenizing users' text, so that it stays text and threads can share one tokenizer."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from rag_filters.passages import Passage
from rag_filters.text.readability import Legible, OpenLegible

# The tokenizer needs some hundred bytes for each character that it is given at once.
_BLOCK = re.compile(r".{1,20000}(?= |\Z)|.{1,20000}", re.DOTALL)
_COMMON_TOKENS = 200


def token_rarity(token: int) -> float:
    """T5 and BART number their tokens from the commonest down, so an id stands in for -log p."""
    return math.log1p(token / _COMMON_TOKENS)


class Frame(NamedTuple):
    """The token ids around a query and a text."""

    before: list[int]
    between: list[int]
    after: list[int]


class Vocabulary:
    """A model's tokenizer, with no truncation, no padding and no control tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Take ownership of a tokenizer."""
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer = tokenizer
        self._unknown = tokenizer.token_to_id("<unk>") or 0
        self._known: dict[str, bool] = {}
        controls = {i: token.content for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self.control_ids = frozenset(controls)
        self._control = re.compile("|".join(map(re.escape, controls.values())) or "(?!)")
        framed = tokenizer.encode("a")
        first, after = framed.special_tokens_mask.index(0), len(framed) - framed.special_tokens_mask[::-1].index(0)
        self.opening: list[int] = framed.ids[:first]
        self.closing: list[int] = framed.ids[after:]

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        """Read `tokenizer.json` from a Hugging Face folder."""
        path = folder / "tokenizer.json"
        try:
            tokenizer = Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise OSError(f"{path} is damaged ({error}). Delete it and download the model again.") from error
        return cls(tokenizer)

    def encode(self, text: str) -> list[int]:
        """Token ids of cleaned text, as it would read after a space."""
        return [token for block in self.encode_blocks(text) for token in block]

    def encode_blocks(self, text: str) -> Iterator[list[int]]:
        """Like `encode`, a few thousand tokens at a time."""
        # The tokenizer erases a few characters, and text that is not empty must have a token.
        return (encoding.ids or [self._unknown] for _, encoding in self._encodings(text))

    def disarmed(self, text: str) -> str:
        """T5's control tokens are also ordinary vocabulary pieces, so only breaking them up disarms them."""
        return self._control.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def legible(self, query: str, passages: Sequence[Passage]) -> Legible:
        """What the model can read of a request: English."""
        return Legible.of(query, passages, self.knows)

    def control(self, *names: str) -> int:
        """The id of the first of these control tokens that the model has."""
        for name in names:
            if (token := self._tokenizer.token_to_id(name)) is not None:
                return int(token)
        raise ValueError(f"The model's tokenizer has no {' or '.join(names)} token.")

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some token ids."""
        return str(self._tokenizer.decode(list(ids)))

    def starts_word(self, token: int) -> bool:
        """Whether a token begins with T5's or BART's mark for a space."""
        return (self._tokenizer.id_to_token(token) or "").startswith(("▁", "Ġ"))

    def letters(self, text: str) -> NDArray[np.int32]:
        """How many of a cleaned text's letters and digits each token of `encode` stands for."""
        counts = [np.zeros(0, np.int32)]
        for block, encoding in self._encodings(text):
            before = np.cumsum([0, *map(str.isalnum, block)])
            ends = np.maximum.accumulate([end for _, end in encoding.offsets[:-1]] + [len(block)])
            counts.append(np.diff(before[ends], prepend=0))
        return np.concatenate(counts, dtype=np.int32)

    def _encodings(self, text: str) -> Iterator[tuple[str, Encoding]]:
        for block in _BLOCK.finditer(text):
            if plain := self.disarmed(block[0].strip()):
                yield f" {plain}", self._tokenizer.encode(f" {plain}", add_special_tokens=False)

    def knows(self, character: str) -> bool:
        """Whether the model has a token for a character."""
        if character not in self._known:
            self._known[character] = self._unknown not in self.encode(character)
        return self._known[character]


class OpenVocabulary(Vocabulary):
    """The tokenizer of a model whose languages are not known. It reads whatever it has tokens for."""

    def __init__(self, tokenizer: Tokenizer, unknown: str | None) -> None:
        """A tokenizer that falls back on bytes has no `unknown` token."""
        super().__init__(tokenizer)
        token = unknown and tokenizer.token_to_id(unknown)
        self._knows_all, self._unknown = token is None, token or 0

    def legible(self, query: str, passages: Sequence[Passage]) -> Legible:
        """What the model can read of a request."""
        return OpenLegible.of(query, passages, self.knows)

    def knows(self, character: str) -> bool:
        """Whether the model has a token for a character."""
        return self._knows_all or super().knows(character)

    def token_starts(self, text: str) -> Iterator[list[int]]:
        """Where each token of a disarmed text starts, a few thousand at a time."""
        for block in _BLOCK.finditer(text):
            offsets = self._tokenizer.encode(block[0], add_special_tokens=False).offsets
            yield [block.start() + start for start, _ in offsets]
