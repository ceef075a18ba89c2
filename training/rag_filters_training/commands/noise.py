"""Write the paper's noise data as JSONL: training, validation and detection sets."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from rag_filters.console.printing import print_line
from rag_filters_training.code import sets
from rag_filters_training.code.corpora import read_records
from rag_filters_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    options.add_noise_options(parser)
    options.add_test_options(parser, required=False)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    recipe, split = options.noise_inputs(arguments)
    if arguments.other and not arguments.test:
        raise ValueError("--other gives distractors to the test sets, so it needs --test.")
    train, validation = sets.training_sets(split, arguments.corpus, recipe)
    named = {"train": train, "validation": validation, "tuning": sets.tuning_set(split, arguments.corpus, recipe)}
    if arguments.test:
        tests = sets.detection_sets(
            read_records(arguments.test), options.other_corpora(arguments), arguments.corpus, recipe
        )
        named |= {f"test.{name}": samples for name, samples in tests.items()}
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, samples in named.items():
        path = arguments.out / f"{name}.jsonl"
        path.write_text("".join(json.dumps(asdict(sample)) + "\n" for sample in samples), encoding="utf-8")
        print_line(f"Wrote {len(samples):,} samples to {path}.")
