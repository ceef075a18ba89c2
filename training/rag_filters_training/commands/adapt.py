"""Adapt a filter to your own labelled examples, and calibrate it on them."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line, progress_bar
from rag_filters.data.examples import read_examples
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.common.workers import tracking
from rag_filters_training.filter.recipe import AdaptRecipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    flags.add_example_files(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--recall", type=float, help="the share of relevant documents to keep (default: 0.95)")
    parser.add_argument("--recipe", default="adapt", help="a shipped recipe's name or a TOML file (default: adapt)")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = read_recipe(arguments.recipe, "adapt", lambda table: AdaptRecipe(**table))
    recipe = recipe if arguments.recall is None else replace(recipe, recall=arguments.recall)
    examples = [example for path in arguments.files for example in read_examples(path)]
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)

    from rag_filters.models.devices import choose_device
    from rag_filters_training.filter.adapting import adapt_filter

    with progress_bar() as progress:
        adapted, report = adapt_filter(stored, examples, recipe, choose_device(arguments.device), tracking(progress))
    replace(adapted, method="query").save(arguments.out)
    print_figures(["on held-out queries"], [([name], found) for name, found in report.items()])
    if adapted.head == stored.head:
        print_line("Adapting did not raise AUROC, so the filter keeps its weights and was only calibrated.")
    print_line(f"Saved the filter to {arguments.out}. Pass that folder as the model.")
