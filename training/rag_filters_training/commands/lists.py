"""Write the model-labelled lists on manuals and office documents as example files."""

import argparse
import json
from itertools import product
from pathlib import Path

from rag_filters.console.printing import print_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="the folder that holds documents/")
    parser.add_argument("--cache", metavar="DIR", type=Path, required=True, help="where the manuals are fetched to")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="gets manuals/ and office/")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    from rag_filters_training.labelled.lists import Library

    library = Library(arguments.data, arguments.cache)
    for kind, split in product(("manuals", "office"), ("train", "validation", "test")):
        lines = [json.dumps(row) + "\n" for row in library.lists(kind, split)]
        (path := arguments.out / kind / f"{split}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines), encoding="utf-8")
        print_line(f"Wrote {len(lines)} lists to {path}.")
