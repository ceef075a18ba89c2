"""Fit a summarizer's quoting cut-offs and its floor on answerability, and store them in its folder."""

import argparse
from dataclasses import asdict
from pathlib import Path

from rag_filters.checks import check_count, check_number
from rag_filters.console.printing import print_line
from rag_filters.models.folders import settings_json, write_folder
from rag_filters.models.hub import SUMMARIZER_FILE, Hub, read_json
from rag_filters.summarizing.stored import FORMAT_VERSION, StoredSummarizer
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("folder", metavar="DIR", type=Path, help="a saved summarizer, which is changed in place")
    parser.add_argument(
        "--train", metavar="FILE", type=Path, nargs="+", required=True, help="lists as `lists` writes them"
    )
    parser.add_argument("--validation", metavar="FILE", type=Path, nargs="+", required=True, help="from other domains")
    parser.add_argument("--words", type=int, default=105, help="an answer's mean length (default: %(default)s)")
    declined = "the share of answerable lists that may be declined (default: %(default)s)"
    parser.add_argument("--declined", type=float, default=0.07, help=declined)
    parser.add_argument("--cache", metavar="DIR", type=Path, help="keeps the filter's readings for the next run")
    options.add_device_option(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    check_count("--words", arguments.words, 1)
    check_number("--declined", arguments.declined, 0, 1, ends=False)
    stored, path = StoredSummarizer.open(arguments.folder, Hub()), arguments.folder / SUMMARIZER_FILE

    from rag_filters.summarizing.runtime import Runtime
    from rag_filters_training.qfs.quoting import fit_quoting, read_questions

    runtime = Runtime(stored, Hub(progress=True), arguments.device, None)
    with options.workplace(arguments.cache) as (cache, track):
        train, validation = (
            [one for file in files for one in read_questions(file, runtime, cache, track)]
            for files in (arguments.train, arguments.validation)
        )
        fitted = fit_quoting(train, validation, arguments.words, arguments.declined, track)
    if read_json(path)["format_version"] < FORMAT_VERSION:
        stored.save(arguments.folder)
    write_folder(arguments.folder, {SUMMARIZER_FILE: settings_json(read_json(path) | {"quoting": asdict(fitted)})}, ())
    print_line(f"Saved a floor of {fitted.floor} and a word cost of {fitted.word_cost} to {path}.")
