"""Make a corpus for noise training from passages that have no summaries."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from random import Random
from typing import Any

from rag_filters.checks import check_count
from rag_filters.console.printing import print_line
from rag_filters.data.examples import Example, read_examples
from rag_filters.text.segments import split

_FEWEST_WORDS = 50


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
    rows = []
    for path in arguments.files:
        random = Random(path.name)
        found = list(_rows(read_examples(path), arguments.documents, random))
        if not found:
            raise ValueError(f"{path} has no document of {_FEWEST_WORDS} words or more.")
        rows += [{**row, "domain": path.name} for row in random.sample(found, min(len(found), arguments.rows))]
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print_line(f"Wrote {len(rows):,} rows to {arguments.out}.")


def _rows(examples: Sequence[Example], most: int, random: Random) -> Iterator[dict[str, Any]]:
    """A passage alone, or before others of its group. Its first sentence stands in for a summary."""
    for title, group in _groups(examples):
        texts = [text for text in group if len(text.split()) >= _FEWEST_WORDS]
        for text in texts:
            partners = random.sample(texts, min(len(texts), most - 1)) if random.random() < 0.7 else []
            summary = text[: split(text)[0].end].strip()
            yield {"documents": list(dict.fromkeys([text, *partners])), "summary": summary, "fields": title or []}


def _groups(examples: Sequence[Example]) -> list[tuple[str, list[str]]]:
    """Passages belong together if they share a title or, with none, are relevant to one query."""
    asked = {passage: one.query for one in examples for passage in compress(one.passages, one.relevant)}
    groups = defaultdict(list)
    for passage in dict.fromkeys(passage for one in examples for passage in one.passages):
        groups[passage.title or "", passage.title or asked.get(passage, passage.text)].append(passage.text)
    return [(title, texts) for (title, _), texts in groups.items()]
