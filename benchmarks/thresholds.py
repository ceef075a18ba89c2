"""Measure how well thresholds hold: over repeated splits, from model-made labels, and in each number format.

`formats` compares the number formats, on the validation lists that `rag-filters-train lists` writes to DATA/manuals.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
from relevance import UNSEEN, add_shared_options, cell, run_filter, table

from rag_filters import CrossAttentionFilter
from rag_filters.data.examples import Example, read_examples
from rag_filters.evaluation.report import FILTER, ScoredSet, figures, score_set
from rag_filters.filtering.calibration import Calibration, ScoredList
from rag_filters_training.cli import main as train


def at(threshold: float, examples: Sequence[Example], scores: Sequence[list[float]]) -> tuple[float, float]:
    """Recall, and the share of irrelevant documents dropped."""
    found = figures(examples, ScoredSet([*scores], [*scores], [[s >= threshold for s in row] for row in scores]))
    return found["recall"], found["irrelevant_dropped"]


def splits(arguments: argparse.Namespace) -> None:
    """Calibrate on half of a set's queries and measure on the other half, 500 times."""
    sets = {name: read_examples(arguments.data / f"relevance/test/{name}.jsonl.gz")[:100] for name in UNSEEN}
    run, rows = run_filter(arguments.models[0], sets, arguments.cache)[True], []
    for target in (0.8, 0.9, 0.95):
        rows.append([str(target)])
        for name, examples in sets.items():
            found = []
            for seed in range(500):
                pairs = Random(seed).sample(list(zip(examples, run[name].scores, strict=True)), len(examples))
                threshold = (
                    Calibration.from_lists([ScoredList(row, e.relevant) for e, row in pairs[:50]], target)
                    .bar()
                    .threshold
                )
                found.append(at(threshold, *zip(*pairs[50:], strict=True)))
            rows[-1].append(" / ".join(cell(fmean(column)) for column in zip(*found, strict=True)))
    table(
        f"Recall / irrelevant dropped after calibrating `{arguments.models[0]}` on 50 queries", ["Target", *sets], rows
    )


def transfer(arguments: argparse.Namespace) -> None:
    """Calibrate on questions that a model wrote for a set's documents, and measure on the set's real queries."""
    rows = []
    for name in arguments.sets:
        examples = read_examples(arguments.data / f"relevance/test/{name}.jsonl.gz")[:100]
        labelled = arguments.cache / f"{name}.model-labelled.jsonl"
        if not labelled.exists():
            with tempfile.TemporaryDirectory() as folder:
                corpus = Path(folder, "corpus.jsonl")
                documents = ({"text": p.text, "title": p.title} for example in examples[:30] for p in example.passages)
                corpus.write_text("\n".join(map(json.dumps, documents)))
                train(["label", str(corpus), "--queries=60", f"--out={labelled}"])
        for model in arguments.models:
            loaded = CrossAttentionFilter.from_pretrained(model)
            cells = []
            for one in (loaded, loaded.calibrate(read_examples(labelled))):
                found = figures(examples, score_set(examples, one, {}, {}, lambda: None)[FILTER])
                cells.append(f"{cell(found['recall'])} / {cell(found['irrelevant_dropped'])}")
            rows.append([name, model, *cells])
    table("Recall / irrelevant dropped on real queries", ["Set", "Model", "Default", "From model-made labels"], rows)


def formats(arguments: argparse.Namespace) -> None:
    """The default threshold in each number format, on every fifth list, and how far each is from float32."""
    examples, rows, exact = read_examples(arguments.data / "manuals/validation.jsonl")[::5], [], None
    for dtype in ("float32", "bfloat16", "int8"):
        loaded = CrossAttentionFilter.from_pretrained(arguments.models[0], dtype=dtype)
        results = [loaded.filter(one.query, one.passages) for one in examples]
        kept = [[one.index in {own.index for own in result.kept} for one in result.passages] for result in results]
        scores = [result.scores for result in results]
        found = figures(examples, ScoredSet(scores, scores, kept))
        own = np.concatenate(kept), np.concatenate(scores), np.array([one.answerability or 0 for one in results])
        exact = exact or own
        moved = (f"{abs(mine - theirs).max():.3f}" for mine, theirs in zip(own[1:], exact[1:], strict=True))
        shares = (cell(found[name]) for name in ("auroc", "recall", "irrelevant_dropped"))
        rows.append([dtype, *shares, f"{(own[0] != exact[0]).sum()} of {len(own[0])}", *moved])
    columns = ["AUROC", "Recall", "Irrelevant dropped", "Other verdicts", "Largest change of score", "Of answerability"]
    table(f"`{arguments.models[0]}` on {len(examples)} lists", ["Format", *columns], rows)


def main() -> None:
    """Run one part."""
    parts = {part.__name__: part for part in (splits, transfer, formats)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", default=["covidqa", "policyqa"], help="for transfer")
    add_shared_options(parser)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
