"""Measure quoted answers beside an earlier release's, and beside MiniLM's best sentences.

Each file holds lists with "answers". An answer must hold all of them, or with --any one of them.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from peers import best_within, cross_encoder_scores
from releases import HERE, Call, run_calls
from reporting import cell, mean_cell, table
from short_answers import Question, holds, read_questions

from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters_training.common.cache import remembered
from rag_filters_training.common.tasks import holds_all

COLUMNS = ["Lists", "Answers by", "Holds what it needs", "Words", "Declined: with an answer", "With none"]


def as_call(kind: str, question: Question) -> Call:
    """A list with the metadata that its loader and splitter gave it."""
    docs = [
        {key: value for key in ("text", "title", "section", "source") if (value := getattr(one, key))}
        for one in question.example.passages
    ]
    return {"kind": kind, "query": question.example.query, "docs": docs}


def peer_text(question: Question, words: int, cache: Path) -> str:
    """The cross-encoder's best sentences, whole, until there are so many words."""
    sentences, query = read_sentences(question.example.passages), question.example.query
    texts = [one.labelled for one in sentences]
    scores = remembered(cache, ("sentences", query, texts), partial(cross_encoder_scores, query, texts))
    return " ".join(
        sentences[at].verbatim for at in best_within(scores, lambda at: len(sentences[at].verbatim.split()), words)
    )


def rows(path: Path, arguments: argparse.Namespace) -> Iterator[list[str]]:
    """The peer gets as many words as our answers have on average, and never declines."""
    questions = read_questions(path)[: arguments.queries]
    calls, answerable = [as_call("answer", one) for one in questions], [any(one.example.relevant) for one in questions]
    checkouts = {"This release": HERE} | ({"The baseline": arguments.baseline} if arguments.baseline else {})
    texts = {
        name: [one["text"] for one in run_calls(folder, calls, arguments.cache)] for name, folder in checkouts.items()
    }

    def mean_words(some: Sequence[str]) -> int:
        return round(fmean(len(text.split()) for text, has in zip(some, answerable, strict=True) if text and has))

    words = mean_words(texts["This release"])
    texts["MiniLM's sentences"] = [
        peer_text(one, words, arguments.cache) if has else "-" for one, has in zip(questions, answerable, strict=True)
    ]
    for name, some in texts.items():
        asked = [(text, one) for text, one, has in zip(some, questions, answerable, strict=True) if has and one.answers]
        right = [holds(text, one) if arguments.any else holds_all(text, one.answers) for text, one in asked]
        declined = (
            [not text for text, has in zip(some, answerable, strict=True) if has == kind] for kind in (True, False)
        )
        lists = f"{path.parent.name}/{path.name.partition('.')[0]}, {len(asked)} and {answerable.count(False)}"
        yield [
            lists,
            name,
            mean_cell(right),
            str(mean_words(some)),
            *(cell(fmean(own) if own else None) for own in declined),
        ]


def speed(path: Path, arguments: argparse.Namespace) -> None:
    """Processor time after the first list, and peak memory, of a process that only filters and one that answers."""
    questions, found = read_questions(path)[: arguments.queries + 1], []
    runs = [
        ("Filtering", HERE, "filter"),
        ("Answering", HERE, "answer"),
        ("The baseline's answering", arguments.baseline, "answer"),
    ]
    for name, checkout, kind in (run for run in runs if run[1]):
        results = run_calls(checkout, [as_call(kind, one) for one in questions], None)
        found.append(
            [name, f"{fmean(one['seconds'] for one in results[1:]):.2f}", f"{results[-1]['peak'] / 2**20:.2f}"]
        )
    table(str(path), ["Process", "CPU seconds a list", "Peak memory, GB"], found)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--queries", type=int, default=200, help="how many of each file")
    parser.add_argument("--any", action="store_true", help="the answers are alternatives")
    parser.add_argument("--speed", action="store_true", help="measure time and memory instead")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-results"))
    arguments = parser.parse_args()
    if arguments.speed:
        speed(arguments.files[0], arguments)
    else:
        table("Answers", COLUMNS, (row for path in arguments.files for row in rows(path, arguments)))


if __name__ == "__main__":
    main()
