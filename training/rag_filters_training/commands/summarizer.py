"""Train a BART or T5 to summarize among distractors, in full or with LoRA."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.checks import check_count
from rag_filters.cli import options as model_options
from rag_filters.cli.display import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options
from rag_filters_training.noise.sets import training_sets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--max-steps", type=int, metavar="N", help="train for N steps, not the recipe's epochs")
    parser.add_argument("--lora-rank", type=int, metavar="N", help="0 trains every weight (default: the recipe's)")
    parser.add_argument("--seed", type=int, metavar="N", help="default: the recipe's")
    parser.add_argument("--cpu", action="store_true", help="use no accelerator")
    model_options.add_source_options(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    if arguments.max_steps is not None:
        check_count("--max-steps", arguments.max_steps, 1)
    recipe, split = options.noise_inputs(arguments)
    given = {name: getattr(arguments, name) for name in ("model", "lora_rank", "seed")}
    recipe = replace(recipe, **{name: value for name, value in given.items() if value is not None})
    train, validation = training_sets(split, arguments.corpus, recipe)
    base = StoredFilter.open(recipe.model, model_options.hub(arguments))

    from rag_filters_training.noise.trainer import train_summarizer

    loss = train_summarizer(base, train, validation, recipe, arguments.out, arguments.max_steps, arguments.cpu)
    if loss is not None:
        print_line(f"Saved the summarizer to {arguments.out}, at a validation loss of {loss:.3f}. Next, run `tune`.")
