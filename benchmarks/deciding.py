"""Measure what a filter's default keeps, drops and empties, beside another filter folder and the MiniLM cross-encoder.

Each file is a set of lists, with "answers" where a right answer must hold some strings.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, cycle
from pathlib import Path
from random import Random
from statistics import fmean

from peers import at_recall, logits
from reporting import cell, mean_cell, table
from short_answers import Question, read_questions

from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import CROSS_ENCODER
from rag_filters.evaluation.report import ScoredSet, figures, intervals, mean_resampled, resampled
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters_training.common.tasks import holds_all
from rag_filters_training.filter.evaluate import ListScores, read_lists

OFF_TOPIC_LISTS = 10


def run_filter(
    model: str, examples: Sequence[Example], cache: Path, prune: bool = False
) -> tuple[ScoredSet, list[ListScores]]:
    """At its default."""
    stored = StoredFilter.open(model, Hub())
    rows = read_lists(stored, FilterRuntime(stored, None, None), examples, cache, prune=prune)
    bar, lists = stored.calibrations["relative"].bar(), [row.scored(stored.query) for row in rows]
    return ScoredSet([one.scores for one in lists], [row.raw for row in rows], list(map(bar.kept, lists))), rows


def run_peer(examples: Sequence[Example], recall: float, cache: Path) -> ScoredSet:
    """With half of the list's best logit taken off, and the threshold that gives it this recall on these very lists."""
    raw = [logits(CROSS_ENCODER, one, cache) for one in examples]
    scores = [[score - max(row) / 2 for score in row] for row in raw]
    return at_recall({"": ScoredSet(scores, raw)}, {"": examples}, recall)[""]


def off_topic(sets: Mapping[str, Sequence[Example]]) -> list[Example]:
    """Each set's first lists, under the queries of the set after it."""
    lists = list(sets.values())
    pairs = (
        pair
        for own, other in zip(lists, lists[1:] + lists[:1], strict=True)
        for pair in zip(own[:OFF_TOPIC_LISTS], cycle(other))
    )
    return [replace(own, query=other.query, relevant=(False,) * len(own.passages)) for own, other in pairs]


def print_decisions(
    sets: Mapping[str, Sequence[Example]], runs: Mapping[str, Mapping[str, ScoredSet]], strays: Mapping[str, ScoredSet]
) -> None:
    """Each set's recall and share of irrelevant documents dropped, and the lists emptied among all sets."""
    found = {name: {key: figures(sets[key], run[key]) for key in sets} for name, run in runs.items()}

    def pair(some: Sequence[Mapping[str, float]]) -> str:
        return " / ".join(cell(fmean(one[key] for one in some)) for key in ("recall", "irrelevant_dropped"))

    def emptied(name: str, answered: bool) -> str:
        rows = (row for key, own in sets.items() for row in zip(own, runs[name][key].kept, strict=True))
        return mean_cell([not any(kept) for one, kept in rows if any(one.relevant) == answered])

    rows = [[key, *(pair([own[key]]) for own in found.values())] for key in sets]
    rows += [
        ["Mean", *(pair(list(own.values())) for own in found.values())],
        ["Emptied: lists with an answer", *(emptied(name, True) for name in runs)],
        ["On-topic lists with none", *(emptied(name, False) for name in runs)],
        ["Off-topic lists", *(cell(fmean(not any(k) for k in strays[n].kept)) if n in strays else "-" for n in runs)],
    ]
    table("Recall / irrelevant dropped", ["", *runs], rows)


def print_ranking(sets: Mapping[str, Sequence[Example]], runs: Mapping[str, Mapping[str, ScoredSet]]) -> None:
    """Each set's AUROC, and the first scorer's lead over the second, on the same resamples."""
    first, second, *_ = runs
    found = {key: [figures(own, run[key])["auroc"] for run in runs.values()] for key, own in sets.items()}
    found["Mean"] = list(map(fmean, zip(*found.values(), strict=True)))
    leads = {}
    for key, own in sets.items():
        pairs = zip(*(resampled(own, runs[name][key]) for name in (first, second)), strict=True)
        leads[key] = [{"lead": ours["auroc"] - theirs["auroc"]} for ours, theirs in pairs]
    leads["Mean"] = mean_resampled(list(leads.values()))
    rows = ([key, *map(cell, own), cell(own[0] - own[1], intervals(leads[key])["lead"])] for key, own in found.items())
    table("AUROC", ["", *runs, f"Lead over {second}"], rows)


def print_passed(
    questions: Sequence[Question], filters: Mapping[str, tuple[ScoredSet, Sequence[ListScores]]], peer: ScoredSet
) -> None:
    """Whether what is passed on holds the answer's strings, where the whole list does."""
    whole, passed = [[passage.text for passage in one.example.passages] for one in questions], {}
    for name, (scored, rows) in filters.items():
        passed[name] = list(map(compress, whole, scored.kept))
        passed[f"{name}, pruned"] = list(map(compress, (row.pruned for row in rows), scored.kept))
    passed["MiniLM, `top_n=3`"] = [
        [text for _, text in sorted(zip(raw, own, strict=True), reverse=True)[:3]]
        for raw, own in zip(peer.raw_scores, whole, strict=True)
    ]
    asked = [
        bool(one.answers) and holds_all(" ".join(own), one.answers) for one, own in zip(questions, whole, strict=True)
    ]
    size, found = sum(len(" ".join(own)) for own in whole), []
    for name, lists in passed.items():
        texts = list(map(" ".join, lists))
        held = [holds_all(text, one.answers) for text, one in compress(zip(texts, questions, strict=True), asked)]
        found.append([name, mean_cell(held), cell(sum(map(len, texts)) / size)])
    table(f"{len(questions)} lists, {sum(asked)} with an answer", ["", "Answers kept", "Text passed on"], found)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=["base"], help="MiniLM gets the first one's recall on each set")
    parser.add_argument("--queries", type=int, default=200, help="how many of each file")
    parser.add_argument("--answers", type=int, default=2, help="how many of the files hold needed strings, first")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-scores"))
    arguments = parser.parse_args()
    read = {f"{path.parent.name}/{path.name.partition('.')[0]}": read_questions(path) for path in arguments.files}
    questions = {name: Random(0).sample(own, len(own))[: arguments.queries] for name, own in read.items()}
    sets = {name: [one.example for one in own] for name, own in questions.items()}
    answered = list(sets)[: arguments.answers]
    results = {
        model: {key: run_filter(model, own, arguments.cache, prune=key in answered) for key, own in sets.items()}
        for model in arguments.models
    }
    runs, ours = (
        {m: {key: scored for key, (scored, _) in own.items()} for m, own in results.items()},
        arguments.models[0],
    )
    strays = {model: run_filter(model, off_topic(sets), arguments.cache)[0] for model in arguments.models}
    runs["MiniLM"] = {
        key: run_peer(own, figures(own, runs[ours][key])["recall"], arguments.cache) for key, own in sets.items()
    }
    print_ranking(sets, runs)
    print_decisions(sets, runs, strays)
    for key in answered:
        print_passed(questions[key], {model: own[key] for model, own in results.items()}, runs["MiniLM"][key])


if __name__ == "__main__":
    main()
