"""Measure `multilingual` in each language and across languages, beside the reranker that it is built on.

The data folder holds languages/LANGUAGE.SPLIT.jsonl.gz, whose rows are translations of each other.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from peers import logits
from reporting import cell, data_parser, mean_cell, table
from short_answers import Question, read_questions

from rag_filters import CrossAttentionFilter, HQFSSummarizer
from rag_filters.evaluation.report import auroc
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters.summarizing.runtime import SummarizerRuntime

PEER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
Row = dict[str, Any]


def holds(text: str, question: Question) -> bool:
    """Whether a text has an answer, whatever the white space."""
    return any("".join(answer.split()) in "".join(text.split()) for answer in question.answers)


def measure(loaded: CrossAttentionFilter, summarizer: HQFSSummarizer, question: Question, cache: Path) -> Row:
    """One list."""
    query, passages, relevant = question.example.query, question.example.passages, question.example.relevant
    result = loaded.filter(query, passages, prune=True)
    kept = [one.index in {own.index for own in result.kept} for one in result.passages]
    others = [not label for label in relevant]
    summary, theirs = summarizer.summarize(passages, query), logits(PEER, question.example, cache)
    return {
        "Recall": fmean(compress(kept, relevant)),
        "Irrelevant dropped": 1 - fmean(compress(kept, others)),
        "Emptied with no answer": not loaded.find_evidence(query, list(compress(passages, others))).kept,
        "Answers left by pruning": any(holds(one.text, question) for one in result.kept)
        if any(compress(kept, relevant))
        else None,
        "Quotation holds the answer": summary.answered and holds(summary.text, question),
        "lengths": (sum(len(one.text) for one in result.kept), sum(len(one.passage.text) for one in result.kept)),
        "ours": result.scores,
        "theirs": [logit - max(theirs) / 2 for logit in theirs],
        "labels": relevant,
    }


def cells(rows: Sequence[Row], names: Sequence[str], intervals: bool) -> list[str]:
    """One row of the table."""
    values = ([row[name] for row in rows if row[name] is not None] for name in names)
    left, whole = map(sum, zip(*(row["lengths"] for row in rows), strict=True))
    ours, theirs, labels = ([one for row in rows for one in row[key]] for key in ("ours", "theirs", "labels"))
    shares = [mean_cell(own) if intervals else cell(fmean(own)) for own in values]
    return [*shares, cell(1 - left / whole), cell(auroc(ours, labels)), cell(auroc(theirs, labels))]


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--model", default="multilingual")
    arguments = parser.parse_args()
    loaded, summarizer = CrossAttentionFilter.from_pretrained(arguments.model), HQFSSummarizer.from_pretrained()
    stored = replace(summarizer._runtime.stored, multilingual=StoredFilter.open(arguments.model, Hub()))
    summarizer = HQFSSummarizer(SummarizerRuntime(stored, Hub(), None, None))
    paths, random = sorted(arguments.data.glob(f"languages/*.{arguments.split}.jsonl.gz")), Random(0)
    whole = {path.name.partition(".")[0]: read_questions(path) for path in paths}
    count = min(map(len, whole.values()))
    sets = {name: random.sample(own, min(count, arguments.queries)) for name, own in whole.items()}
    pairs = (random.sample([own[at] for own in whole.values()], 2) for at in range(min(count, 3 * arguments.queries)))
    sets["Across"] = [replace(one, example=replace(one.example, query=other.example.query)) for one, other in pairs]

    found = {name: [measure(loaded, summarizer, one, arguments.cache) for one in own] for name, own in sets.items()}
    across = found.pop("Across")
    names = [name for name in across[0] if name[0].isupper()]
    rows = [[name, *cells(own, names, False)] for name, own in found.items()]
    rows.append(["All", *cells([row for own in found.values() for row in own], names, True)])
    rows.append(["Across", *cells(across, names, True)])
    table("Languages", ["", *names, "Text removed", "AUROC", "Its base model's"], rows)


if __name__ == "__main__":
    main()
