"""Running a command, and what it prints: errors, warnings, tables, JSON, progress bars and pages."""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from rag_filters.data.documents import document_files
from rag_filters.display.pages import page

_HEADINGS = {
    "fpr": "FPR at 95% TPR",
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
    """The text as one line, with no escape codes or other characters that a terminal would act on."""
    line = "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "replace").decode(encoding)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
    """Print cells as plain text, whatever markup they hold. In a pipe, no row is wrapped."""
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_figures(
    labels: Sequence[str],
    rows: Sequence[tuple[Sequence[str], Mapping[str, float | None]]],
    intervals: Sequence[Mapping[str, tuple[float, float]]] = (),
) -> None:
    """Print evaluation figures in percent, each row after its labels, and with its intervals if there are any."""
    columns = [Column(label, no_wrap=True) for label in labels]
    keys = [key for key in _HEADINGS if any(key in figures for _, figures in rows)]
    columns += [Column(_HEADINGS[key], justify="right", overflow="fold") for key in keys]
    cells = (
        [*names, *(_percent(figures.get(key), bounds.get(key)) for key in keys)]
        for (names, figures), bounds in zip(rows, intervals or [{}] * len(rows), strict=True)
    )
    print_table(columns, cells)


def _percent(share: float | None, bounds: tuple[float, float] | None) -> str:
    interval = f" ({100 * bounds[0]:.1f}-{100 * bounds[1]:.1f})" if bounds else ""
    return "-" if share is None else f"{100 * share:.1f}{interval}"


def print_line(text: str) -> None:
    """Print one line of plain text."""
    sys.stdout.write(printable(text) + "\n")
    sys.stdout.flush()


def print_json(value: object) -> None:
    """Print a value for programs to read."""
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


def check_output(path: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, an output path that is a folder, or that is an input file under any name.

    An input may be a folder of documents, or `-`. With no inputs, standard input is checked.
    """
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if path.is_file() and any(os.path.samestat(path.stat(), stat) for stat in _input_stats(inputs)):
        raise ValueError(f"Writing {path} would overwrite an input. Choose another file.")


def _input_stats(inputs: Iterable[str | Path]) -> Iterator[os.stat_result]:
    for name in list(inputs) or ["-"]:
        if name == "-":
            with suppress(io.UnsupportedOperation):  # Standard input has no file descriptor.
                yield os.fstat(sys.stdin.fileno())
        elif Path(name).exists():
            yield from (file.stat() for file in document_files(Path(name))[0])


def write_page(path: Path, title: str, content: str) -> None:
    """Write a view as a whole HTML page."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page(title, content).encode())


class _DescriptionColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(printable(task.description), no_wrap=True)


def progress_bar() -> Progress:
    """A progress display on standard error, so that standard output stays the result alone."""
    columns = (_DescriptionColumn(), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2)


def add_commands(parser: argparse.ArgumentParser, *modules: ModuleType) -> None:
    """Make a command of each `run_NAME` in these modules, with its docstring and its `add_NAME_arguments`."""
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for members in map(vars, modules):
        for name in (key.removeprefix("run_") for key in members if key.startswith("run_")):
            run = members[f"run_{name}"]
            subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
            members[f"add_{name}_arguments"](subparser)
            subparser.set_defaults(run=run)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the chosen command's `run`, and return the exit status."""
    # argparse echoes unknown arguments unescaped, and a file's name may hold escape codes.
    vars(parser)["error"] = lambda message: type(parser).error(parser, printable(message))
    arguments = parser.parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _print_message(parser, "warning", message)
        try:
            arguments.run(arguments)
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (ValueError, OSError) as error:
            _print_message(parser, "error", error)
            return 1
        except RecursionError:
            _print_message(parser, "error", "An input is nested too deeply to read.")
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _print_message(parser: argparse.ArgumentParser, kind: str, message: object) -> None:
    sys.stderr.write(f"{parser.prog}: {kind}: {printable(str(message))}\n")
