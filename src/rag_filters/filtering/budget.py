"""Counting the tokens of what is returned."""

from collections.abc import Callable, Sized
from numbers import Integral
from typing import Any

from rag_filters.models.vocabulary import Vocabulary
from rag_filters.text.cleaning import clean, drop_invisible

Count = Callable[[str], int]


def token_counter(tokenizer: Any, vocabulary: Vocabulary) -> Count:
    """Count with the user's tokenizer: an object with `encode`, or a function that gives tokens or their number."""
    if tokenizer is None:
        return lambda text: _own_count(clean(text), vocabulary)
    encode = getattr(tokenizer, "encode", tokenizer)
    if isinstance(tokenizer, str) or not callable(encode):
        raise TypeError(f"tokenizer must be a function or have an encode method, got {type(tokenizer).__name__}.")

    def count(text: str) -> int:
        tokens = encode(drop_invisible(text))
        if isinstance(tokens, str) or not isinstance(tokens, Integral | Sized):
            raise TypeError(f"tokenizer must give a list of tokens or their number, got {type(tokens).__name__}.")
        return len(tokens) if isinstance(tokens, Sized) else int(tokens)

    return count


def _own_count(text: str, vocabulary: Vocabulary) -> int:
    """A run of characters that the model lacks is one token to it, and at least one each to an LLM."""
    unknown = [character for character in set(text) if not vocabulary.knows(character)]
    return len(vocabulary.encode(text)) + sum(map(text.count, unknown))
