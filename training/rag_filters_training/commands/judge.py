"""Measure a summarizer as the H-QFS paper does: its ranker, the effect of k, the length token and the query's echo."""

import argparse
from pathlib import Path
from random import Random

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters_training.commands import options
from rag_filters_training.common.reports import print_report
from rag_filters_training.hqfs.splits import read_with_intents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("test", metavar="FILE", type=Path, help="documents with summaries, as for `ranker`")
    parser.add_argument("--rows", type=int, metavar="N", default=50, help="judge N of its tasks (default: 50)")
    parser.add_argument("--k", type=int, nargs="*", default=[4, 10, 20, 30], help="default: 4 10 20 30")
    lengths = "numbers of tokens to ask for (default: 30 120 240)"
    parser.add_argument("--lengths", type=int, metavar="N", nargs="*", default=[30, 120, 240], help=lengths)
    parser.add_argument("--json", action="store_true", help="print JSON, with each figure as [value, low, high]")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    for count in (arguments.rows, *arguments.k, *arguments.lengths):
        check_count("Each of --rows, --k and --lengths", count, 1)
    if not (tasks := [task for task in read_with_intents(arguments.test) if task.summaries and task.sentences]):
        raise ValueError(f"{arguments.test} holds no documents with a summary.")
    tasks, hub = Random(0).sample(tasks, len(tasks))[: arguments.rows], flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.model, hub)

    from rag_filters.summarizing.runtime import Runtime
    from rag_filters_training.hqfs.judging import Ranked, by_k, by_length, correlations

    runtime = Runtime(stored, hub, arguments.device, None)
    generator = runtime.generator() if stored.generator else None
    with options.workplace(None) as (_, track):
        ranked = [Ranked(task, runtime.ranker().rank(task.query, task.sentences)) for task in track(tasks, "Ranking")]
        report = {
            "Ranker": correlations(ranked),
            "k": by_k(ranked, generator, arguments.k, track),
            "Tokens asked for": by_length(ranked, generator, arguments.lengths, track) if generator else {},
        }
    print_report(report, arguments.json)
