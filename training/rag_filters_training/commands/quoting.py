"""Fit a summarizer's quoting cut-offs and its floor on answerability, and store them in its folder."""

import argparse
from dataclasses import asdict
from pathlib import Path

from rag_filters.checks import check_number
from rag_filters.console.printing import print_line
from rag_filters.models.folders import settings_json, write_folder
from rag_filters.models.hub import SUMMARIZER_FILE, Hub, read_json
from rag_filters.summarizing.stored import FORMAT_VERSION, StoredSummarizer
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("folder", metavar="DIR", type=Path, help="a saved summarizer, which is changed in place")
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help="validation lists, as `lists` writes them")
    price = "what a word costs an answer whose needed strings are worth 1 (default: %(default)s)"
    parser.add_argument("--word-price", type=float, default=0.0012, help=price)
    declined = "the share of answerable lists that may be declined (default: %(default)s)"
    parser.add_argument("--declined", type=float, default=0.07, help=declined)
    parser.add_argument("--cache", metavar="DIR", type=Path, help="keeps the filter's readings for the next run")
    options.add_device_option(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    check_number("--word-price", arguments.word_price, 0)
    check_number("--declined", arguments.declined, 0, 1, ends=False)
    stored, path = StoredSummarizer.open(arguments.folder, Hub()), arguments.folder / SUMMARIZER_FILE

    from rag_filters.summarizing.runtime import Runtime
    from rag_filters_training.hqfs.quoting import fit_quoting, read_questions

    runtime = Runtime(stored, Hub(progress=True), arguments.device, None)
    with options.workplace(arguments.cache) as (cache, track):
        questions = [one for file in arguments.files for one in read_questions(file, runtime, cache, track)]
        fitted = fit_quoting(questions, arguments.word_price, arguments.declined, track)
    if read_json(path)["format_version"] < FORMAT_VERSION:
        stored.save(arguments.folder)
    write_folder(arguments.folder, {SUMMARIZER_FILE: settings_json(read_json(path) | {"quoting": asdict(fitted)})}, ())
    print_line(f"Saved {fitted} to {path}.")
