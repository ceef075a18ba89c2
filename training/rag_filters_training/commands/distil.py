"""Teach a filter's encoder, through LoRA, to score as a larger filter does."""

import argparse
from functools import partial

from rag_filters.console import flags
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options, step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_list_options(parser)
    options.add_dtype_option(parser)
    parser.add_argument("--teacher", default="base", help="the filter to learn from (default: base)")
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.filter.finetuning import finetune

    step.run_pipeline(arguments, partial(finetune, teacher=StoredFilter.open(arguments.teacher, flags.hub(arguments))))
