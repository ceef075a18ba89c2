"""Train the generator of an H-QFS summarizer, on the sentences that its ranker chooses."""

import argparse
from dataclasses import replace

from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.summarizing.stored import StoredSummarizer, check_target
from rag_filters_training.commands import options
from rag_filters_training.hqfs.recipe import QFSRecipe
from rag_filters_training.hqfs.splits import draw


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_task_options(parser)
    parser.add_argument("--ranker", default="base", help="a folder from `ranker` (default: base, the shipped one)")
    parser.add_argument(
        "--ranker-dtype", choices=("float32", "bfloat16", "int8"), help="its number format (default: by the hardware)"
    )
    flags.add_source_options(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = QFSRecipe.read(arguments.recipe)
    recipe = replace(recipe, tasks=arguments.tasks or recipe.tasks)
    recipe = replace(recipe, generator=options.overridden(recipe.generator, arguments))
    check_target(arguments.out)
    split, hub = draw(recipe.sources, arguments.data, arguments.validation), flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.ranker, hub)

    from rag_filters_training.common.runs import Run
    from rag_filters_training.hqfs.generator import train_generator
    from rag_filters_training.hqfs.ranker import cached_ranker

    place = Run(arguments.out, arguments.max_steps, arguments.cpu)
    with options.workplace(arguments.rankings) as (cache, track):
        ranker = cached_ranker(stored, hub, place.device, cache, arguments.ranker_dtype)
        score = train_generator(stored, ranker, split, recipe, place, hub, track)
    if score is not None:
        print_line(f"Saved the summarizer to {arguments.out}, at a validation ROUGE-1 of {100 * score:.1f}.")
