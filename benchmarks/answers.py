"""Measure the answers to questions beside MiniLM's best sentences, and the check of anyone's text.

`manuals` takes the JSONL that benchmarks/manuals/build.py writes. `facts` and `check` take the data folder.
"""

import argparse
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from peers import best_within, cross_encoder_scores
from reporting import cell, data_parser, mean_cell, table
from short_answers import Question, holds, read_questions

from rag_filters import HQFSSummarizer, Passage
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.summarizing.hqfs.sources import read_sentences

COLUMNS = ["Set", "Lists", "Holds the answer", "MiniLM's sentences", "Declined: with an answer", "With none"]
# Each finds something in a true sentence, and makes it false.
CORRUPTIONS: dict[str, tuple[str, Callable[[re.Match[str]], str]]] = {
    "A changed figure": (r"(?<![\w.-])\d+\b", lambda found: str(int(found[0]) + 1)),
    "A changed flag": (r"(?<![\w-])--[a-z][a-z-]+", lambda found: found[0][1:]),
    "A negation added": (r"\b(?:is|are|was|can|will)\b(?! not|n't|'t)", lambda found: f"{found[0]} not"),
    "A negation removed": (r" not\b(?! only)", lambda _: ""),
}


def holds_all(text: str, question: Question) -> bool:
    """Whether a text has every needed string, whatever the white space."""
    return all(" ".join(one.split()) in " ".join(text.split()) for one in question.answers)


def peer_text(question: Question, words: int) -> str:
    """The cross-encoder's best sentences, whole, until there are so many words."""
    sentences = read_sentences(question.example.passages)
    scores = cross_encoder_scores(question.example.query, [one.labelled for one in sentences])
    best = best_within(scores, lambda at: len(sentences[at].verbatim.split()), words)
    return " ".join(sentences[at].verbatim for at in best)


def answer_row(
    summarizer: HQFSSummarizer, name: str, questions: Sequence[Question], right: Callable[[str, Question], bool]
) -> list[str]:
    """The peer gets as many words as our answers have on average."""
    pairs = [(one, summarizer.summarize(one.example.passages, one.example.query)) for one in questions]
    asked = [(one, summary) for one, summary in pairs if one.answers and any(one.example.relevant)]
    ours = [summary.text * summary.answered for _, summary in asked]
    words = round(fmean(len(text.split()) for text in ours if text))
    cells = []
    for texts in (ours, [peer_text(one, words) for one, _ in asked]):
        found = mean_cell([right(text, one) for text, (one, _) in zip(texts, asked, strict=True)])
        cells.append(f"{found}, {fmean(len(text.split()) for text in texts if text):.0f} words")
    empty = [not summary.answered for one, summary in pairs if not any(one.example.relevant)]
    declined = [cell(fmean(not text for text in ours)), cell(fmean(empty) if empty else None)]
    return [name, f"{len(asked)} and {len(empty)}", *cells, *declined]


def manuals(summarizer: HQFSSummarizer, arguments: argparse.Namespace) -> None:
    """An answer must hold all of a question's strings."""
    questions = read_questions(arguments.data)[: arguments.queries]
    table("Manuals", COLUMNS, [answer_row(summarizer, arguments.data.stem, questions, holds_all)])


def facts(summarizer: HQFSSummarizer, arguments: argparse.Namespace) -> None:
    """An answer must hold one of a question's short answers."""
    sets = {name: read_questions(arguments.data / f"relevance/test/{name}.jsonl.gz") for name in ("nq", "covidqa")}
    table("Facts", COLUMNS, (answer_row(summarizer, n, own[: arguments.queries], holds) for n, own in sets.items()))


def _rows(path: Path) -> list[Any]:
    rows = [row for _, row in json_lines(read_text(path), str(path))]
    return Random(0).sample(rows, len(rows))


def _corrupted(lists: Sequence[Any], pattern: str, change: Callable[[re.Match[str]], str]) -> Iterator[tuple[str, str]]:
    for text in dict.fromkeys(doc["text"] for row in lists for doc in row["docs"]):
        prose = (one.text for one in read_sentences([Passage(text)]) if 6 <= len(one.text.split()) <= 40)
        if true := next((one for one in prose if re.search(pattern, one)), None):
            yield re.sub(pattern, change, true, count=1), text


def check(summarizer: HQFSSummarizer, arguments: argparse.Namespace) -> None:
    """Claims that people wrote, corrupted sentences of help-desk pages, and the help desk's own answers."""

    def verdicts(text: str, sources: Sequence[str | Passage]) -> list[bool]:
        return [one.supported for one in summarizer.check(text, sources).sentences]

    count, found = arguments.queries, {True: [], False: []}
    for row in _rows(arguments.data / f"claims/{arguments.split}.jsonl.gz")[:count]:
        passed = all(verdicts(row["claim"], [Passage(text, row["title"]) for text in row["evidence"]]))
        found[row["supported"]].append(passed == row["supported"])
    results = {"True claims accepted": found[True], "False claims caught": found[False]}
    lists = _rows(arguments.data / f"helpdesk/{arguments.split}.jsonl.gz")
    for name, corruption in CORRUPTIONS.items():
        pairs = list(_corrupted(lists, *corruption))[: count // 5]
        results[f"{name}, caught"] = [not all(verdicts(false, [text])) for false, text in pairs]
    results["Help-desk answers' sentences accepted"] = [
        verdict
        for row in [row for row in lists if row.get("reference")][: count // 8]
        for verdict in verdicts(row["reference"], [doc["text"] for doc in row["docs"] if doc["relevant"]])
    ]
    table(
        "The check", ["", "Cases", "Share"], ([n, str(len(own)), mean_cell(own)] for n, own in results.items() if own)
    )
    print(f"Balanced accuracy on the claims: {cell(fmean(map(fmean, found.values())))}")


def speed(summarizer: HQFSSummarizer, arguments: argparse.Namespace) -> None:
    """The processor time of an answer to a manual's question, and of the filter alone on the same list."""
    document_filter, seconds = summarizer._runtime.filter(), [0.0, 0.0]
    for number, one in enumerate(read_questions(arguments.data)[: arguments.queries + 1]):
        # The answer goes first, since it would reuse what the filter had read.
        for at, call in enumerate((lambda query, texts: summarizer.summarize(texts, query), document_filter.filter)):
            start = time.process_time()
            call(one.example.query, one.example.passages)
            seconds[at] += (time.process_time() - start) * bool(number)
    print(f"Answers take {seconds[0] / seconds[1]:.2f} times the filter's time.")


def main() -> None:
    """Run one part."""
    parts = {part.__name__: part for part in (manuals, facts, check, speed)}
    parser = data_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="for the check")
    parser.add_argument("--model", default="base")
    parser.add_argument("--dtype")
    arguments = parser.parse_args()
    parts[arguments.part](HQFSSummarizer.from_pretrained(arguments.model, dtype=arguments.dtype), arguments)


if __name__ == "__main__":
    main()
