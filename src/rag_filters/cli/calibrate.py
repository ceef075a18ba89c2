"""Set the threshold from labelled examples, and save the filter."""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.printing import print_json, print_line, progress_bar
from rag_filters.data.examples import read_examples
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.selection import Selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    flags.add_example_files(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--recall", type=float, default=0.95, help="the share of relevant documents to keep (0.95)")
    parser.add_argument("--json", action="store_true", help="print JSON, with figures as shares of 1")
    flags.add_model_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    Selection(recall=arguments.recall)
    examples = [example for path in arguments.files for example in read_examples(path)]
    check_enough(sum(any(example.relevant) for example in examples), arguments.recall)
    document_filter = flags.load_filter(arguments)
    with _naming_what_was_left_out(), progress_bar() as progress:
        advance = partial(progress.advance, progress.add_task("Scoring", total=len(examples)))
        calibrated = document_filter.calibrate(examples, arguments.recall, on_progress=advance)
    calibrated.save_pretrained(arguments.out)
    if arguments.json and calibrated.report:
        print_json(asdict(calibrated.report))
    else:
        print_line(str(calibrated.report))
        print_line(f"Saved the filter to {arguments.out}. Pass that folder as the model.")


@contextmanager
def _naming_what_was_left_out() -> Iterator[None]:
    """There were enough examples before they were scored, so an error must say what became of them."""
    try:
        with warnings.catch_warnings(record=True) as notes:
            yield
    except ValueError as error:
        causes = [str(note.message) for note in notes if "cannot read" in str(note.message)]
        raise ValueError(" ".join([*causes, str(error)])) from error
    finally:
        for note in notes:
            warnings.warn(note.message, stacklevel=1)
