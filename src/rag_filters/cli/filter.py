"""Score documents against a query, and show which are kept."""

import argparse

from rich.table import Column

from rag_filters.console import flags
from rag_filters.console.flags import add_document_paths, given_documents
from rag_filters.console.printing import print_json, print_line, print_table
from rag_filters.filtering.results import FilterResult, ScoredPassage

_PREVIEW_CHARACTERS = 70


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("query", metavar="QUERY", help="the question or search terms")
    add_document_paths(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with each document's text")
    parser.add_argument("--order", choices=("score", "input"), help="how to list documents (default: score)")
    flags.add_selection_options(parser)
    flags.add_list_options(parser)
    flags.add_model_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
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
        (verdict, _score(p), p.passage.id or sources[p.index], p.reason, _preview(p.text))
        for verdict, passages in (("keep", result.kept), ("drop", result.dropped))
        for p in passages
    ]
    source, reason = Column("source", overflow="fold"), Column("reason", no_wrap=True)
    print_table([Column("verdict"), Column("score"), source, reason, Column("text")], rows)
    chance = "" if result.answerability is None else f" The answerability is {result.answerability:.3f}."
    print_line(f"Kept {len(result.kept)} of {len(sources)} at threshold {result.threshold:.3f}.{chance}")


def _score(one: ScoredPassage) -> str:
    return f"{one.score:.3f}" if one.scored else "unscored"


def _preview(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _PREVIEW_CHARACTERS else f"{line[: _PREVIEW_CHARACTERS - 3]}..."
