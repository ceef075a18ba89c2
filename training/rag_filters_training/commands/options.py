"""Flags and plumbing that several training commands share."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rag_filters.checks import check_count
from rag_filters.console.printing import check_output, progress_bar
from rag_filters_training.code.data import CorpusSplit, Record, read_records, split_records
from rag_filters_training.code.recipe import CORPORA, NoiseRecipe
from rag_filters_training.common.recipes import Schedule
from rag_filters_training.common.workers import Track, tracking

S = TypeVar("S", bound=Schedule)

_OTHER_HELP = "another corpus to take distractors from; adds a set of random words too"


def add_noise_options(parser: argparse.ArgumentParser) -> None:
    """Declare the corpus and the recipe for the CODE paper's noise training."""
    rows = 'rows of {"documents", "summary"}, or CNN/DailyMail, SAMSum, Delve or S2ORC as published'
    parser.add_argument("--data", metavar="FILE", type=Path, required=True, help=rows)
    parser.add_argument("--validation", metavar="FILE", type=Path, help="held-out rows (default: split from --data)")
    parser.add_argument("--corpus", choices=CORPORA, help="build samples as the paper does for this corpus")
    parser.add_argument("--recipe", default="cpu", help="a shipped recipe's name or a TOML file (default: cpu)")


def add_test_options(parser: argparse.ArgumentParser, required: bool, others: str = _OTHER_HELP) -> None:
    """Declare the corpora of the detection sets."""
    parser.add_argument("--test", metavar="FILE", type=Path, required=required, help="the rows of the test sets")
    parser.add_argument("--other", metavar="FILE", type=Path, action="append", default=[], help=others)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Declare a training run's output folder, and the flags that override its recipe."""
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--max-steps", type=int, metavar="N", help="train for N steps, not the recipe's epochs")
    parser.add_argument("--lora-rank", type=int, metavar="N", help="0 trains every weight (default: the recipe's)")
    parser.add_argument("--seed", type=int, metavar="N", help="default: the recipe's")
    parser.add_argument("--cpu", action="store_true", help="use no accelerator")


def add_task_options(parser: argparse.ArgumentParser) -> None:
    """Declare the corpus and the recipe of H-QFS."""
    data = "a file of documents with summaries, or the folder of the recipe's sources"
    parser.add_argument("--data", metavar="PATH", type=Path, required=True, help=data)
    parser.add_argument("--validation", metavar="FILE", type=Path, help="held-out rows (default: split from --data)")
    parser.add_argument("--recipe", default="cpu", help="a shipped recipe's name or a TOML file (default: cpu)")
    parser.add_argument("--tasks", choices=("both", "qfs", "gs"), help="which to train on (default: the recipe's)")
    add_cache_option(parser, "--rankings", "the ranker's scores")
    add_run_options(parser)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    """Declare the device that the model runs on."""
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")


def add_cache_option(parser: argparse.ArgumentParser, flag: str, what: str) -> None:
    """Declare a cache folder for results that a second run reuses."""
    parser.add_argument(flag, metavar="DIR", type=Path, help=f"keep {what} here, so that a second run reuses them")


def overridden(schedule: S, arguments: argparse.Namespace) -> S:
    """A copy of the schedule, overridden by the flags that were given."""
    if arguments.max_steps is not None:
        check_count("--max-steps", arguments.max_steps, 1)
    overrides = {name: getattr(arguments, name) for name in ("model", "lora_rank", "seed")}
    return replace(schedule, **{name: value for name, value in overrides.items() if value is not None})


def noise_inputs(arguments: argparse.Namespace) -> tuple[NoiseRecipe, CorpusSplit]:
    """The recipe and the split corpus that the flags name."""
    recipe = NoiseRecipe.read(arguments.recipe, arguments.corpus)
    held_out = read_records(arguments.validation) if arguments.validation else []
    return recipe, split_records(read_records(arguments.data), held_out)


def other_corpora(arguments: argparse.Namespace) -> dict[str, list[Record]]:
    """The cross-domain corpora, by file name."""
    paths = {path.name.removesuffix(".gz").removesuffix(".jsonl"): path for path in arguments.other}
    if len(paths) < len(arguments.other):
        raise ValueError("Each --other set is named after its file, so their file names must differ.")
    return {name: read_records(path) for name, path in paths.items()}


def prepare_output(path: Path, inputs: Sequence[str | Path]) -> None:
    """Refuse a file that would overwrite an input, and make its folder."""
    check_output(path, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def workplace(cache: Path | None) -> Iterator[tuple[Path, Track]]:
    """A cache folder, temporary if none was given, and a progress display."""
    with tempfile.TemporaryDirectory() as temporary, progress_bar() as progress:
        yield cache or Path(temporary), tracking(progress)
