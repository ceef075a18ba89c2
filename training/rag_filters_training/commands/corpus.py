"""Make a corpus for noise training from passages that have no summaries."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from rag_filters.checks import check_count
from rag_filters.console.printing import print_line
from rag_filters.data.examples import read_examples
from rag_filters_training.code.corpora import passage_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="examples, of which the documents are used")
    parser.add_argument("--rows", type=int, default=1000, metavar="N", help="the most rows from each file (1000)")
    most = "the most documents in a row (2). More suit only a recipe with most_documents"
    parser.add_argument("--documents", type=int, default=2, metavar="N", help=most)
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    check_count("--rows", arguments.rows, 1)
    check_count("--documents", arguments.documents, 1)
    records = (
        one
        for path in arguments.files
        for one in passage_records(read_examples(path), path.name, arguments.rows, arguments.documents)
    )
    rows = [asdict(one) | {"fields": sorted(one.fields)} for one in records]
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print_line(f"Wrote {len(rows):,} rows to {arguments.out}.")
