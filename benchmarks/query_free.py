"""Measure the query-free filters beside Sentence-BERT, on lists in which a document's length gives nothing away."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from reporting import cell, table

from rag_filters import CrossAttentionFilter
from rag_filters.evaluation.baselines import Embedder, load_embedder
from rag_filters.evaluation.report import auroc
from rag_filters.models.hub import Hub
from rag_filters_training.code.data import Corpus, Sample, VariedCorpus, pieces, read_records
from rag_filters_training.code.evaluate import nearest_cosines
from rag_filters_training.common.reports import estimate

_MOST_WORDS, _MOST_DOCUMENTS = 500, 20


class Judged(NamedTuple):
    """One document's score and label, and a filter's verdict."""

    score: float
    relevant: bool
    kept: bool | None = None


def sets(data: Path, split: str, count: int) -> Iterator[tuple[str, list[Sample]]]:
    """For each corpus: the paper's lists of four, and half as many lists of other sizes and with no distractor."""
    for name in ("cnndm", "samsum"):
        records = read_records(data / f"summaries/{name}.{split}.jsonl.gz")
        records, random = [one for one in records if len(one.documents[0].split()) < _MOST_WORDS], Random(0)
        yield f"{name}, two and two", Corpus(records).samples(count, random)
        mixed = [one for one in VariedCorpus(records, _MOST_DOCUMENTS).samples(count, random) if not all(one.relevant)]
        yield f"{name}, 3 to 20", mixed[: count // 2]
        whole = (pieces(one, random.randint(3, 10)) for one in random.sample(records, min(len(records), count // 2)))
        yield f"{name}, no distractor", [Sample(tuple(own), (True,) * len(own), "") for own in whole]


def filtered(loaded: CrossAttentionFilter, sample: Sample) -> list[Judged]:
    """At the default threshold."""
    result = loaded.filter(None, sample.documents)
    kept = {one.index for one in result.kept}
    return [Judged(score, sample.relevant[at], at in kept) for at, score in enumerate(result.scores)]


def nearest(embed: Embedder, sample: Sample) -> list[Judged]:
    """Each document's highest cosine to another."""
    vectors = embed(sample.documents)
    return list(map(Judged, nearest_cosines(vectors @ vectors.T).tolist(), sample.relevant))


def _auroc(lists: Sequence[Sequence[Judged]]) -> float:
    scores, relevant, _ = zip(*(one for own in lists for one in own), strict=True)
    return auroc(scores, relevant)


def _kept(lists: Sequence[Sequence[Judged]]) -> float:
    return fmean(one.kept for own in lists for one in own if one.relevant)


def _dropped(lists: Sequence[Sequence[Judged]]) -> float:
    return fmean(not one.kept for own in lists for one in own if not one.relevant)


def row(lists: Sequence[Sequence[Judged]]) -> list[str]:
    """The figures that these lists have, with intervals from resampling the lists."""
    mixed, verdicts = not all(one.relevant for one in lists[0]), lists[0][0].kept is not None
    figures = (_auroc, _kept, _dropped)
    found = {one: estimate(lists, one) for one in compress(figures, (mixed, verdicts, mixed and verdicts))}
    return [cell(found[one].value, found[one][1:]) if one in found else "-" for one in figures]


def run(arguments: argparse.Namespace) -> None:
    """Print a table for each set."""
    filters = {model: CrossAttentionFilter.from_pretrained(model) for model in arguments.models}
    embed = load_embedder(Hub(), None)
    for name, samples in sets(arguments.data, arguments.split, arguments.lists):
        judged = {model: [filtered(loaded, one) for one in samples] for model, loaded in filters.items()}
        if not all(samples[0].relevant):
            judged["Sentence-BERT"] = [nearest(embed, one) for one in samples]
            judged["Length"] = [list(map(Judged, map(len, one.documents), one.relevant)) for one in samples]
        rows = ([scorer, *row(lists)] for scorer, lists in judged.items())
        table(f"{name}: {len(samples)} lists", ["Scorer", "AUROC", "Relevant kept", "Distractors dropped"], rows)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds summaries/NAME.SPLIT.jsonl.gz, for cnndm and samsum")
    parser.add_argument("--lists", type=int, default=100, help="how many lists of four")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--models", nargs="+", default=["base", "small"])
    run(parser.parse_args())


if __name__ == "__main__":
    main()
