"""The CODE paper's experiments: a tuned detector beside its baselines, and the analyses of rare bigrams."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor

from rag_filters.filtering.code import Seq2Seq
from rag_filters.filtering.scoring import QueryFreeSettings, query_free_scores
from rag_filters_training.code.classifiers import Classifier, frozen
from rag_filters_training.code.data import Sample
from rag_filters_training.code.readings import AttentionReader, SampleAttention
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.tuning import auroc_lead, detection_figures, labels, raw_scores
from rag_filters_training.common.reports import Estimate, estimate, rouge
from rag_filters_training.common.workers import Track

Bigrams = Counter[tuple[int, int]]
Table = dict[str, dict[str, Estimate]]

_BANDS = {"under 5": 4, "5 to 128": 128, "over 128": float("inf")}
WIDTHS = ((4, 2, 1), (16, 4, 1), (24, 8, 1))
_MAX_BIGRAMS = 5000


def measure(
    samples: Sequence[Sample],
    name: str,
    reader: AttentionReader,
    settings: QueryFreeSettings,
    classifiers: Mapping[str, Sequence[Classifier]],
    embed: Callable[[Sequence[str]], Tensor],
    track: Track,
) -> dict[str, Any]:
    """Every scorer's figures on one set, CODE's lead over each baseline, the summaries' ROUGE, and sim(C).

    Args:
        samples: The test set.
        name: Its name, for the progress display.
        reader: Runs the summarizer.
        settings: The tuned settings.
        classifiers: Trained baselines by name, one for each seed.
        embed: Gives Sentence-BERT vectors of length 1, shape (texts, width).
        track: Shows progress.
    """
    readings = reader.read(samples, track, name)
    relevant = labels(readings)
    lists = raw_scores(readings, settings)
    cosines = [(vectors := embed(sample.documents)) @ vectors.T for sample in track(samples, "Sentence-BERT")]
    runs: dict[str, list[Any]] = {
        "CODE": [[score for r in lists for score in query_free_scores(r.tolist(), settings)]],
        **{kind: [classify(readings) for classify in seeds] for kind, seeds in classifiers.items()},
        "Sentence-BERT": [torch.cat([nearest_cosines(matrix) for matrix in cosines])],
        "length": [_by_length(samples, relevant)],
    }
    label_lists = [sample.relevant for sample in samples]
    leads = {kind: auroc_lead(runs["CODE"][0], seeds, label_lists) for kind, seeds in runs.items() if kind != "CODE"}
    if settings.delta_share is not None:
        runs["CODE, raw r"] = [torch.cat(lists)]
    masks = list(map(torch.tensor, label_lists))
    summaries = [reader.encode.tokenizer.decode(reading.summary) for reading in readings]
    return {
        "samples": len(samples),
        "scorers": {kind: _seed_means([detection_figures(s, relevant) for s in seeds]) for kind, seeds in runs.items()},
        "auroc_leads": leads,
        "similarity": fmean(matrix[mask][:, ~mask].mean().item() for matrix, mask in zip(cosines, masks, strict=True)),
        **rouge(summaries, [sample.summary for sample in samples]),
    }


def nearest_cosines(cosines: Tensor) -> Tensor:
    """The Sentence-BERT baseline: score each document by its cosine similarity to its nearest neighbour."""
    return (cosines - 2 * torch.eye(len(cosines))).amax(dim=1)


def _by_length(samples: Sequence[Sample], relevant: Sequence[bool]) -> Tensor:
    """Score by word count, or by its negative if that has the higher AUROC: an upper bound on what length reveals."""
    words = torch.tensor([len(text.split()) for sample in samples for text in sample.documents])
    return max(words, -words, key=lambda scores: detection_figures(scores, relevant)["auroc"])


def _seed_means(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    return means | {f"{name}_sd": pstdev(run[name] for run in runs) for name in runs[0] if len(runs) > 1}


def count_bigrams(texts: Iterable[Sequence[int]]) -> Bigrams:
    """Count each pair of consecutive tokens."""
    return Counter(pair for ids in texts for pair in pairwise(ids))


def concentration(domains: Sequence[Bigrams]) -> Table:
    """The share of a bigram's occurrences that are in its commonest domain, grouped by the bigram's total count.

    >>> concentration([Counter({(1, 2): 1, (2, 3): 6}), Counter({(2, 3): 2})])["5 to 128"]["concentration"].value
    0.75
    """
    shares: dict[str, list[float]] = {band: [] for band in _BANDS}
    for bigram, total in sum(domains, Bigrams()).items():
        shares[_band(total)].append(max(domain[bigram] for domain in domains) / total)
    sampled = {band: values[:: len(values) // _MAX_BIGRAMS + 1] for band, values in shares.items() if values}
    return {band: {"concentration": estimate(values)} for band, values in sampled.items()}


def attention_by_rarity(readings: Sequence[SampleAttention], counts: Bigrams, settings: QueryFreeSettings) -> Table:
    """A(x), the mean of attention to the power alpha, for input bigrams by rarity, relative to the sample's mean."""
    means: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for reading in readings:
        weights, sample = (reading.attention[settings.layer] ** settings.alpha).mean(dim=0).tolist(), reading.sample
        groups: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for index, (owner, following) in enumerate(pairwise(sample.owners)):
            if owner == following != -1:
                band = _band(counts[sample.ids[index], sample.ids[index + 1]])
                groups[band, sample.relevant[owner]].append(fmean(weights[index : index + 2]))
        for group, values in groups.items():
            means[group].append(fmean(values) / fmean(value for part in groups.values() for value in part))
    kinds = {"relevant": True, "distractor": False}
    rows = {band: {k: estimate(means[band, v]) for k, v in kinds.items() if means[band, v]} for band in _BANDS}
    return {band: row for band, row in rows.items() if row}


def by_width(
    summarizer: Seq2Seq,
    tuning: Sequence[SampleAttention],
    test: Sequence[SampleAttention],
    recipe: NoiseRecipe,
    track: Track,
) -> Table:
    """The Frozen baseline with each of the paper's three MLPs, with one seed."""
    rows = {}
    for widths in WIDTHS:
        (classify,) = frozen(summarizer, tuning, replace(recipe, frozen_widths=widths, baseline_seeds=1), track)
        rows[", ".join(f"{width}N" for width in widths)] = with_intervals(classify(test), test)
    return rows


def with_intervals(scores: Tensor, readings: Sequence[SampleAttention]) -> dict[str, Estimate]:
    """FPR at 95% TPR and AUROC, in percent, from one score for each document."""
    parts = scores.split([len(reading.sample.relevant) for reading in readings])
    samples = [
        list(zip(part.tolist(), reading.sample.relevant, strict=True))
        for part, reading in zip(parts, readings, strict=True)
    ]

    def figure(name: str, resampled: Sequence[Sequence[tuple[float, bool]]]) -> float:
        return 100 * detection_figures(*zip(*(pair for sample in resampled for pair in sample), strict=True))[name]

    names: Mapping[str, str] = {"fpr": "FPR at 95% TPR", "auroc": "AUROC"}
    return {title: estimate(samples, partial(figure, name)) for name, title in names.items()}


def _band(count: int) -> str:
    return next(band for band, limit in _BANDS.items() if count <= limit)
