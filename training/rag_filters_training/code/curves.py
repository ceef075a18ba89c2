"""How detection and the validation loss move while a summarizer trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from rag_filters.filtering.code import Seq2Seq
from rag_filters.filtering.scoring import QueryFreeSettings
from rag_filters_training.code.data import Sample
from rag_filters_training.code.readings import SampleAttention, SampleEncoder
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.tuning import ALPHAS, BETAS, Tuning, tune

_MEASURES = {"fpr": ("FPR at 95% TPR", "viridis_r"), "auroc": ("AUROC", "viridis")}


def plot_tuning(tuning: Tuning, path: Path) -> None:
    """Draw each measure over the grid, with the chosen point marked, and both by decoder layer."""
    figure = Figure(figsize=(14, 4), layout="constrained")
    *maps, by_layer = figure.subplots(1, 3)
    for axes, (measure, (title, colours)) in zip(maps, _MEASURES.items(), strict=True):
        values = [[100 * tuning.grid[alpha, beta][measure] for alpha in ALPHAS] for beta in BETAS]
        figure.colorbar(axes.pcolormesh(ALPHAS, BETAS, values, cmap=colours), label="%")
        axes.plot(tuning.settings.alpha, tuning.settings.beta, "r*", markersize=14, clip_on=False)
        axes.set(title=title, xlabel=r"$\alpha$", ylabel=r"$\beta$")
        by_layer.plot([100 * layer[measure] for layer in tuning.layers], "o-", label=title)
    by_layer.set(title="By cross-attention layer", xlabel="layer", ylabel="%", xticks=range(len(tuning.layers)))
    by_layer.legend()
    figure.savefig(path, dpi=110)


def plot_curve(points: Sequence[Mapping[str, float]], path: Path) -> None:
    """Draw the validation loss and both measures by step."""
    figure, steps = Figure(figsize=(14, 4), layout="constrained"), [point["step"] for point in points]
    loss, *others = figure.subplots(1, 3)
    loss.plot(steps, [point["validation_loss"] for point in points], "o-")
    loss.set(title="Validation loss", xlabel="step")
    for axes, (measure, (title, _)) in zip(others, _MEASURES.items(), strict=True):
        axes.plot(steps, [100 * point[measure] for point in points], "o-")
        axes.set(title=title, xlabel="step", ylabel="%")
    figure.savefig(path, dpi=110)


@dataclass(frozen=True)
class Detector:
    """Measures detection during training, by tuning the model as `tune` would if the run ended here."""

    summarizer: Seq2Seq
    encode: SampleEncoder
    samples: Sequence[Sample]
    settings: QueryFreeSettings
    recipe: NoiseRecipe

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        """The best alpha and beta on the samples, and the figures that they give there."""
        readings = []
        for sample in map(self.encode, self.samples):
            visible, controls = (
                self.encode.layout.written_from(sample.ids, sample.owners),
                self.encode.tokenizer.control_ids,
            )
            summary, attention = self.summarizer.attend(sample.ids, visible, self.settings.summary_tokens, controls)
            readings.append(SampleAttention(sample, summary, attention.cpu()))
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
