"""Go on training a filter's step on further lists, and teach it to say that a list has no answer."""

import argparse

from rag_filters.console import flags
from rag_filters_training.commands import options, step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_list_options(parser, recipe="real-work")
    options.add_dtype_option(parser)
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.filter.pipeline import refit_filter

    step.run_pipeline(arguments, refit_filter)
