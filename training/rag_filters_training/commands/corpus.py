"""Make a corpus for noise training from passages that have no summaries."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from rag_filters.checks import check_count
from rag_filters.console.printing import print_line
from rag_filters.data.examples import read_examples
from rag_filters.passages import Passage
from rag_filters.text.segments import split

_FEWEST_WORDS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="examples, of which the documents are used")
    parser.add_argument("--rows", type=int, default=1000, metavar="N", help="the most rows from each file (1000)")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    check_count("--rows", arguments.rows, 1)
    rows = []
    for path in arguments.files:
        random = Random(path.name)
        passages = list(dict.fromkeys(passage for example in read_examples(path) for passage in example.passages))
        found = list(_rows(passages, random))
        if not found:
            raise ValueError(f"{path} has no document of {_FEWEST_WORDS} words or more.")
        rows += random.sample(found, min(len(found), arguments.rows))
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print_line(f"Wrote {len(rows):,} rows to {arguments.out}.")


def _rows(passages: Sequence[Passage], random: Random) -> Iterator[dict[str, Any]]:
    """A passage alone, or with another of the same title. Its first sentence stands in for a summary."""
    by_title = defaultdict(list)
    for passage in passages:
        if len(passage.text.split()) >= _FEWEST_WORDS:
            by_title[passage.title].append(passage.text)
    for title, texts in by_title.items():
        for text in texts:
            partner = random.choice(texts) if title and random.random() < 0.3 else text
            summary = text[: split(text)[0].end].strip()
            yield {"documents": list(dict.fromkeys([text, partner])), "summary": summary, "fields": title or []}
