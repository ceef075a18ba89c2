"""The paper's experiment: a tuned detector beside its baselines, on in-domain and cross-domain sets."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor

from rag_filters.filtering.scoring import query_free_scores
from rag_filters.filtering.settings import QueryFreeSettings
from rag_filters_training.code.classifiers import Classifier
from rag_filters_training.code.readings import Reader
from rag_filters_training.code.samples import Sample
from rag_filters_training.code.tuning import auroc_lead, detection_figures, labels, raw_scores
from rag_filters_training.common.reports import rouge
from rag_filters_training.common.workers import Track


def measure(
    samples: Sequence[Sample],
    name: str,
    reader: Reader,
    settings: QueryFreeSettings,
    classifiers: Mapping[str, Sequence[Classifier]],
    embed: Callable[[Sequence[str]], Tensor],
    track: Track,
) -> dict[str, Any]:
    """Every scorer's figures on one set, CODE's lead over each baseline, the summaries' ROUGE, and sim(C).

    Args:
        samples: The set.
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
        "Sentence-BERT": [torch.cat([nearest_cosines(one) for one in cosines])],
        "length": [_by_length(samples, relevant)],
    }
    wanted = [sample.relevant for sample in samples]
    leads = {kind: auroc_lead(runs["CODE"][0], seeds, wanted) for kind, seeds in runs.items() if kind != "CODE"}
    if settings.delta_share is not None:
        runs["CODE, raw r"] = [torch.cat(lists)]
    masks = list(map(torch.tensor, wanted))
    written = [reader.encode.vocabulary.decode(one.summary) for one in readings]
    return {
        "samples": len(samples),
        "scorers": {kind: _over_seeds([detection_figures(s, relevant) for s in seeds]) for kind, seeds in runs.items()},
        "auroc_leads": leads,
        "similarity": fmean(one[mask][:, ~mask].mean().item() for one, mask in zip(cosines, masks, strict=True)),
        **rouge(written, [sample.summary for sample in samples]),
    }


def nearest_cosines(cosines: Tensor) -> Tensor:
    """The Sentence-BERT baseline: a document is as relevant as it is like its nearest neighbour."""
    return (cosines - 2 * torch.eye(len(cosines))).amax(dim=1)


def _by_length(samples: Sequence[Sample], relevant: Sequence[bool]) -> Tensor:
    """Word counts, signed in whichever way separates this set better: an upper bound on the shortcut."""
    words = torch.tensor([len(text.split()) for sample in samples for text in sample.documents])
    return max(words, -words, key=lambda scores: detection_figures(scores, relevant)["auroc"])


def _over_seeds(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    return means | {f"{name}_sd": pstdev(run[name] for run in runs) for name in runs[0] if len(runs) > 1}
