"""Fetch everything that a model needs, so that it then runs with no network."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters.summarizing.stored import StoredSummarizer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--to", metavar="DIR", type=Path, help="write one whole folder, to pass as the model")
    parser.add_argument("--summarizer", action="store_true", help="the model is a summarizer, not a filter")
    flags.add_pretrained_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    (_summarizer if arguments.summarizer else _filter)(arguments)


def _summarizer(arguments: argparse.Namespace) -> None:
    hub = flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.model, hub, arguments.revision).bundled(hub)
    if arguments.to:
        stored.save(arguments.to)
        print_line(f"Saved {arguments.model} and its base models to {arguments.to}. Pass that folder as the model.")
    else:
        print_line(f"The summarizer {arguments.model} now runs with no network.")


def _filter(arguments: argparse.Namespace) -> None:
    stored = StoredFilter.open(arguments.model, flags.hub(arguments), arguments.revision)
    if arguments.to:
        replace(stored, bundled=True).save(arguments.to)
        print_line(f"Saved {arguments.model} and its base model to {arguments.to}. Pass that folder as the model.")
    else:
        print_line(f"{arguments.model} now runs with no network. Its base model is in {stored.base_folder}.")
