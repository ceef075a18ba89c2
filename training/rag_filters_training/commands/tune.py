"""Choose alpha, beta and delta for a summarizer, and save it as a filter."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line
from rag_filters.filtering.stored import Method, StoredFilter
from rag_filters_training.code.sets import tuning_set
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the filter's folder, with the report")
    parser.add_argument("--ngram", type=int, choices=(1, 2), help="unigram or bigram p(y) (default: the model's)")
    parser.add_argument("--layer", type=int, help="the decoder layer to read (default: the model's, usually the last)")
    parser.add_argument("--summary-tokens", type=int, metavar="N", help="the longest summary (default: the model's)")
    parser.add_argument("--keep-method", action="store_true", help="if the model has a step, queries still go to it")
    options.add_cache_option(parser, "--attentions", "summaries and attentions")
    options.add_device_option(parser)
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe, split = options.noise_inputs(arguments)
    samples = tuning_set(split, arguments.corpus, recipe)
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)
    given = {name: getattr(arguments, name) for name in ("ngram", "layer", "summary_tokens")}
    settings = replace(stored.query_free, **{name: value for name, value in given.items() if value is not None})

    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.curves import plot_tuning
    from rag_filters_training.code.readings import Reader
    from rag_filters_training.code.tuning import tune

    with options.workplace(arguments.attentions) as (cache, track):
        reader = Reader(replace(stored, query_free=settings), choose_device(arguments.device), cache)
        reader.summarizer.check_layer(settings.layer)
        tuning = tune(reader.read(samples, track, "Summarizing"), settings, recipe)
    chosen = tuning.settings
    calibrations = {**stored.calibrations, "summary": tuning.calibration}
    method: Method = "query" if arguments.keep_method and stored.query else "summary"
    replace(stored, method=method, query_free=chosen, calibrations=calibrations).save(arguments.out)

    grid = [{"alpha": alpha, "beta": beta, **found} for (alpha, beta), found in tuning.grid.items()]
    report = {"samples": len(samples), "layers": tuning.layers, "grid": grid}
    (arguments.out / "tuning.json").write_text(json.dumps(report), encoding="utf-8")
    plot_tuning(tuning, arguments.out / "tuning.png")
    print_figures(["layer"], [([str(number)], found) for number, found in enumerate(tuning.layers)])
    delta = f"{chosen.delta:.4g}" if chosen.delta is not None else f"{chosen.delta_share:.3f} of the highest r"
    print_line(f"Chose alpha {chosen.alpha}, beta {chosen.beta} and delta {delta} on {len(samples)} samples.")
    print_line(f"Saved the filter to {arguments.out}, with tuning.png and tuning.json.")
