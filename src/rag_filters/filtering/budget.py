"""Counting the tokens of what is returned."""

from collections.abc import Callable, Sized
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

from rag_filters.models.hub import Hub
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.text.cleaning import clean, drop_invisible

_FILE = "tokenizer.json"

Count = Callable[[str], int]


@lru_cache(maxsize=8)
def named_counter(name: str, hub: Hub) -> Callable[[str], int]:
    """Count with a `tokenizer.json`, or that of a folder or a Hugging Face id. Special tokens are not added."""
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    try:
        if not path.exists() and not path.is_absolute() and path.suffix != ".json":
            path = hub._snapshot(name, None, (_FILE,))
        tokenizer = Tokenizer.from_file(str(path / _FILE if path.is_dir() else path))
    except Exception as error:  # The tokenizers library raises nothing narrower.
        cause = str(error).strip().partition("\n")[0]
        raise OSError(
            f"The tokenizer {name!r} cannot be loaded ({cause}). Give a {_FILE}, or a Hugging Face id that has one."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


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
