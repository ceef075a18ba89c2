"""The entry point."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from rag_filters.cli import answering, evaluate, filtering, hosting
from rag_filters.console.printing import add_commands, run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Run `rag-filters`."""
    parser = argparse.ArgumentParser(prog="rag-filters", description="Drop the retrieved documents that do not matter.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('rag-filters')}")
    add_commands(parser, filtering, answering, evaluate, hosting)
    return run_command(parser, argv)
