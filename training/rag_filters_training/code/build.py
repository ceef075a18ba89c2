"""The query-free half of a filter's build: make a corpus from passages, train with noise, and tune."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from rag_filters.data.examples import Example
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import SETTINGS_FILE, Hub
from rag_filters_training.code.data import passage_records, split_records, training_sets, tuning_set
from rag_filters_training.code.readings import AttentionReader
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.train import train_summarizer
from rag_filters_training.code.tuning import tune
from rag_filters_training.common.cache import short_digest, weights_identity
from rag_filters_training.common.runs import Run
from rag_filters_training.common.workers import Track

_MAX_RECORDS = 1000  # For each domain.


def build_query_free(
    stock: StoredFilter,
    name: str,
    sources: Mapping[str, Sequence[Example]],
    cache: Path,
    device: torch.device,
    track: Track,
) -> StoredFilter:
    """The stock model with the adapter, the settings and the calibration that the named noise recipe gives."""
    recipe = NoiseRecipe.read(name)
    if not recipe.lora_rank:
        raise ValueError(f"The query-free recipe {name} needs a lora_rank, since both scorers share one base model.")
    max_documents = recipe.most_documents or 2
    records = [
        record
        for domain, examples in sources.items()
        for record in passage_records(examples, domain, _MAX_RECORDS, max_documents)
    ]
    split = split_records(records, [])
    train, validation = training_sets(split, None, recipe)
    folder = cache / f"query-free-{short_digest(weights_identity(stock, 'summary'), recipe, train)}"
    if not (folder / SETTINGS_FILE).exists():
        train_summarizer(stock, train, validation, recipe, Run(folder, cpu=device.type == "cpu"))
    trained = StoredFilter.open(folder, Hub())
    readings = AttentionReader(trained, device, cache).read(tuning_set(split, None, recipe), track, "Summarizing")
    tuning = tune(readings, trained.query_free, recipe)
    return replace(trained, query_free=tuning.settings, calibrations={"summary": tuning.calibration})
