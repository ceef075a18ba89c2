"""Measure how often a page that only repeats the question outranks the chunk that answers it.

The lists are those that `rag-filters-train lists` writes. No training list has a page in one of these forms.
"""

import argparse
import tempfile
from itertools import compress, cycle
from pathlib import Path

from peers import PEERS, logits
from reporting import mean_cell, table

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example, read_examples

PAGES = (
    "Popular this week: {before} / {own} / {after}",
    "Ticket 4821, open, unassigned. The customer writes: {own} Waiting for an agent.",
    "Hello all, new member here. {own} Thanks in advance!",
    "In this guide\n\nSection 1: {before}\nSection 2: {own}\nSection 3: {after}",
    "Home > Support > {own}\n\nSign in to view this content. Privacy. Terms. Contact us.",
    "Topics for the next edition, not yet written: {own} {after}",
)


def with_echoes(examples: list[Example]) -> list[Example]:
    """For each question that has relevant chunks, a page that repeats it and then those chunks."""
    answered, found = [one for one in examples if any(one.relevant)], []
    for at, (one, page) in enumerate(zip(answered, cycle(PAGES))):
        echo = Passage(page.format(own=one.query, before=answered[at - 7].query, after=answered[at - 13].query))
        answers = tuple(compress(one.passages, one.relevant))
        found.append(Example(one.query, (echo, *answers), (False, *[True] * len(answers))))
    return found


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, help="validation.jsonl or test.jsonl")
    parser.add_argument("--models", nargs="+", default=["base", "small"])
    parser.add_argument("--peers", nargs="*", default=PEERS)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-scores"))
    arguments = parser.parse_args()
    examples = with_echoes(read_examples(arguments.lists))
    filters = {model: CrossAttentionFilter.from_pretrained(model) for model in arguments.models}
    raw = {model: [own.filter(e.query, e.passages).raw_scores for e in examples] for model, own in filters.items()}
    raw |= {name: [logits(name, one, arguments.cache) for one in examples] for name in arguments.peers}
    rows = ([name, mean_cell([echo > max(answers) for echo, *answers in own])] for name, own in raw.items())
    table(f"{len(examples)} questions", ["Scorer", "The echo comes first"], rows)


if __name__ == "__main__":
    main()
