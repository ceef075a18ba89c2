"""Make a model from a stock one and a recipe: draw the data, train, fit the cut-offs, and write the folder."""

import argparse
from pathlib import Path

from rag_filters.console.printing import print_line, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", help="'check', or a TOML file like it")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="for manuals and checkpoints")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--device", help="by default CUDA, then MPS, then the CPU")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.check.build import build_checker
    from rag_filters_training.check.recipe import CheckRecipe
    from rag_filters_training.common.recipe_files import read_recipe

    recipe = read_recipe(arguments.recipe, "build", CheckRecipe.parse)
    arguments.out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        build_checker(recipe, arguments.data, arguments.cache, arguments.device, progress).save(arguments.out)
    print_line(f"Saved the checker to {arguments.out}.")
