"""Measure written summaries beside extraction, BM25 and an earlier release.

`rouge` scores them on meetings and stories, `selection` the ranker alone, and `length` their size. `office` prints
summaries of the office documents to be read against their sources, and times them.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean

from peers import best_within, bm25_scores
from releases import HERE, Call, run_calls
from reporting import cell, data_parser, mean_cell, table
from rouge_score.rouge_scorer import RougeScorer

from rag_filters import HQFSSummarizer
from rag_filters.models.hub import Hub
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.inputs import length_bin
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters.summarizing.runtime import SummarizerRuntime
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters_training.common.tasks import Task
from rag_filters_training.hqfs.data import read_with_intents
from rag_filters_training.labelled.lists import Library

SELECTED_TOKENS = 1024
_ROUGE = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)


def sampled(arguments: argparse.Namespace, name: str) -> list[Task]:
    """A seeded sample of a set's queries. A smaller one is the start of a larger one."""
    tasks = read_with_intents(arguments.data / f"qfs/{name}.{arguments.split}.jsonl.gz")
    return Random(0).sample(tasks, len(tasks))[: arguments.queries]


def as_call(task: Task, mode: str) -> Call:
    """A document's sections, with its query."""
    docs = [{"text": one.text, "title": one.title, "section": one.section} for one in task.passages]
    return {"kind": "summary", "query": task.query.text, "docs": docs, "mode": mode}


@cache
def _tokenizer() -> Tokenizer:
    return Tokenizer.load(StoredSummarizer.open("base", Hub()).generator.locate(Hub()))


def selected(task: Task, scores: Sequence[float], tokens: int) -> str:
    """The best sentences that fill so many of the generator's tokens."""
    texts = [one.text for one in task.sentences]
    return " ".join(texts[at] for at in best_within(scores, lambda at: len(_tokenizer().encode(texts[at])), tokens))


def by_bm25(task: Task) -> list[float]:
    """Each sentence's score."""
    return bm25_scores(task.query.text, [one.text for one in task.sentences])


def rouge_rows(tasks: Sequence[Task], texts: Sequence[str], part: str = "fmeasure") -> dict[str, list[float]]:
    """Each task's stemmed score, as the mean over its references."""
    scored = [[_ROUGE.score(one, text) for one in task.summaries] for task, text in zip(tasks, texts, strict=True)]
    return {name: [fmean(getattr(one[name], part) for one in row) for row in scored] for name in _ROUGE.rouge_types}


def rouge(arguments: argparse.Namespace) -> None:
    """Each writer chooses its own length from the query. BM25 gets the length that ours asks for."""
    writers = {"The default": (HERE, "auto"), "Plain output": (HERE, "paper"), "Extractive": (HERE, "extractive")}
    writers = {name: writer for name, writer in writers.items() if writer[1] in ("auto", *arguments.modes)}
    writers |= {"The baseline's default": (arguments.baseline, "auto")} if arguments.baseline else {}
    rows = []
    for name in arguments.sets:
        tasks = sampled(arguments, name)
        texts = {
            writer: [
                one["text"] for one in run_calls(checkout, [as_call(task, mode) for task in tasks], arguments.cache)
            ]
            for writer, (checkout, mode) in writers.items()
        }
        texts["BM25's sentences"] = [selected(task, by_bm25(task), task.query.length) for task in tasks]
        ours = rouge_rows(tasks, texts["The default"])["rouge1"]
        for writer, own in texts.items():
            first, *others = rouge_rows(tasks, own).values()
            leads, words = [a - b for a, b in zip(ours, first, strict=True)], fmean(len(text.split()) for text in own)
            figures = [mean_cell(first), *(cell(fmean(row)) for row in others), f"{words:.0f}"]
            rows.append([name, writer, *figures, mean_cell(leads) if any(leads) else ""])
    table("ROUGE", ["Set", "Writer", "ROUGE-1", "ROUGE-2", "ROUGE-L", "Words", "The default's lead"], rows)


def selection(arguments: argparse.Namespace) -> None:
    """How much of the references the selected tokens hold."""

    def by_ranker(ranker: Ranker, task: Task) -> list[float]:
        ranks = {one: at for at, one in enumerate(ranker.rank(task.query, task.sentences).sentences)}
        return [-ranks.get(one, len(ranks)) for one in task.sentences]

    ranker = SummarizerRuntime(StoredSummarizer.open("base", Hub()), Hub(), None, None).ranker()
    rankers = {
        "H-QFS": lambda task: by_ranker(ranker, task),
        "With no word cues": lambda task: by_ranker(replace(ranker, blend=None), task),
        "BM25": by_bm25,
        "The first sentences": lambda task: [-at for at in range(len(task.sentences))],
    }
    rows = []
    for name in arguments.sets:
        tasks = sampled(arguments, name)
        texts = ([selected(task, score(task), SELECTED_TOKENS) for task in tasks] for score in rankers.values())
        rows.append([name, *(mean_cell(rouge_rows(tasks, own, "recall")["rouge2"]) for own in texts)])
    table(f"ROUGE-2 recall of the {SELECTED_TOKENS:,} tokens selected", ["Set", *rankers], rows)


def length(arguments: argparse.Namespace) -> None:
    """How often the default summary of a long source is within one of the paper's bins of the length asked for."""
    summarizer, rows = HQFSSummarizer.from_pretrained(), []
    for name in arguments.sets:
        tasks = [task for task in sampled(arguments, name) if not task.query.question]
        for asked in (30, 120, 240):
            texts = (summarizer.summarize(task.passages, task.query.text, length=asked).text for task in tasks)
            sizes = [len(_tokenizer().encode(text)) for text in texts]
            within = [abs(length_bin(size) - length_bin(asked)) <= 1 for size in sizes]
            rows.append([f"{name}, {len(tasks)}", str(asked), f"{fmean(sizes):.0f}", cell(fmean(within))])
    table("Length", ["Requests", "Tokens asked for", "Written", "Within one bin"], rows)


def office(arguments: argparse.Namespace) -> None:
    """The first summary loads the models, so it is not timed."""
    rows = list(Library(arguments.data, arguments.cache).summaries(arguments.split))[: arguments.queries]
    keys = ("text", "title", "section", "source")
    lists = ([{key: value for key in keys if (value := getattr(one, key))} for one in row["passages"]] for row in rows)
    calls = [{"kind": "answer", "query": row["query"], "docs": docs} for row, docs in zip(rows, lists, strict=True)]
    checkouts, times = {"This release": HERE} | ({"The baseline": arguments.baseline} if arguments.baseline else {}), []
    for name, checkout in checkouts.items():
        results = run_calls(checkout, calls, arguments.cache)
        for row, one in zip(rows, results, strict=True) if checkout == HERE else ():
            print(f"#### {row['id']}: {row['query']}\n\n{one['text'] or '(No answer.)'}\n")
        seconds, words = (
            sum(map(of, results[1:])) for of in (lambda r: r["seconds"], lambda r: len(r["text"].split()))
        )
        count, peak = len(results) - 1, results[-1]["peak"] / 2**20
        times.append(
            [name, f"{seconds / count:.1f}", f"{words / count:.0f}", f"{100 * seconds / words:.1f}", f"{peak:.1f}"]
        )
    table("Time", ["", "CPU seconds a summary", "Words", "CPU seconds for 100 words", "Peak memory, GB"], times)


def main() -> None:
    """Run one part."""
    parts = {part.__name__: part for part in (rouge, selection, length, office)}
    parser = data_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--sets", nargs="+", default=["qmsum", "squality"])
    parser.add_argument("--modes", nargs="*", default=["paper", "extractive"], help="to score beside the default")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
