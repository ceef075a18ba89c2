"""Tables, JSON and progress bars for the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from rag_filters.evaluation.report import Figures

_HEADINGS = {
    "auroc": "AUROC",
    "raw_auroc": "AUROC, raw",
    "aupr": "AUPR",
    "irrelevant_kept_at_95": "irrelevant kept at 95% recall",
    "recall": "recall",
    "irrelevant_dropped": "irrelevant dropped",
    "dropped": "all dropped",
    "empty_lists": "empty lists",
}


def printable(text: str) -> str:
    """One line, with no escape codes or other characters that a terminal would act on."""
    line = "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "replace").decode(encoding)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
    """Print cells as plain text, whatever markup they hold. In a pipe, no row is wrapped."""
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_figures(labels: Sequence[str], rows: Iterable[tuple[Sequence[str], Figures]]) -> None:
    """Print evaluation figures in percent, each row behind its labels."""
    columns = [Column(label, no_wrap=True) for label in labels]
    columns += [Column(heading, justify="right", overflow="fold") for heading in _HEADINGS.values()]
    print_table(columns, ([*names, *(_percent(found[key]) for key in _HEADINGS)] for names, found in rows))


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def print_line(text: str) -> None:
    """Print one line of plain text."""
    sys.stdout.write(printable(text) + "\n")


def print_json(value: object) -> None:
    """Print a value for programs to read."""
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


def progress_bar() -> Progress:
    """A progress display on standard error, so that standard output stays the result alone."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2)
