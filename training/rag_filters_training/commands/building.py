"""The commands that make the shipped models, or refit a part of one."""

import argparse
import json
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_number
from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line, progress_bar
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.folders import settings_json, write_folder
from rag_filters.models.hub import SUMMARIZER_FILE, Hub, read_json
from rag_filters.summarizing.stored import FORMAT_VERSION, StoredSummarizer, check_target
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.commands import options
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.recipe import FilterRecipe
from rag_filters_training.filter.sources import Data
from rag_filters_training.hqfs.recipe import BuildRecipe

_RECIPE_TYPES: dict[str, type[FilterRecipe | CheckRecipe | BuildRecipe]] = {
    "filter": FilterRecipe,
    "check": CheckRecipe,
    "hqfs": BuildRecipe,
}


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `build`."""
    parser.add_argument("recipe", help="base, small, large, multilingual, check, hqfs, or a TOML file like theirs")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="for manuals and checkpoints")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--device", help="by default CUDA, then MPS, then the CPU")
    reuse = "for a filter, take the query-free scorer of this one, which is on the same model, and train none"
    parser.add_argument("--query-free-from", metavar="MODEL", help=reuse)


def run_build(arguments: argparse.Namespace) -> None:
    """Make a model from a stock one and a recipe: draw the data, train, fit the cut-offs, and write the folder."""
    recipe = read_recipe(arguments.recipe, "build", _parse_recipe)
    if isinstance(recipe, BuildRecipe):
        check_target(arguments.out)
    if isinstance(recipe, FilterRecipe):
        StoredFilter.open(recipe.model, Hub(progress=True), recipe.revision).check_target(arguments.out)
    elif arguments.query_free_from:
        raise ValueError("--query-free-from is for a filter's recipe.")
    arguments.out.mkdir(parents=True, exist_ok=True)

    from rag_filters_training.check.build import build_checker
    from rag_filters_training.filter.build import build_filter
    from rag_filters_training.hqfs.build import build_summarizer

    common_args = arguments.data, arguments.cache, arguments.device
    with progress_bar() as progress:
        if isinstance(recipe, CheckRecipe):
            build_checker(recipe, *common_args, progress).save(arguments.out)
        elif isinstance(recipe, FilterRecipe):
            build_filter(recipe, *common_args, progress, arguments.query_free_from).save(arguments.out)
        else:
            build_summarizer(recipe, *common_args, progress).save(arguments.out)
    print_line(f"Saved the model to {arguments.out}.")


def _parse_recipe(table: dict[str, Any]) -> FilterRecipe | CheckRecipe | BuildRecipe:
    check_choice("kind", kind := table.pop("kind", None), *_RECIPE_TYPES)
    return _RECIPE_TYPES[kind].parse(table)


def add_rule_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `rule`."""
    parser.add_argument("recipe", help="a filter's recipe for `build`, whose validation domains are used")
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    options.add_cache_option(parser, "--cache", "manuals and the filter's scores")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run_rule(arguments: argparse.Namespace) -> None:
    """Fit a trained filter's decision rule, calibrations and pruning bar afresh, as `build` does. No score changes."""
    recipe = read_recipe(arguments.recipe, "build", FilterRecipe.parse)
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)

    from rag_filters.models.devices import choose_device
    from rag_filters_training.filter.build import validation_lists, with_cut_offs

    with options.workplace(arguments.cache) as (cache, track):
        validation = validation_lists(recipe, Data(arguments.data, cache))
        stored, figures = with_cut_offs(stored, validation, recipe, cache, choose_device(arguments.device), track)
    stored.save(arguments.out)
    print_figures(["validation domain"], [([name], row) for name, row in figures.items()])
    print_line(f"Saved the filter to {arguments.out}.")


def add_lists_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `lists`."""
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder that holds documents/")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="where the manuals are fetched to")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="gets manuals/ and office/")


def run_lists(arguments: argparse.Namespace) -> None:
    """Write the model-labelled lists on manuals and office documents as example files."""
    from rag_filters_training.labelled.lists import Library

    library = Library(arguments.data, arguments.cache)
    for kind, split in product(("manuals", "office"), ("train", "validation", "test")):
        lines = [json.dumps(row) + "\n" for row in library.lists(kind, split)]
        (path := arguments.out / kind / f"{split}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines), encoding="utf-8")
        print_line(f"Wrote {len(lines)} lists to {path}.")


def add_intent_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `intent`."""
    parser.add_argument("--data", metavar="FILE", type=Path, help="TOML with queries of each kind (default: ours)")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSON file to write")


def run_intent(arguments: argparse.Namespace) -> None:
    """Fit the model that tells a question from a request for a summary, and chooses an answer's length."""
    from rag_filters_training.hqfs.intents import EXAMPLES, fit_intents, read_examples

    options.prepare_output(arguments.out, [examples := arguments.data or EXAMPLES])
    fitted = fit_intents(read_examples(examples))
    arguments.out.write_bytes(fitted.to_bytes())
    print_line(f"Saved the weights of {len(fitted.weights):,} features to {arguments.out}.")


def add_quoting_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `quoting`."""
    parser.add_argument("folder", metavar="DIR", type=Path, help="a saved summarizer, which is changed in place")
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help="validation lists, as `lists` writes them")
    price = "what a word costs an answer whose needed strings are worth 1 (default: %(default)s)"
    parser.add_argument("--word-price", type=float, default=0.0012, help=price)
    declined = "the share of answerable lists that may be declined (default: %(default)s)"
    parser.add_argument("--declined", type=float, default=0.07, help=declined)
    parser.add_argument("--cache", metavar="DIR", type=Path, help="keeps the filter's readings for the next run")
    options.add_device_option(parser)


def run_quoting(arguments: argparse.Namespace) -> None:
    """Fit a summarizer's quoting cut-offs and its floor on answerability, and store them in its folder."""
    check_number("--word-price", arguments.word_price, 0)
    check_number("--declined", arguments.declined, 0, 1, ends=False)
    stored, path = StoredSummarizer.open(arguments.folder, Hub()), arguments.folder / SUMMARIZER_FILE

    from rag_filters.summarizing.runtime import SummarizerRuntime
    from rag_filters_training.hqfs.quoting import fit_quoting, read_questions

    runtime = SummarizerRuntime(stored, Hub(progress=True), arguments.device, None)
    with options.workplace(arguments.cache) as (cache, track):
        questions = [question for file in arguments.files for question in read_questions(file, runtime, cache, track)]
        fitted = fit_quoting(questions, arguments.word_price, arguments.declined, track)
    if read_json(path)["format_version"] < FORMAT_VERSION:
        stored.save(arguments.folder)
    write_folder(arguments.folder, {SUMMARIZER_FILE: settings_json(read_json(path) | {"quoting": asdict(fitted)})}, ())
    print_line(f"Saved {fitted} to {path}.")
