"""The pictures of a tuning run and of a training run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rag_filters_training.noise.tuning import ALPHAS, BETAS, Tuning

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
