"""Fit a trained filter's decision rule, calibrations and pruning bar afresh, as `build` does. No score changes."""

import argparse
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.recipe import FilterRecipe
from rag_filters_training.filter.sources import Data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", help="a filter's recipe for `build`, whose validation domains are used")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    options.add_cache_option(parser, "--cache", "manuals and the filter's scores")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = read_recipe(arguments.recipe, "build", FilterRecipe.parse)
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)

    from rag_filters.models.devices import choose_device
    from rag_filters_training.filter.build import validation_lists, with_cut_offs

    with options.workplace(arguments.cache) as (cache, track):
        validation = validation_lists(recipe, Data(arguments.data, cache))
        stored, figures = with_cut_offs(stored, validation, recipe, cache, choose_device(arguments.device), track)
    stored.save(arguments.out)
    print_figures(["validation domain"], [([name], own) for name, own in figures.items()])
    print_line(f"Saved the filter to {arguments.out}.")
