"""Run the CODE paper's analyses: bigram concentration, attention by rarity, and the baseline MLP's width."""

import argparse

from rag_filters.console import flags
from rag_filters.filtering.stored import StoredFilter
from rag_filters.text.cleaning import clean
from rag_filters_training.code.corpora import read_records
from rag_filters_training.code.sets import detection_sets, tuning_set
from rag_filters_training.commands import options
from rag_filters_training.common.reports import print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=True, others="another domain, for the concentration of bigrams")
    parser.add_argument("--widths", action="store_true", help="train the Frozen baseline at the paper's three widths")
    parser.add_argument("--json", action="store_true", help="print JSON, with each figure as [value, low, high]")
    options.add_cache_option(parser, "--attentions", "summaries and attentions")
    options.add_device_option(parser)
    flags.add_source_options(parser, default=None, required=True)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe, split = options.noise_inputs(arguments)
    samples = detection_sets(read_records(arguments.test), {}, arguments.corpus, recipe)["in-domain"]
    corpora = [split.train, *options.other_corpora(arguments).values()]
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))

    from rag_filters.models.devices import choose_device
    from rag_filters_training.code.analyses import attention_by_rarity, by_width, concentration, count_bigrams
    from rag_filters_training.code.readings import Reader

    with options.workplace(arguments.attentions) as (cache, track):
        reader = Reader(stored, choose_device(arguments.device), cache)
        encode, readings = reader.encode.vocabulary.encode, reader.read(samples, track, "Test set")
        domains = [count_bigrams(encode(clean(text)) for one in own for text in one.documents) for own in corpora]
        report = {
            "Concentration, by a bigram's count": concentration(domains) if len(domains) > 1 else {},
            "Attention, by a bigram's count": attention_by_rarity(readings, domains[0], stored.query_free),
        }
        if arguments.widths:
            tuning = reader.read(tuning_set(split, arguments.corpus, recipe), track, "Tuning set")
            report["Frozen, by width"] = by_width(reader.summarizer, tuning, readings, recipe, track)
    print_report(report, arguments.json)
