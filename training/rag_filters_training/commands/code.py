"""The commands that train and measure query-free CODE as its paper does."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_json, print_line
from rag_filters.data.examples import read_examples
from rag_filters.filtering.stored import Method, StoredFilter
from rag_filters.text.cleaning import clean
from rag_filters_training.code.data import detection_sets, passage_records, read_records, training_sets, tuning_set
from rag_filters_training.commands import options
from rag_filters_training.common.reports import print_report


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `corpus`."""
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="examples, of which the documents are used")
    parser.add_argument("--rows", type=int, default=1000, metavar="N", help="the most rows from each file (1000)")
    documents_help = "the most documents in a row (2). More suit only a recipe with most_documents"
    parser.add_argument("--documents", type=int, default=2, metavar="N", help=documents_help)
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")


def run_corpus(arguments: argparse.Namespace) -> None:
    """Make a corpus for noise training from passages that have no summaries."""
    check_count("--rows", arguments.rows, 1)
    check_count("--documents", arguments.documents, 1)
    options.prepare_output(arguments.out, arguments.files)
    records = (
        record
        for path in arguments.files
        for record in passage_records(read_examples(path), path.name, arguments.rows, arguments.documents)
    )
    rows = [asdict(record) | {"fields": sorted(record.fields)} for record in records]
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print_line(f"Wrote {len(rows):,} rows to {arguments.out}.")


def add_noise_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `noise`."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=False)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write")


def run_noise(arguments: argparse.Namespace) -> None:
    """Write the paper's noise data as JSONL: training, validation and detection sets."""
    recipe, split = options.noise_inputs(arguments)
    if arguments.other and not arguments.test:
        raise ValueError("--other gives distractors to the test sets, so it needs --test.")
    train, validation = training_sets(split, arguments.corpus, recipe)
    sets = {"train": train, "validation": validation, "tuning": tuning_set(split, arguments.corpus, recipe)}
    if arguments.test:
        tests = detection_sets(read_records(arguments.test), options.other_corpora(arguments), arguments.corpus, recipe)
        sets |= {f"test.{name}": samples for name, samples in tests.items()}
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, samples in sets.items():
        path = arguments.out / f"{name}.jsonl"
        path.write_text("".join(json.dumps(asdict(sample)) + "\n" for sample in samples), encoding="utf-8")
        print_line(f"Wrote {len(samples):,} samples to {path}.")


def add_summarizer_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `summarizer`."""
    options.add_noise_options(parser)
    options.add_run_options(parser)
    parser.add_argument("--curve", type=int, metavar="N", help="validate and tune every N steps, and plot the figures")
    flags.add_source_options(parser, default=None)


def run_summarizer(arguments: argparse.Namespace) -> None:
    """Train a BART or T5 to summarize among distractors, in full or with LoRA."""
    if arguments.curve is not None:
        check_count("--curve", arguments.curve, 1)
    recipe, split = options.noise_inputs(arguments)
    recipe = options.overridden(recipe, arguments)
    train, validation = training_sets(split, arguments.corpus, recipe)
    base = StoredFilter.open(recipe.model, flags.hub(arguments))

    from rag_filters_training.code.train import train_summarizer
    from rag_filters_training.common.runs import Run

    run = Run(arguments.out, arguments.max_steps, arguments.cpu, arguments.curve)
    tuning = tuning_set(split, arguments.corpus, recipe) if arguments.curve else []
    loss = train_summarizer(base, train, validation, recipe, run, tuning)
    if loss is not None:
        print_line(f"Saved the summarizer to {arguments.out}, at a validation loss of {loss:.3f}. Next, run `tune`.")


def add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `tune`."""
    options.add_noise_options(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the filter's folder, with the report")
    parser.add_argument("--ngram", type=int, choices=(1, 2), help="unigram or bigram p(y) (default: the model's)")
    parser.add_argument("--layer", type=int, help="the decoder layer to read (default: the model's, usually the last)")
    parser.add_argument("--summary-tokens", type=int, metavar="N", help="the longest summary (default: the model's)")
    parser.add_argument("--keep-method", action="store_true", help="if the model has a head, queries still go to it")
    _add_reader_options(parser)


def run_tune(arguments: argparse.Namespace) -> None:
    """Choose alpha, beta and delta for a summarizer, and save it as a filter."""
    recipe, split = options.noise_inputs(arguments)
    samples = tuning_set(split, arguments.corpus, recipe)
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)
    overrides = {name: getattr(arguments, name) for name in ("ngram", "layer", "summary_tokens")}
    settings = replace(stored.query_free, **{name: value for name, value in overrides.items() if value is not None})

    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.curves import plot_tuning
    from rag_filters_training.code.readings import AttentionReader
    from rag_filters_training.code.tuning import tune

    with options.workplace(arguments.attentions) as (cache, track):
        reader = AttentionReader(replace(stored, query_free=settings), choose_device(arguments.device), cache)
        reader.summarizer.check_layer(settings.layer)
        tuning = tune(reader.read(samples, track, "Summarizing"), settings, recipe)
    tuned = tuning.settings
    calibrations = {**stored.calibrations, "summary": tuning.calibration}
    method: Method = "query" if arguments.keep_method and stored.query else "summary"
    replace(stored, method=method, query_free=tuned, calibrations=calibrations).save(arguments.out)

    grid = [{"alpha": alpha, "beta": beta, **figures} for (alpha, beta), figures in tuning.grid.items()]
    report = {"samples": len(samples), "layers": tuning.layers, "grid": grid}
    (arguments.out / "tuning.json").write_text(json.dumps(report), encoding="utf-8")
    plot_tuning(tuning, arguments.out / "tuning.png")
    print_figures(["layer"], [([str(number)], figures) for number, figures in enumerate(tuning.layers)])
    delta = f"{tuned.delta:.4g}" if tuned.delta is not None else f"{tuned.delta_share:.3f} of the highest r"
    print_line(f"Chose alpha {tuned.alpha}, beta {tuned.beta} and delta {delta} on {len(samples)} samples.")
    print_line(f"Saved the filter to {arguments.out}, with tuning.png and tuning.json.")


def add_detect_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `detect`."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=True)
    parser.add_argument("--frozen", action="store_true", help="add the Frozen baseline, trained on the tuning samples")
    parser.add_argument("--ft-all", action="store_true", help="add the FT-ALL baseline, which trains the whole model")
    parser.add_argument("--json", action="store_true", help="print JSON, with figures as shares of 1")
    _add_reader_options(parser)


def run_detect(arguments: argparse.Namespace) -> None:
    """Measure a tuned summarizer on detection sets, beside the paper's baselines."""
    recipe, split = options.noise_inputs(arguments)
    tests = detection_sets(read_records(arguments.test), options.other_corpora(arguments), arguments.corpus, recipe)
    hub = flags.hub(arguments)
    stored = StoredFilter.open(arguments.model, hub)
    if not stored.query_free.tuned:
        raise ValueError(f"{arguments.model} has not been tuned. Run `rag-filters-train tune` on it first.")

    from rag_filters.evaluation.baselines import load_embedder
    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.classifiers import frozen, ft_all
    from rag_filters_training.code.evaluate import measure
    from rag_filters_training.code.readings import AttentionReader

    embed = load_embedder(hub, arguments.device)
    trainers = {
        name: train
        for name, train, enabled in (("Frozen", frozen, arguments.frozen), ("FT-ALL", ft_all, arguments.ft_all))
        if enabled
    }
    with options.workplace(arguments.attentions) as (cache, track):
        reader = AttentionReader(stored, choose_device(arguments.device), cache)
        readings = reader.read(tuning_set(split, arguments.corpus, recipe), track, "Tuning set") if trainers else []
        trained = {name: train(reader.summarizer, readings, recipe, track) for name, train in trainers.items()}
        report = {
            name: measure(test, name, reader, stored.query_free, trained, embed, track) for name, test in tests.items()
        }
    if arguments.json:
        print_json({"model": arguments.model, "sets": report})
        return
    rows = [((name, kind), figures) for name, entry in report.items() for kind, figures in entry["scorers"].items()]
    print_figures(("distractors", "scorer"), rows)
    for name, entry in report.items():
        rouge = " / ".join(f"{100 * entry[key]:.1f}" for key in ("rouge1", "rouge2", "rougeL"))
        print_line(f"{name}: {entry['samples']} samples, ROUGE-1/2/L {rouge}, sim(C) {entry['similarity']:.3f}")
        for kind, lead in entry["auroc_leads"].items():
            ahead, low, high = (100 * share for share in lead)
            print_line(f"  CODE's AUROC less {kind}'s: {ahead:+.1f} ({low:+.1f} to {high:+.1f})")


def add_analyse_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `analyse`."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=True, others="another domain, for the concentration of bigrams")
    parser.add_argument("--widths", action="store_true", help="train the Frozen baseline at the paper's three widths")
    parser.add_argument("--json", action="store_true", help="print JSON, with each figure as [value, low, high]")
    _add_reader_options(parser)


def run_analyse(arguments: argparse.Namespace) -> None:
    """Run the CODE paper's analyses: bigram concentration, attention by rarity, and the baseline MLP's width."""
    recipe, split = options.noise_inputs(arguments)
    samples = detection_sets(read_records(arguments.test), {}, arguments.corpus, recipe)["in-domain"]
    corpora = [split.train, *options.other_corpora(arguments).values()]
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))

    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.evaluate import attention_by_rarity, by_width, concentration, count_bigrams
    from rag_filters_training.code.readings import AttentionReader

    with options.workplace(arguments.attentions) as (cache, track):
        reader = AttentionReader(stored, choose_device(arguments.device), cache)
        encode, readings = reader.encode.tokenizer.encode, reader.read(samples, track, "Test set")
        domains = [count_bigrams(encode(clean(text)) for row in rows for text in row.documents) for rows in corpora]
        report = {
            "Concentration, by a bigram's count": concentration(domains) if len(domains) > 1 else {},
            "Attention, by a bigram's count": attention_by_rarity(readings, domains[0], stored.query_free),
        }
        if arguments.widths:
            tuning = reader.read(tuning_set(split, arguments.corpus, recipe), track, "Tuning set")
            report["Frozen, by width"] = by_width(reader.summarizer, tuning, readings, recipe, track)
    print_report(report, arguments.json)


def _add_reader_options(parser: argparse.ArgumentParser) -> None:
    """Declare the summarizer whose attention is read, its device and its cache."""
    options.add_cache_option(parser, "--attentions", "summaries and attentions")
    options.add_device_option(parser)
    flags.add_source_options(parser, default=None, required=True)
