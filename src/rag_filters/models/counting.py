"""A tokenizer that the user names, to count a budget with."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from rag_filters.models.hub import Hub

_FILE = "tokenizer.json"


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
