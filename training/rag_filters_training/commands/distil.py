"""Teach a filter's encoder, through LoRA, to score as a larger filter does."""

import argparse

from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_list_options(parser)
    parser.add_argument("--teacher", default="base", help="the filter to learn from (default: base)")
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters.models.devices import choose_device
    from rag_filters_training.relevance.distilling import distil

    hub = flags.hub(arguments)
    student, teacher = (StoredFilter.open(name, hub) for name in (arguments.model, arguments.teacher))
    student.check_target(arguments.out)
    with options.workplace(arguments.states) as (cache, track):
        recipe, lists = options.list_inputs(arguments, track)
        taught = distil(student, teacher, lists, recipe.distilling, cache, choose_device(arguments.device), track)
    taught.save(arguments.out)
    print_line(f"Saved the filter to {arguments.out}.")
