"""Make a model from a stock one and a recipe: draw the data, train, fit the cut-offs, and write the folder."""

import argparse
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice
from rag_filters.console.printing import print_line, progress_bar
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters.summarizing.stored import check_target
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.recipe import FilterRecipe
from rag_filters_training.hqfs.recipe import BuildRecipe

_KINDS: dict[str, type[FilterRecipe | CheckRecipe | BuildRecipe]] = {
    "filter": FilterRecipe,
    "check": CheckRecipe,
    "hqfs": BuildRecipe,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", help="base, small, large, multilingual, check, hqfs, or a TOML file like theirs")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="for manuals and checkpoints")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--device", help="by default CUDA, then MPS, then the CPU")
    reuse = "for a filter, take the query-free scorer of this one, which is on the same model, and train none"
    parser.add_argument("--query-free-from", metavar="MODEL", help=reuse)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = read_recipe(arguments.recipe, "build", _parse)
    if isinstance(recipe, BuildRecipe):
        check_target(arguments.out)
    if isinstance(recipe, FilterRecipe):
        StoredFilter.open(recipe.model, Hub(progress=True), recipe.revision).check_target(arguments.out)
    elif arguments.query_free_from:
        raise ValueError("--query-free-from is for a filter's recipe.")
    arguments.out.mkdir(parents=True, exist_ok=True)

    from rag_filters_training.check.build import build_checker
    from rag_filters_training.filter.build import build_filter
    from rag_filters_training.hqfs.build import build_summarizer

    places = arguments.data, arguments.cache, arguments.device
    with progress_bar() as progress:
        if isinstance(recipe, CheckRecipe):
            build_checker(recipe, *places, progress).save(arguments.out)
        elif isinstance(recipe, FilterRecipe):
            build_filter(recipe, *places, progress, arguments.query_free_from).save(arguments.out)
        else:
            build_summarizer(recipe, *places, progress).save(arguments.out)
    print_line(f"Saved the model to {arguments.out}.")


def _parse(table: dict[str, Any]) -> FilterRecipe | CheckRecipe | BuildRecipe:
    check_choice("kind", kind := table.pop("kind", None), *_KINDS)
    return _KINDS[kind].parse(table)
