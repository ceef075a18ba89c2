"""Measure a tuned summarizer on detection sets, beside the paper's baselines."""

import argparse

from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_json, print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.code.corpora import read_records
from rag_filters_training.code.sets import detection_sets, tuning_set
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=True)
    parser.add_argument("--frozen", action="store_true", help="add the Frozen baseline, trained on the tuning samples")
    parser.add_argument("--ft-all", action="store_true", help="add the FT-ALL baseline, which trains the whole model")
    parser.add_argument("--json", action="store_true", help="print JSON, with figures as shares of 1")
    options.add_cache_option(parser, "--attentions", "summaries and attentions")
    options.add_device_option(parser)
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe, split = options.noise_inputs(arguments)
    tests = detection_sets(read_records(arguments.test), options.other_corpora(arguments), arguments.corpus, recipe)
    hub = flags.hub(arguments)
    stored = StoredFilter.open(arguments.model, hub)
    if not stored.query_free.tuned:
        raise ValueError(f"{arguments.model} has not been tuned. Run `rag-filters-train tune` on it first.")

    from rag_filters.evaluation.baselines import Embedder
    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.classifiers import frozen, ft_all
    from rag_filters_training.code.detection import measure
    from rag_filters_training.code.readings import Reader

    embed = Embedder(hub, arguments.device)
    wanted = {
        name: train
        for name, train, on in (("Frozen", frozen, arguments.frozen), ("FT-ALL", ft_all, arguments.ft_all))
        if on
    }
    with options.workplace(arguments.attentions) as (cache, track):
        reader = Reader(stored, choose_device(arguments.device), cache)
        readings = reader.read(tuning_set(split, arguments.corpus, recipe), track, "Tuning set") if wanted else []
        trained = {name: train(reader.summarizer, readings, recipe, track) for name, train in wanted.items()}
        report = {
            name: measure(one, name, reader, stored.query_free, trained, embed, track) for name, one in tests.items()
        }
    if arguments.json:
        print_json({"model": arguments.model, "sets": report})
        return
    rows = [((name, kind), found) for name, one in report.items() for kind, found in one["scorers"].items()]
    print_figures(("distractors", "scorer"), rows)
    for name, one in report.items():
        rouge = " / ".join(f"{100 * one[key]:.1f}" for key in ("rouge1", "rouge2", "rougeL"))
        print_line(f"{name}: {one['samples']} samples, ROUGE-1/2/L {rouge}, sim(C) {one['similarity']:.3f}")
        for kind, lead in one["auroc_leads"].items():
            ahead, low, high = (100 * share for share in lead)
            print_line(f"  CODE's AUROC less {kind}'s: {ahead:+.1f} ({low:+.1f} to {high:+.1f})")
