"""Fit a filter's decision rule, its floor and its threshold on validation sets. No weight or score changes."""

import argparse
from dataclasses import replace
from pathlib import Path
from random import Random

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line
from rag_filters.data.examples import read_examples
from rag_filters.filtering.selection import Selection
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help="examples, a file for each domain")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--recall", type=float, default=0.95, help="the default target (default: %(default)s)")
    parser.add_argument("--lists", type=int, metavar="N", default=120, help="of each file (default: %(default)s)")
    options.add_cache_option(parser, "--cache", "the filter's scores")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    Selection(recall=arguments.recall)
    check_count("--lists", arguments.lists, 1)
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)
    if (settings := stored.query) is None:
        raise ValueError("This model has no trained step. For a reranker, use `rag-filters calibrate`.")
    examples = {str(path): read_examples(path) for path in arguments.files}

    from rag_filters.filtering.runtime import Runtime
    from rag_filters_training.filter.held_out import calibrations
    from rag_filters_training.filter.readings import read_lists
    from rag_filters_training.filter.rule import cross_validated, fit_rule

    runtime = Runtime(stored, arguments.device, None)
    with options.workplace(arguments.cache) as (cache, track):
        sets = {
            name: read_lists(stored, runtime, Random(0).sample(own, len(own))[: arguments.lists], cache, track)
            for name, own in examples.items()
        }
    rule = fit_rule(sets, settings, arguments.recall)
    found = calibrations([row for own in sets.values() for row in own], settings, arguments.recall, rule)
    replace(stored, calibrations={**stored.calibrations, **found}).save(arguments.out)
    figures = cross_validated(sets, settings, arguments.recall, rule)
    print_figures(["calibrated on the others"], [([name], own) for name, own in figures.items()])
    bar = found["relative"].bar()
    print_line(
        f"Saved {arguments.out}, with {rule}, a floor of {bar.floor:.3f} and a threshold of {bar.threshold:.3f}."
    )
