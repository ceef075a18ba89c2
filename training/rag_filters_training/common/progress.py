"""How long stages tell their caller where they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

# Wraps the items of one named stage.
Track = Callable[[Sequence[Any], str], Iterable[Any]]


def silently(items: Sequence[Any], stage: str) -> Iterable[Any]:
    """Show nothing."""
    return items
