"""Train the ranker of an H-QFS summarizer. It can then answer in extractive mode."""

import argparse
from dataclasses import replace

from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.models.weights import Weights
from rag_filters.summarizing.stored import StoredSummarizer, check_target
from rag_filters_training.commands import options
from rag_filters_training.hqfs.recipe import QFSRecipe
from rag_filters_training.hqfs.splits import draw


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_task_options(parser)
    losses = ("regression", "pairwise", "listwise", "none")
    parser.add_argument("--loss", choices=losses, help="none leaves the model as it is (default: the recipe's)")
    flags.add_source_options(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe = QFSRecipe.read(arguments.recipe)
    recipe = replace(recipe, tasks=arguments.tasks or recipe.tasks)
    own = replace(options.overridden(recipe.ranker, arguments), loss=arguments.loss or recipe.ranker.loss)
    check_target(arguments.out)
    split, hub = draw(recipe.sources, arguments.data, arguments.validation), flags.hub(arguments)

    from rag_filters_training.common.runs import Run
    from rag_filters_training.hqfs.blending import fit_blend
    from rag_filters_training.hqfs.ranker import cached_ranker, train_ranker

    place = Run(arguments.out, arguments.max_steps, arguments.cpu)
    with options.workplace(arguments.rankings) as (cache, track):

        def keep(part: Weights) -> None:
            stored = replace(StoredSummarizer.open("base", hub), ranker=part, ranker_settings=own.settings)
            stored = replace(stored, blend=None, generator=None, lengths=b"", card=b"")
            if own.blend:
                ranker = cached_ranker(stored, hub, place.device, cache)
                stored = replace(stored, blend=fit_blend(ranker, split.blend, own, place.device, track))
            stored.save(arguments.out)
            print_line(f"Saved the ranker to {arguments.out}. Next, run `generator`.")

        if own.loss == "none":
            keep(Weights.stock(own.model, hub))
        elif (tau := train_ranker(split, replace(recipe, ranker=own), place, hub, track, keep)) is not None:
            print_line(f"Kendall's tau on validation: {tau:.3f}")
