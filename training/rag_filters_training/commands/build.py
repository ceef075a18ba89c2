"""Make a model from a stock one and a recipe: draw the data, train, fit the cut-offs, and write the folder."""

import argparse
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice
from rag_filters.console.printing import print_line, progress_bar
from rag_filters.summarizing.stored import check_target
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.hqfs.recipe import BuildRecipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", help="'check', 'hqfs', or a TOML file like theirs")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="for manuals and checkpoints")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--device", help="by default CUDA, then MPS, then the CPU")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = read_recipe(arguments.recipe, "build", _parse)
    if isinstance(recipe, BuildRecipe):
        check_target(arguments.out)
    arguments.out.mkdir(parents=True, exist_ok=True)

    from rag_filters_training.check.build import build_checker
    from rag_filters_training.hqfs.build import build_summarizer

    places = arguments.data, arguments.cache, arguments.device
    with progress_bar() as progress:
        if isinstance(recipe, CheckRecipe):
            build_checker(recipe, *places, progress).save(arguments.out)
        else:
            build_summarizer(recipe, *places, progress).save(arguments.out)
    print_line(f"Saved the model to {arguments.out}.")


def _parse(table: dict[str, Any]) -> CheckRecipe | BuildRecipe:
    check_choice("kind", kind := table.pop("kind", None), "check", "hqfs")
    return CheckRecipe.parse(table) if kind == "check" else BuildRecipe.parse(table)
