"""Measure filters beside the MiniLM cross-encoder on the same queries, and print the tables of docs/evaluation.md.

Scores are kept in --cache under a digest of each model, so a killed run resumes and an unchanged model is not rerun.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from peers import at_recall, logits
from reporting import cell, table

from rag_filters.data.examples import Example, read_examples
from rag_filters.evaluation.baselines import CROSS_ENCODER
from rag_filters.evaluation.report import (
    Figures,
    ScoredSet,
    figures,
    intervals,
    mean_figures,
    mean_resampled,
    resampled,
)
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.stored import StoredFilter, calibration_name
from rag_filters.models.hub import Hub
from rag_filters_training.filter.evaluate import read_lists

UNSEEN = ("covidqa", "cranfield", "policyqa", "scifact", "tatqa")
SETS = (*UNSEEN, "nq", "hotpotqa", "nomiracl")
PEER = "cross-encoder"

Sets = Mapping[str, Sequence[Example]]
Run = dict[str, ScoredSet]


def run_filter(model: str, sets: Sets, cache: Path, dtype: str | None = None) -> dict[bool, Run]:
    """A filter's scores and verdicts at its default threshold, list-relative and not."""
    stored = StoredFilter.open(model, Hub())
    runtime, runs = FilterRuntime(stored, None, dtype), {True: {}, False: {}}
    for name, examples in sets.items():
        rows = read_lists(stored, runtime, examples, cache)
        for relative, run in runs.items():
            bar = stored.calibrations[calibration_name("query", relative)].bar()
            lists = [row.scored(stored.query, relative) for row in rows]
            run[name] = ScoredSet([one.scores for one in lists], [row.raw for row in rows], list(map(bar.kept, lists)))
    return runs


def run_peer(sets: Sets, cache: Path, model: str = CROSS_ENCODER) -> dict[bool, Run]:
    """A cross-encoder's scores. List-relative ones have half of the list's best taken off."""
    raw = {name: [logits(model, one, cache) for one in examples] for name, examples in sets.items()}
    return {
        relative: {
            name: ScoredSet([[s - relative * max(row) / 2 for s in row] for row in rows], rows)
            for name, rows in raw.items()
        }
        for relative in (True, False)
    }


def print_ranking(runs: Mapping[str, Run], sets: Sets) -> None:
    """The headline means, and AUROC by set."""
    found = {scorer: {name: figures(sets[name], run[name]) for name in run} for scorer, run in runs.items()}
    drawn = {scorer: {name: resampled(sets[name], run[name]) for name in run} for scorer, run in runs.items()}
    means = {scorer: mean_figures([one[name] for name in UNSEEN]) for scorer, one in found.items()}
    mean_draws = {scorer: mean_resampled([one[name] for name in UNSEEN]) for scorer, one in drawn.items()}
    rows = []
    for scorer, mean in means.items():
        ends = intervals(mean_draws[scorer])
        leads: list[Figures] = [
            {"lead": own["auroc"] - peer["auroc"]}
            for own, peer in zip(mean_draws[scorer], mean_draws[PEER], strict=True)
        ]
        lead = "" if scorer == PEER else cell(mean["auroc"] - means[PEER]["auroc"], intervals(leads)["lead"])
        rows.append(
            [scorer, *(cell(mean[key], ends[key]) for key in ("auroc", "raw_auroc", "irrelevant_kept_at_95")), lead]
        )
    columns = ["Scorer", "AUROC", "AUROC, `relative=False`", "Irrelevant kept at 95% recall", "AUROC lead"]
    table("Mean of the five unseen domains", columns, rows)

    def auroc(scorer: str, name: str) -> str:
        return (
            cell(found[scorer][name]["auroc"], intervals(drawn[scorer][name])["auroc"]) if name in runs[scorer] else "-"
        )

    by_set = ([name, *(auroc(scorer, name) for scorer in runs)] for name in SETS[:-1])
    table("AUROC by set", ["Set", *runs], by_set)


def print_thresholds(title: str, runs: Mapping[str, Run], sets: Sets) -> None:
    """Recall and what is dropped: each filter at its default threshold, then the peer at the same mean recall."""
    rows = []
    for model in (scorer for scorer in runs if scorer != PEER):
        recall = fmean(figures(sets[name], runs[model][name])["recall"] for name in UNSEEN)
        for scorer, run in (
            (model, runs[model]),
            (f"{PEER}, as {model}", at_recall(runs[PEER], {name: sets[name] for name in UNSEEN}, recall)),
        ):
            found = {name: figures(sets[name], run[name]) for name in SETS}
            shown = [mean_figures([found[name] for name in UNSEEN]), *(found[name] for name in SETS[:-1])]
            pairs = (f"{cell(one['recall'])} / {cell(one['irrelevant_dropped'])}" for one in shown)
            rows.append([scorer, *pairs, cell(found["nomiracl"]["empty_lists"])])
    table(title, ["Scorer", "Unseen mean", *SETS[:-1], "nomiracl, empty"], rows)


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """The data, the models and the cache."""
    parser.add_argument("data", type=Path, help="holds relevance/test/NAME.jsonl.gz and relevance/train")
    parser.add_argument("--models", nargs="+", default=["base", "small"])
    parser.add_argument("--dtype", help="the filters' number format (default: by the hardware)")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-scores"))


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100, help="how many of each set's first queries")
    parser.add_argument("--peers", nargs="*", default=[], help="more cross-encoders, for the unseen sets")
    add_shared_options(parser)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    sets = {
        name: read_examples(arguments.data / f"relevance/test/{name}.jsonl.gz")[: arguments.queries] for name in SETS
    }
    both = {model: run_filter(model, sets, arguments.cache, arguments.dtype) for model in arguments.models}
    both[PEER] = run_peer(sets, arguments.cache)
    others = {name: run_peer({s: sets[s] for s in UNSEEN}, arguments.cache, name)[True] for name in arguments.peers}
    relative, absolute = ({scorer: runs[key] for scorer, runs in both.items()} for key in (True, False))
    print_ranking(relative | others, sets)
    print_thresholds("Recall / irrelevant dropped, at the default threshold", relative, sets)
    print_thresholds("The same with `relative=False`", absolute, sets)


if __name__ == "__main__":
    main()
