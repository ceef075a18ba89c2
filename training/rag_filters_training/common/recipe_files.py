"""Finding and reading recipes, which are TOML files."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rag_filters.data.textfiles import read_text

T = TypeVar("T")

_SHIPPED = Path(__file__).parent.parent / "recipes"


def read_recipe(name: str | Path, kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Read a shipped recipe of one kind by its name, or any other by its path."""
    shipped = {path.stem: path for path in sorted((_SHIPPED / kind).glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise FileNotFoundError(f"There is no recipe at {name}. The shipped ones are {', '.join(shipped)}.")
    try:
        return build(tomllib.loads(read_text(path)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid recipe: {error}") from error
