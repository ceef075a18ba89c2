"""Train the upper layers of a filter's encoder, through LoRA, with its scores, answerability and evidence."""

import argparse

from rag_filters.console import flags
from rag_filters_training.commands import options, step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_list_options(parser, recipe="encoder")
    options.add_dtype_option(parser)
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.filter.finetuning import finetune

    step.run_pipeline(arguments, finetune)
