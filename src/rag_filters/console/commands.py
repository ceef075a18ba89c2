"""Running a command, with errors and warnings as single lines."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from rag_filters.console.printing import printable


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
    # argparse repeats what it does not know as it is, and that may be a file's name.
    vars(parser)["error"] = lambda message: type(parser).error(parser, printable(message))
    arguments = parser.parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(parser, "warning", message)
        try:
            arguments.run(arguments)
        except BrokenPipeError:
            # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (ValueError, OSError) as error:
            _tell(parser, "error", error)
            return 1
        except RecursionError:
            _tell(parser, "error", "An input is nested too deeply to read.")
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _tell(parser: argparse.ArgumentParser, kind: str, message: object) -> None:
    sys.stderr.write(f"{parser.prog}: {kind}: {printable(str(message))}\n")
