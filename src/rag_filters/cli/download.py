"""Fetch everything that a model needs, so that it then runs with no network."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.cli import options
from rag_filters.cli.display import print_line
from rag_filters.filtering.stored import StoredFilter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--to", metavar="DIR", type=Path, help="write one whole folder, to pass as the model")
    options.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    stored = StoredFilter.open(arguments.model, options.hub(arguments))
    if arguments.to:
        replace(stored, bundled=True).save(arguments.to)
        print_line(f"Saved {arguments.model} and its base model to {arguments.to}. Pass that folder as the model.")
    else:
        print_line(f"{arguments.model} now runs with no network. Its base model is in {stored.base_folder}.")
