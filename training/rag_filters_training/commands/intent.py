"""Fit the model that tells a question from a request for a summary, and chooses an answer's length."""

import argparse
from pathlib import Path

from rag_filters.console.printing import print_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--data", metavar="FILE", type=Path, help="TOML with queries of each kind (default: ours)")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSON file to write")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.hqfs.intents import EXAMPLES, fit_intents, read_examples

    fitted = fit_intents(read_examples(arguments.data or EXAMPLES))
    arguments.out.write_bytes(fitted.to_bytes())
    print_line(f"Saved the weights of {len(fitted.weights):,} features to {arguments.out}.")
