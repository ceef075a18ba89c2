"""Measure H-QFS on long documents beside its baselines, and print the tables of docs/evaluation.md.

Results are kept in --cache under a digest of each model, so a killed run resumes. Clear it after changing code.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from peers import BART, bart_summary, best_within, bm25_scores, cross_encoder_scores, entails
from reporting import cell, data_parser, mean_cell, table
from rouge_score.rouge_scorer import RougeScorer

from rag_filters import HQFSSummarizer
from rag_filters.models.hub import Hub
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.summarizing.results import Options
from rag_filters.summarizing.runtime import Runtime
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.summarizing.tidying import tidied
from rag_filters.summarizing.writing import checked_against, write
from rag_filters.text.words import words
from rag_filters_training.common.remembering import remembered
from rag_filters_training.common.tasks import Task
from rag_filters_training.qfs.splits import read_with_intents

SELECTED_TOKENS = 1024
JUDGED_SENTENCES = 100
_ROUGE = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)


def sampled(data: Path, name: str, split: str, count: int) -> list[Task]:
    """A seeded sample of a set's queries. A smaller one is the start of a larger one."""
    tasks = read_with_intents(data / f"qfs/{name}.{split}.jsonl.gz")
    return Random(0).sample(tasks, len(tasks))[:count]


class System:
    """A summarizer whose answers are remembered."""

    def __init__(self, model: str, folder: Path, **settings: Any) -> None:
        """Load a model, with some of its generator's settings replaced."""
        stored = StoredSummarizer.open(model, Hub())
        stored = replace(stored, generator_settings=replace(stored.generator_settings, **settings))
        self.runtime, self._folder = Runtime(stored, Hub(), None, None), folder
        parts = [part.identity for part in (stored.ranker, stored.generator) if part]
        self._identity = (parts, stored.ranker_settings, stored.generator_settings, stored.blend)

    def answer(self, task: Task, options: Options = Options()) -> list[dict[str, str]]:  # noqa: B008
        """What a user gets: each sentence's text, and its cited sources with their headings and speakers."""

        def compute() -> list[dict[str, str]]:
            known = {one.citation: one.labelled for one in task.sentences}
            found = HQFSSummarizer(self.runtime).stream(task.query.text, list(task.passages), options).sentences
            return [{"text": s.text, "cited": " ".join(known.get(c, "") for c in s.citations)} for s in found]

        return remembered(self._folder, (self._identity, task, options), compute)

    def text(self, task: Task, options: Options = Options()) -> str:  # noqa: B008
        """An answer's sentences, joined."""
        return " ".join(one["text"] for one in self.answer(task, options))

    def from_lead(self, task: Task) -> str:
        """The same generator and checks, on the document's first sentences."""

        def compute() -> str:
            lead = Ranking(task.sentences, [], task.sentences)
            judge = partial(checked_against, self.runtime.checker())
            found = write(task.query, lead, task.sentences, self.runtime.generator(), judge, task.query.length, False)
            return " ".join(one.text for one in tidied(found, task.sentences) if one.supported)

        return remembered(self._folder, (self._identity, task, "lead"), compute)

    def scores(self, task: Task) -> list[float]:
        """The ranker's order, as a score for each sentence."""
        ranks = {one: i for i, one in enumerate(self.runtime.ranker().rank(task.query, task.sentences).sentences)}
        return [-ranks.get(one, len(ranks)) for one in task.sentences]


@cache
def _vocabulary() -> Vocabulary:
    return Vocabulary.load(Hub().fetch(BART))


def selected(task: Task, scores: Sequence[float], tokens: int = SELECTED_TOKENS) -> list[Sentence]:
    """The best sentences that fill so many of BART's tokens."""
    sentences = task.sentences
    return [sentences[i] for i in best_within(scores, lambda i: len(_vocabulary().encode(sentences[i].text)), tokens)]


def by_bm25(task: Task, tokens: int = SELECTED_TOKENS) -> str:
    """BM25's best sentences."""
    scores = bm25_scores(task.query.text, [one.text for one in task.sentences])
    return " ".join(one.text for one in selected(task, scores, tokens))


def by_bart(folder: Path, task: Task) -> str:
    """Stock BART's summary of BM25's best sentences."""
    return remembered(folder, (BART, task), lambda: bart_summary(by_bm25(task)))


def peer_scores(folder: Path, task: Task) -> list[float]:
    """The cross-encoder's score of every sentence."""
    texts = [one.text for one in task.sentences]
    return remembered(folder, ("cross-encoder", task), lambda: cross_encoder_scores(task.query.text, texts))


def rouge_rows(tasks: Sequence[Task], texts: Sequence[str]) -> dict[str, list[float]]:
    """Each task's stemmed F1, as the mean over its references."""
    scored = [[_ROUGE.score(one, text) for one in task.summaries] for task, text in zip(tasks, texts, strict=True)]
    return {name: [fmean(one[name].fmeasure for one in row) for row in scored] for name in _ROUGE.rouge_types}


def rouge_cells(tasks: Sequence[Task], texts: Sequence[str]) -> list[str]:
    """ROUGE-1 with its interval, ROUGE-2, ROUGE-L and the mean number of words."""
    first, *others = rouge_rows(tasks, texts).values()
    return [mean_cell(first), *(cell(fmean(row)) for row in others), f"{fmean(len(t.split()) for t in texts):.0f}"]


def copied(tasks: Sequence[Task], texts: Sequence[str]) -> str:
    """The share of the texts' 4-grams that their documents hold."""

    def grams(text: str) -> list[tuple[str, ...]]:
        found = words(text.lower())
        return [tuple(found[i : i + 4]) for i in range(len(found) - 3)]

    sources = (set(grams(" ".join(one.text for one in task.sentences))) for task in tasks)
    return cell(fmean(gram in source for source, text in zip(sources, texts, strict=True) for gram in grams(text)))


def print_rouge(system: System, sets: dict[str, list[Task]], folder: Path, peers: bool) -> None:
    """The answers beside the baselines', and the paired difference in ROUGE-1."""
    rows = []
    for name, tasks in sets.items():
        writers: dict[str, Callable[[Task], str]] = {
            "H-QFS": system.text,
            "H-QFS, extractive": partial(system.text, options=Options("extractive")),
            "BM25's sentences": lambda task: by_bm25(task, task.query.length),
        }
        if peers and name == "qmsum":
            writers["Our generator on the lead"] = system.from_lead
        elif peers:
            writers["bart-large-cnn on BM25's"] = partial(by_bart, folder)
        texts = {writer: list(map(call, tasks)) for writer, call in writers.items()}
        ours = rouge_rows(tasks, texts["H-QFS"])["rouge1"]
        for writer, own in texts.items():
            leads = [a - b for a, b in zip(ours, rouge_rows(tasks, own)["rouge1"], strict=True)]
            rows.append([name, writer, *rouge_cells(tasks, own), mean_cell(leads) if any(leads) else ""])
    table("ROUGE", ["Set", "Writer", "ROUGE-1", "ROUGE-2", "ROUGE-L", "Words", "H-QFS's lead in ROUGE-1"], rows)


def print_selection(system: System, sets: dict[str, list[Task]], folder: Path) -> None:
    """How much of the references the selected tokens hold."""
    rankers = {
        "H-QFS": system.scores,
        "Lead": lambda task: [-i for i in range(len(task.sentences))],
        "BM25": lambda task: bm25_scores(task.query.text, [one.text for one in task.sentences]),
        "Cross-encoder": partial(peer_scores, folder),
    }
    scorer = RougeScorer(["rouge2"], use_stemmer=True)

    def recall(task: Task, scores: Sequence[float]) -> float:
        text = " ".join(one.text for one in selected(task, scores))
        return fmean(scorer.score(summary, text)["rouge2"].recall for summary in task.summaries)

    rows = (
        [name, *(mean_cell([recall(t, r(t)) for t in tasks]) for r in rankers.values())] for name, tasks in sets.items()
    )
    table(f"ROUGE-2 recall of the {SELECTED_TOKENS:,} tokens selected", ["Set", *rankers], rows)


def print_support(system: System, sets: dict[str, list[Task]], folder: Path) -> None:
    """Whether an outside judge finds the sentences in their citations, and how much is copied."""
    rows = []
    for name, tasks in sets.items():
        written = [(one["cited"], one["text"]) for task in tasks for one in system.answer(task)]
        judged = Random(0).sample(written, min(len(written), JUDGED_SENTENCES))
        verdicts = [remembered(folder, ("entails", pair), partial(entails, *pair)) for pair in judged]
        references = [task.summaries[0] for task in tasks]
        rows.append(
            [name, mean_cell(verdicts), copied(tasks, list(map(system.text, tasks))), copied(tasks, references)]
        )
    table("Support", ["Set", "Entailed by their citations", "Copied 4-grams", "Copied by the references"], rows)


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="base")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--sets", nargs="+", default=["qmsum", "squality", "aclsum"])
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True, help="run the slow baselines")
    arguments = parser.parse_args()
    sets = {name: sampled(arguments.data, name, arguments.split, arguments.queries) for name in arguments.sets}
    system = System(arguments.model, arguments.cache)
    print_rouge(system, sets, arguments.cache, arguments.peers)
    print_support(system, sets, arguments.cache)
    if arguments.peers:
        print_selection(system, sets, arguments.cache)


if __name__ == "__main__":
    main()
