"""The `rag-filters-train` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rag_filters.cli import options
from rag_filters.cli.display import print_figures, print_line, progress_bar
from rag_filters.cli.main import run_command
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.relevance.lists import draw_lists
from rag_filters_training.relevance.recipe import DEFAULT_RECIPE, Recipe


def main(argv: Sequence[str] | None = None) -> int:
    """Run `rag-filters-train`."""
    parser = argparse.ArgumentParser(prog="rag-filters-train", description="Make models for rag-filters.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    step = commands.add_parser("step", help=_train_step.__doc__, description=_train_step.__doc__, allow_abbrev=False)
    step.add_argument(
        "--data", metavar="DIR", type=Path, required=True, help="the folder that the recipe's paths are in"
    )
    step.add_argument("--states", metavar="DIR", type=Path, required=True, help="where to cache encoder states")
    step.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    step.add_argument(
        "--recipe", metavar="FILE", type=Path, default=DEFAULT_RECIPE, help="default: the shipped models'"
    )
    step.add_argument("--device", help="where to encode (default: the best there is)")
    options.add_source_options(step, default="google/flan-t5-base")
    step.set_defaults(run=_train_step)
    return run_command(parser, argv)


def _train_step(arguments: argparse.Namespace) -> None:
    """Fit the query-focused cross-attention step on a frozen T5 or BART encoder."""
    from rag_filters.models.devices import choose_device
    from rag_filters_training.relevance.pipeline import train_filter

    recipe = Recipe.read(arguments.recipe)
    lists = draw_lists(recipe, arguments.data)
    base = StoredFilter.open(arguments.model, options.hub(arguments))
    with progress_bar() as progress:
        trained, held_out = train_filter(
            base,
            lists,
            recipe,
            arguments.states,
            choose_device(arguments.device),
            lambda items, name: progress.track(items, description=name),
        )
    trained.save(arguments.out)
    print_figures(["held-out domain"], [([domain], found) for domain, found in held_out.items()])
    print_line(f"Saved the filter to {arguments.out}.")
