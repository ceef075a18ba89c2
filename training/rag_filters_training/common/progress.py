"""How long stages tell their caller where they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.progress import Progress

# Wraps the items of one named stage.
Track = Callable[[Sequence[Any], str], Iterable[Any]]


def silently(items: Sequence[Any], stage: str) -> Iterable[Any]:
    """Show nothing."""
    return items


def tracking(progress: Progress) -> Track:
    """Show each stage as a bar of that display."""
    return lambda items, stage: progress.track(items, description=stage)
