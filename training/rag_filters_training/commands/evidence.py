"""Teach a filter's attention to point at answers, for pruning and the heat map. Its scores do not change."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.checks import check_count, check_number
from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options
from rag_filters_training.common.tasks import read_tasks
from rag_filters_training.filter.marked import marked_by_answers, marked_in_junk, marked_tables, read_marked

_FILES = 'JSONL examples with a list of "answers", or whose documents have "evidence" as [start, end] offsets'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help=_FILES)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument(
        "--rows", type=int, metavar="N", default=150, help="of a file without offsets, use the first N (default: 150)"
    )
    sharpen = "multiply the attention's logits, so that above 1 pruning removes more (default: 1)"
    parser.add_argument("--sharpen", type=float, metavar="FACTOR", default=1.0, help=sharpen)
    options.add_cache_option(parser, "--states", "encoder states")
    options.add_device_option(parser)
    options.add_dtype_option(parser)
    flags.add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    check_count("--rows", arguments.rows, 1)
    check_number("--sharpen", arguments.sharpen, 0, ends=False)
    by_offsets = {path: list(read_marked(path)) for path in arguments.files}
    tasks = [task for path, marked in by_offsets.items() if not marked for task in read_tasks(path)[: arguments.rows]]
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    if not stored.query:
        raise ValueError(f"{arguments.model} has no trained step. Run `rag-filters-train step` first.")
    stored.check_target(arguments.out)

    from rag_filters.filtering.step import CrossAttentionStep
    from rag_filters.models.devices import choose_device
    from rag_filters_training.filter.encoding import ListEncoder
    from rag_filters_training.filter.evidence import fit_evidence, sharpened

    documents = [one for task in tasks for one in marked_by_answers(task)]
    documents += [*marked_tables(len(documents) // 6), *marked_in_junk(documents, len(documents) // 3)]
    documents += [one for marked in by_offsets.values() for one in marked]
    with options.workplace(arguments.states) as (cache, track):
        encoder = ListEncoder(stored, [], cache, choose_device(arguments.device), arguments.dtype)
        step = fit_evidence(CrossAttentionStep.from_bytes(stored.step), encoder, documents, track)
    replace(stored, step=sharpened(step, arguments.sharpen).to_bytes()).save(arguments.out)
    print_line(f"Saved the filter to {arguments.out}, after learning from {len(documents)} documents.")
