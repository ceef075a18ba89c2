"""Measure the check on LLM answers that people judged, on model-labelled twins, and on corrupted copies."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from releases import HERE, Call, run_calls
from reporting import cell, data_parser, mean_cell, table

from rag_filters_training.check import data as sets
from rag_filters_training.check.data import Answer, overlaps
from rag_filters_training.labelled.lists import Library

# Each sentence of an answer: its span, and whether it was accepted.
Verdicts = list[tuple[int, int, bool]]


def as_call(answer: Answer) -> Call:
    """Every release gets a source's name and headings as its title."""
    sources = [(one.heading, one.text) for one in answer.passages]
    return {"kind": "check", "answer": answer.text, "query": answer.query, "sources": sources}


def judged(checkout: Path, answers: Sequence[Answer], cache: Path) -> Iterator[Verdicts]:
    """One release's verdicts on the sentences that have words."""
    for answer, result in zip(answers, run_calls(checkout, list(map(as_call, answers)), cache), strict=True):
        done, found = 0, []
        for text, supported in result["sentences"]:
            start = answer.text.index(text, done)
            found += [(start, done := start + len(text), supported)] * any(map(str.isalnum, text))
        yield found


def measures(checkout: Path, arguments: argparse.Namespace) -> dict[str, str]:
    """One column of the table."""
    data, name, cache, found = arguments.data, arguments.split, arguments.cache, {}

    def passes(answers: Sequence[Answer]) -> list[bool]:
        return [all(accepted for *_, accepted in own) for own in judged(checkout, answers, cache)]

    answers = sets.grounding(data, "ragtruth", name)
    pairs = list(zip(answers, judged(checkout, answers, cache), strict=True))
    sentences = [
        (overlaps(start, end, one.unsupported), not accepted) for one, own in pairs for start, end, accepted in own
    ]
    wholes = [(bool(one.unsupported), not all(accepted for *_, accepted in own)) for one, own in pairs]
    found["RAGTruth: true sentences rejected"] = mean_cell([rejected for false, rejected in sentences if not false])
    found["RAGTruth: false sentences caught"] = mean_cell([rejected for false, rejected in sentences if false])
    found["RAGTruth: F1 by answer"] = cell(2 * sum(map(all, wholes)) / sum(map(sum, wholes)))
    found["RAGTruth: faithful answers that pass whole"] = mean_cell(
        [not rejected for false, rejected in wholes if not false]
    )

    rows = [row for row in Library(data, cache).answers(name) if row["false"]]
    true, false = ([sets.written(row, row["false"][: 1 * twin]) for row in rows] for twin in (False, True))
    for label, some, places in (
        ("Twins: false sentence caught", false, [one.unsupported for one in false]),
        ("Twins: its true form accepted", true, [[row["false"][0][:2]] for row in rows]),
    ):
        own = zip(judged(checkout, some, cache), places, strict=True)
        accepted = [all(ok for start, end, ok in verdicts if overlaps(start, end, spans)) for verdicts, spans in own]
        found[f"{label}, of {len(rows)}"] = mean_cell([ok == (some is true) for ok in accepted])
    found["Twins: true answers that pass whole"] = mean_cell(passes(true))
    for label, some in sets.corrupted(data, name, arguments.queries):
        found[f"{label}, caught, of {len(some)}"] = mean_cell([not passed for passed in passes(some)])
    return found


def seconds(checkout: Path, arguments: argparse.Namespace) -> str:
    """Processor time for RAGTruth's answers that are closest to 130 words on 400, after a first one."""

    def distance(answer: Answer) -> float:
        return abs(len(answer.text.split()) / 130 - 1) + abs(
            sum(len(one.text.split()) for one in answer.passages) / 400 - 1
        )

    answers = sorted(sets.grounding(arguments.data, "ragtruth", arguments.split), key=distance)[:16]
    return f"{fmean(one['seconds'] for one in run_calls(checkout, list(map(as_call, answers)), None)[1:]):.2f}"


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    arguments = parser.parse_args()
    checkouts = {"This release": HERE} | ({"The baseline": arguments.baseline} if arguments.baseline else {})
    timed = "CPU seconds for 130 words on 400"
    columns = [measures(one, arguments) | {timed: seconds(one, arguments)} for one in checkouts.values()]
    table("The check", ["", *checkouts], ([name, *(own[name] for own in columns)] for name in columns[0]))


if __name__ == "__main__":
    main()
