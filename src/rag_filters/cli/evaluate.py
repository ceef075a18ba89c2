"""Measure the filter on labelled examples."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_count
from rag_filters.console import flags
from rag_filters.console.printing import check_output, print_figures, print_json, progress_bar
from rag_filters.data.examples import read_examples
from rag_filters.evaluation.baselines import baselines_for, load_embedder, load_minilm
from rag_filters.evaluation.report import (
    Figures,
    figures,
    intervals,
    mean_figures,
    mean_resampled,
    plot_tradeoffs,
    resampled,
    score_set,
)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `evaluate`."""
    flags.add_example_files(parser)
    parser.add_argument(
        "--baseline", action="store_true", help="add the MiniLM cross-encoder, embeddings, BM25, length"
    )
    parser.add_argument("--intervals", action="store_true", help="add 95%% bootstrap intervals over the queries")
    parser.add_argument("--limit", type=int, metavar="N", help="use the first N queries of each file")
    parser.add_argument("--json", action="store_true", help="print JSON, with figures as shares of 1")
    parser.add_argument(
        "--plot", metavar="FILE", type=Path, help="draw recall against what is dropped: PNG, SVG or PDF"
    )
    flags.add_selection_options(parser)
    flags.add_model_options(parser)


def run_evaluate(arguments: argparse.Namespace) -> None:
    """Measure the filter on labelled examples."""
    selection = flags.selection_options(arguments)
    if arguments.limit is not None:
        check_count("--limit", arguments.limit, 1)
    if arguments.plot:
        _check_plot(arguments.plot, arguments.files)
    sets = {name: read_examples(path)[: arguments.limit] for name, path in _name_sets(arguments.files).items()}
    document_filter = flags.load_filter(arguments)
    loaders = (load_minilm, load_embedder) if arguments.baseline else ()
    models: list[Any] = [load(flags.hub(arguments), arguments.device) for load in loaders]

    report: dict[str, Any] = {}
    curves = {}
    resamples: dict[str, list[list[Figures]]] = {}
    with progress_bar() as progress:
        tasks = {name: progress.add_task(name, total=len(examples)) for name, examples in sets.items()}
        for name, examples in sets.items():
            baselines = baselines_for(examples, *models) if models else {}
            scored = score_set(examples, document_filter, baselines, selection, partial(progress.advance, tasks[name]))
            curves[name] = (examples, scored)
            report[name] = {"queries": len(examples), "scorers": {n: figures(examples, s) for n, s in scored.items()}}
            for scorer, scored_set in scored.items() if arguments.intervals else ():
                resamples.setdefault(scorer, []).append(resampled(examples, scored_set))
                report[name].setdefault("intervals", {})[scorer] = intervals(resamples[scorer][-1])
    if arguments.plot:
        plot_tradeoffs(curves, arguments.plot)
    mean = _mean_report(list(report.values()))
    if resamples:
        mean["intervals"] = {scorer: intervals(mean_resampled(samples)) for scorer, samples in resamples.items()}
    if arguments.json:
        print_json(
            {"model": arguments.model, "relative": selection.get("relative", True), "sets": report, "mean": mean}
        )
    else:
        shown = [*report.items(), *([("mean", mean)] if len(report) > 1 else [])]
        rows = [((name, str(entry["queries"]), k), row) for name, entry in shown for k, row in entry["scorers"].items()]
        print_figures(
            ("set", "queries", "scorer"), rows, [ci for _, entry in shown for ci in entry.get("intervals", {}).values()]
        )


def _check_plot(path: Path, inputs: Sequence[Path]) -> None:
    check_output(path, inputs)
    check_choice("The ending of --plot", path.suffix.lower(), ".png", ".svg", ".pdf")
    if not find_spec("matplotlib"):
        raise OSError("--plot needs its extra: pip install 'rag-filters[plot]'")


def _name_sets(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each set after its file, or by its whole path if two would share a name."""
    short = {path.name.removesuffix(".gz").removesuffix(".jsonl").removesuffix(".csv"): path for path in paths}
    return short if len(short) == len(paths) else {str(path): path for path in paths}


def _mean_report(sets: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    scorers = {name: mean_figures([entry["scorers"][name] for entry in sets]) for name in sets[0]["scorers"]}
    return {"queries": sum(entry["queries"] for entry in sets), "scorers": scorers}
