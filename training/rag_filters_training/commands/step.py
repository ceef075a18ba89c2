"""Fit the query-focused cross-attention step on a frozen T5 or BART encoder, or on any cross-encoder."""

import argparse
from collections.abc import Callable
from dataclasses import replace

from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line
from rag_filters.evaluation.report import Figures
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_list_options(parser)
    options.add_dtype_option(parser)
    flags.add_source_options(parser, default="google/flan-t5-base")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.filter.pipeline import train_filter

    run_pipeline(arguments, train_filter)


def run_pipeline(arguments: argparse.Namespace, train: Callable[..., tuple[StoredFilter, dict[str, Figures]]]) -> None:
    """Draw the lists, train, save, and print the held-out figures."""
    from rag_filters.models.devices import choose_device

    with options.workplace(arguments.states) as (cache, track):
        recipe, lists = options.list_inputs(arguments, track)
        base = StoredFilter.open(arguments.model, flags.hub(arguments))
        base.check_target(arguments.out)
        device = choose_device(arguments.device)
        trained, held_out = train(base, lists, recipe, cache, device, track, arguments.dtype)
    replace(trained, card=b"").save(arguments.out)
    if held_out:
        print_figures(["held-out domain"], [([domain], found) for domain, found in held_out.items()])
    print_line(f"Saved the filter to {arguments.out}.")
