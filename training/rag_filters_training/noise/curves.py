"""How detection and the validation loss move while a summarizer trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rag_filters.filtering.query_free.settings import QueryFreeSettings
from rag_filters.models.seq2seq import Seq2Seq
from rag_filters_training.noise.encoding import SampleEncoder
from rag_filters_training.noise.readings import Reading
from rag_filters_training.noise.recipe import NoiseRecipe
from rag_filters_training.noise.samples import Sample
from rag_filters_training.noise.tuning import tune


@dataclass(frozen=True)
class Detector:
    """Tunes a model that is being trained, as `tune` would if the run ended here."""

    summarizer: Seq2Seq
    encode: SampleEncoder
    samples: Sequence[Sample]
    settings: QueryFreeSettings
    recipe: NoiseRecipe

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        """The best alpha and beta on the samples, and the figures that they give there."""
        readings = []
        for one in map(self.encode, self.samples):
            visible, controls = self.encode.layout.written_from(one.ids, one.owners), self.encode.vocabulary.control_ids
            summary, attention = self.summarizer.attend(one.ids, visible, self.settings.summary_tokens, controls)
            readings.append(Reading(one, summary, attention.cpu()))
        tuning = tune(readings, self.settings, self.recipe)
        alpha, beta = tuning.settings.alpha, tuning.settings.beta
        return {"alpha": alpha, "beta": beta, **tuning.grid[alpha, beta]}


def curve(log: Sequence[Mapping[str, Any]]) -> list[dict[str, float]]:
    """Each validated step of a Trainer's log, with its loss and its detection figures.

    >>> curve([{"step": 2, "loss": 3.0}, {"step": 2, "eval_loss": 1.5}, {"step": 2, "fpr": 0.25}])
    [{'step': 2, 'fpr': 0.25, 'validation_loss': 1.5}]
    """
    losses = {row["step"]: row["eval_loss"] for row in log if "eval_loss" in row}
    return [{**row, "validation_loss": losses[row["step"]]} for row in log if "fpr" in row]
