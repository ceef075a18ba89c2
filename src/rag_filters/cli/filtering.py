"""The commands that run or calibrate a filter."""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from rich.table import Column

from rag_filters.console import flags
from rag_filters.console.flags import add_document_paths, given_documents
from rag_filters.console.printing import check_output, print_json, print_line, print_table, progress_bar, write_page
from rag_filters.data.examples import read_examples
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection

_PREVIEW_CHARACTERS = 70


def add_filter_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `filter`."""
    parser.add_argument("query", metavar="QUERY", help="the question or search terms")
    add_document_paths(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with each document's text")
    parser.add_argument("--order", choices=("score", "input"), help="how to list documents (default: score)")
    flags.add_selection_options(parser)
    flags.add_list_options(parser)
    flags.add_model_options(parser)


def run_filter(arguments: argparse.Namespace) -> None:
    """Score documents against a query, and show which are kept."""
    selection = flags.selection_options(arguments)
    documents = given_documents(arguments)
    sources = [source for source, _ in documents]
    selection["pinned"] = flags.pinned(arguments.pin, documents)
    if documents:
        result = flags.load_filter(arguments).filter(arguments.query, [p for _, p in documents], **selection)
    else:
        result = FilterResult((), 0.0)
    (_print_json if arguments.json else _print_table)(result, sources)


def _print_json(result: FilterResult, sources: list[str]) -> None:
    lists = {
        name: [
            {"index": p.index, "source": sources[p.index], "id": p.passage.id, "title": p.passage.title}
            | {"score": p.score, "raw_score": p.raw_score, "scored": p.scored, "reason": p.reason}
            | {"text": p.text, "spans": p.spans}
            for p in passages
        ]
        for name, passages in (("kept", result.kept), ("dropped", result.dropped))
    }
    print_json({"threshold": result.threshold if sources else None, "answerability": result.answerability, **lists})


def _print_table(result: FilterResult, sources: list[str]) -> None:
    if not sources:
        print_line("No documents.")
        return
    rows = [
        (verdict, _format_score(p), p.passage.id or sources[p.index], p.reason, _preview(p.text))
        for verdict, passages in (("keep", result.kept), ("drop", result.dropped))
        for p in passages
    ]
    source, reason = Column("source", overflow="fold"), Column("reason", no_wrap=True)
    print_table([Column("verdict"), Column("score"), source, reason, Column("text")], rows)
    chance = "" if result.answerability is None else f" The answerability is {result.answerability:.3f}."
    print_line(f"Kept {len(result.kept)} of {len(sources)} at threshold {result.threshold:.3f}.{chance}")


def _format_score(passage: ScoredPassage) -> str:
    return f"{passage.score:.3f}" if passage.scored else "unscored"


def _preview(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _PREVIEW_CHARACTERS else f"{line[: _PREVIEW_CHARACTERS - 3]}..."


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `explain`."""
    parser.add_argument("query", metavar="QUERY", help="the question or search terms")
    add_document_paths(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, default="explain.html", help="default: %(default)s")
    flags.add_selection_options(parser)
    flags.add_list_options(parser)
    flags.add_model_options(parser)


def run_explain(arguments: argparse.Namespace) -> None:
    """Write one HTML page with each document's score, verdict and attention."""
    selection = flags.selection_options(arguments)
    check_output(arguments.out, [*(arguments.paths or ["-"]), *filter(None, [arguments.tokenizer])])
    documents = given_documents(arguments)
    selection["pinned"] = flags.pinned(arguments.pin, documents)
    passages = [replace(passage, id=passage.id or source) for source, passage in documents]
    result = flags.load_filter(arguments).filter(arguments.query, passages, **selection)
    write_page(arguments.out, arguments.query, result._repr_html_())
    print_line(f"Kept {len(result.kept)} of {len(passages)}. Open {arguments.out} to see why.")


def add_calibrate_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `calibrate`."""
    flags.add_example_files(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--recall", type=float, default=0.95, help="the share of relevant documents to keep (0.95)")
    parser.add_argument("--json", action="store_true", help="print JSON, with figures as shares of 1")
    flags.add_model_options(parser)


def run_calibrate(arguments: argparse.Namespace) -> None:
    """Set the threshold from labelled examples, and save the filter."""
    Selection(recall=arguments.recall)
    examples = [example for path in arguments.files for example in read_examples(path)]
    check_enough(sum(any(example.relevant) for example in examples), arguments.recall)
    document_filter = flags.load_filter(arguments)
    with _explain_skipped_examples(), progress_bar() as progress:
        advance = partial(progress.advance, progress.add_task("Scoring", total=len(examples)))
        calibrated = document_filter.calibrate(examples, arguments.recall, on_progress=advance)
    calibrated.save_pretrained(arguments.out)
    if arguments.json and calibrated.report:
        print_json(asdict(calibrated.report))
    else:
        print_line(str(calibrated.report))
        print_line(f"Saved the filter to {arguments.out}. Pass that folder as the model.")


@contextmanager
def _explain_skipped_examples() -> Iterator[None]:
    """Add the warnings about unreadable examples to a ValueError, since there were enough before scoring."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except ValueError as error:
        causes = [str(warning.message) for warning in caught if "cannot read" in str(warning.message)]
        raise ValueError(" ".join([*causes, str(error)])) from error
    finally:
        for warning in caught:
            warnings.warn(warning.message, stacklevel=1)
