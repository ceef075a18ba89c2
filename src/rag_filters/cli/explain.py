"""Write one HTML page with each document's score, verdict and attention."""

import argparse
from dataclasses import replace
from pathlib import Path

from rag_filters.console import flags
from rag_filters.console.flags import add_document_paths, given_documents
from rag_filters.console.printing import check_output, print_line, write_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("query", metavar="QUERY", help="the question or search terms")
    add_document_paths(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, default="explain.html", help="default: %(default)s")
    flags.add_selection_options(parser)
    flags.add_list_options(parser)
    flags.add_model_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    selection = flags.selection_options(arguments)
    check_output(arguments.out, [*(arguments.paths or ["-"]), *filter(None, [arguments.tokenizer])])
    documents = given_documents(arguments)
    selection["pinned"] = flags.pinned(arguments.pin, documents)
    passages = [replace(passage, id=passage.id or source) for source, passage in documents]
    result = flags.load_filter(arguments).filter(arguments.query, passages, **selection)
    write_page(arguments.out, arguments.query, result._repr_html_())
    print_line(f"Kept {len(result.kept)} of {len(passages)}. Open {arguments.out} to see why.")
