"""From a Trainer's checkpoint to one of a summarizer's two models."""

import shutil
from dataclasses import replace
from pathlib import Path

from rag_filters.models.adapters import Adapter
from rag_filters.models.weights import Weights
from rag_filters_training.common.schedule import Schedule


def trained_part(base: Weights, tokenizer: Path, checkpoint: Path, schedule: Schedule, task: str | None) -> Weights:
    """The base with the checkpoint's adapter, or the whole checkpoint with the tokenizer from another folder."""
    if schedule.lora_rank:
        return replace(base, adapter=Adapter.from_factors(Adapter.read(checkpoint).factors(), base.model, task))
    for path in tokenizer.glob("*token*.json"):
        shutil.copyfile(path, checkpoint / path.name)
    return Weights(folder=checkpoint)
