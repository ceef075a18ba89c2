"""Train a BART or T5 to summarize among distractors, in full or with LoRA."""

import argparse

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.code.sets import training_sets, tuning_set
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    options.add_run_options(parser)
    parser.add_argument("--curve", type=int, metavar="N", help="validate and tune every N steps, and plot the figures")
    flags.add_source_options(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    if arguments.curve is not None:
        check_count("--curve", arguments.curve, 1)
    recipe, split = options.noise_inputs(arguments)
    recipe = options.overridden(recipe, arguments)
    train, validation = training_sets(split, arguments.corpus, recipe)
    base = StoredFilter.open(recipe.model, flags.hub(arguments))

    from rag_filters_training.code.trainer import train_summarizer
    from rag_filters_training.common.runs import Run

    place = Run(arguments.out, arguments.max_steps, arguments.cpu, arguments.curve)
    tuning = tuning_set(split, arguments.corpus, recipe) if arguments.curve else []
    loss = train_summarizer(base, train, validation, recipe, place, tuning)
    if loss is not None:
        print_line(f"Saved the summarizer to {arguments.out}, at a validation loss of {loss:.3f}. Next, run `tune`.")
