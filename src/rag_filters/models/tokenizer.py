"""Tokenizing users' text so that it yields no control tokens, and counting tokens. Threads can share a tokenizer."""

import math
import re
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from rag_filters.models.hub import Hub
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean, drop_invisible
from rag_filters.text.readability import AnyLanguageText, ReadableText

# The tokenizer needs some hundred bytes for each character of its input, so long texts are split into blocks.
_BLOCK = re.compile(r".{1,20000}(?= |\Z)|.{1,20000}", re.DOTALL)
_COMMON_TOKENS = 200
_FILE = "tokenizer.json"

Count = Callable[[str], int]


def token_rarity(token: int) -> float:
    """Estimate a token's -log p from its id. T5 and BART number their tokens from the commonest down."""
    return math.log1p(token / _COMMON_TOKENS)


class Frame(NamedTuple):
    """The token ids around a query and a text."""

    before: list[int]
    between: list[int]
    after: list[int]


class Tokenizer:
    """A model's tokenizer, with no truncation, no padding and no control tokens."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        """Take ownership of a Hugging Face tokenizer."""
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend
        self._unknown = backend.token_to_id("<unk>") or 0
        self._known_characters: dict[str, bool] = {}
        controls = {i: token.content for i, token in backend.get_added_tokens_decoder().items() if token.special}
        self.control_ids = frozenset(controls)
        self._control_pattern = re.compile("|".join(map(re.escape, controls.values())) or "(?!)")
        probe = backend.encode("a")
        first, after = probe.special_tokens_mask.index(0), len(probe) - probe.special_tokens_mask[::-1].index(0)
        self.opening: list[int] = probe.ids[:first]
        self.closing: list[int] = probe.ids[after:]

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """Read `tokenizer.json` from a Hugging Face folder."""
        path = folder / "tokenizer.json"
        try:
            backend = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise OSError(f"{path} is damaged ({error}). Delete it and download the model again.") from error
        return cls(backend)

    def encode(self, text: str) -> list[int]:
        """Token ids of cleaned text, as it would read after a space."""
        return [token for block in self.encode_blocks(text) for token in block]

    def encode_blocks(self, text: str) -> Iterator[list[int]]:
        """Like `encode`, a few thousand tokens at a time."""
        # The tokenizer erases a few characters, and text that is not empty must have a token.
        return (encoding.ids or [self._unknown] for _, encoding in self._encodings(text))

    def disarmed(self, text: str) -> str:
        """Break up each control token in a text with a space. Nothing else works, as T5's are also ordinary pieces."""
        return self._control_pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def legible(self, query: str, passages: Sequence[Passage]) -> ReadableText:
        """The part of a request that the model can read, which is the English text."""
        return ReadableText.of(query, passages, self.knows)

    def control(self, *names: str) -> int:
        """The id of the first of these control tokens that the model has."""
        for name in names:
            if (token := self._backend.token_to_id(name)) is not None:
                return int(token)
        raise ValueError(f"The model's tokenizer has no {' or '.join(names)} token.")

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some token ids."""
        return str(self._backend.decode(list(ids)))

    def starts_word(self, token: int) -> bool:
        """Whether a token begins with T5's or BART's mark for a space."""
        return (self._backend.id_to_token(token) or "").startswith(("▁", "Ġ"))

    def letters(self, text: str) -> NDArray[np.int32]:
        """How many of a cleaned text's letters and digits each token of `encode` stands for."""
        counts = [np.zeros(0, np.int32)]
        for block, encoding in self._encodings(text):
            before = np.cumsum([0, *map(str.isalnum, block)])
            ends = np.maximum.accumulate([end for _, end in encoding.offsets[:-1]] + [len(block)])
            counts.append(np.diff(before[ends], prepend=0))
        return np.concatenate(counts, dtype=np.int32)

    def _encodings(self, text: str) -> Iterator[tuple[str, tokenizers.Encoding]]:
        for block in _BLOCK.finditer(text):
            if plain := self.disarmed(block[0].strip()):
                yield f" {plain}", self._backend.encode(f" {plain}", add_special_tokens=False)

    def knows(self, character: str) -> bool:
        """Whether the model has a token for a character."""
        if character not in self._known_characters:
            self._known_characters[character] = self._unknown not in self.encode(character)
        return self._known_characters[character]


class AnyLanguageTokenizer(Tokenizer):
    """The tokenizer of a model whose languages are not known. It reads whatever it has tokens for."""

    def __init__(self, backend: tokenizers.Tokenizer, unknown: str | None) -> None:
        """Wrap a tokenizer. `unknown` is its unknown token, or None if it falls back on bytes."""
        super().__init__(backend)
        token = unknown and backend.token_to_id(unknown)
        self._knows_all, self._unknown = token is None, token or 0

    def legible(self, query: str, passages: Sequence[Passage]) -> ReadableText:
        """The part of a request that the model can read."""
        return AnyLanguageText.of(query, passages, self.knows)

    def knows(self, character: str) -> bool:
        """Whether the model has a token for a character."""
        return self._knows_all or super().knows(character)

    def token_starts(self, text: str) -> Iterator[list[int]]:
        """Where each token of a disarmed text starts, a few thousand at a time."""
        for block in _BLOCK.finditer(text):
            offsets = self._backend.encode(block[0], add_special_tokens=False).offsets
            yield [block.start() + start for start, _ in offsets]


@lru_cache(maxsize=8)
def named_counter(name: str, hub: Hub) -> Callable[[str], int]:
    """Count with a `tokenizer.json`, or that of a folder or a Hugging Face id. Special tokens are not added."""
    path = Path(name).expanduser()
    try:
        if not path.exists() and not path.is_absolute() and path.suffix != ".json":
            path = hub._snapshot(name, None, (_FILE,))
        tokenizer = tokenizers.Tokenizer.from_file(str(path / _FILE if path.is_dir() else path))
    except Exception as error:  # The tokenizers library raises nothing narrower.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"The tokenizer {name!r} cannot be loaded ({cause}). Give a {_FILE}, or a Hugging Face id that has one."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def token_counter(tokenizer: Any, default: Tokenizer) -> Count:
    """Count with the user's tokenizer: an object with `encode`, or a function that gives tokens or their number."""
    if tokenizer is None:
        return lambda text: _default_count(clean(text), default)
    encode = getattr(tokenizer, "encode", tokenizer)
    if isinstance(tokenizer, str) or not callable(encode):
        raise TypeError(f"tokenizer must be a function or have an encode method, got {type(tokenizer).__name__}.")

    def count(text: str) -> int:
        tokens = encode(drop_invisible(text))
        if isinstance(tokens, str) or not isinstance(tokens, Integral | Sized):
            raise TypeError(f"tokenizer must give a list of tokens or their number, got {type(tokens).__name__}.")
        return len(tokens) if isinstance(tokens, Sized) else int(tokens)

    return count


def _default_count(text: str, tokenizer: Tokenizer) -> int:
    """Count the model's tokens, plus one for each character that it does not know.

    A run of unknown characters is one token to the model, but at least one token each to an LLM.
    """
    unknown = [character for character in set(text) if not tokenizer.knows(character)]
    return len(tokenizer.encode(text)) + sum(map(text.count, unknown))
