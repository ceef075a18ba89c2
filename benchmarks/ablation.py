"""Refit the step without each of its parts, and measure it on domains that it was not fitted on."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from reporting import cell, table

from rag_filters.filtering.step import OVERLAP_FEATURES, StepInput
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters_training.commands.options import list_inputs
from rag_filters_training.common.workers import silently
from rag_filters_training.filter.encoding import ListEncoder
from rag_filters_training.filter.fitting import fit
from rag_filters_training.filter.held_out import calibrations, cross_fit, held_out_figures


def hide(windows: StepInput, features: slice) -> StepInput:
    """Make some match features the same for every window."""
    matches = windows.matches.clone()
    matches[:, features] = 0.4
    return replace(windows, matches=matches)


PARTS: dict[str, Callable[[StepInput], StepInput]] = {
    "Nothing": lambda windows: windows,
    "Attention over the document": lambda windows: replace(windows, text=torch.zeros(1, 1).expand_as(windows.text)),
    "Attention over the query": lambda windows: replace(windows, query=torch.zeros(1, 1).expand_as(windows.query)),
    "Word overlap": partial(hide, features=slice(OVERLAP_FEATURES)),
    "State matching": partial(hide, features=slice(OVERLAP_FEATURES, None)),
}


def main() -> None:
    """Run the ablation. The gate is left out throughout, since it leaves on-topic documents alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the recipe's paths")
    parser.add_argument("--states", type=Path, required=True, help="the cache that `rag-filters-train step` filled")
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--share", type=float, default=1.0, help="as it was given to `step`")
    parser.add_argument("--dtype", default="float32", help="as it was given to `step`")
    parser.set_defaults(recipe="shipped", cache_dir=None, local_files_only=False, device="cpu")
    arguments = parser.parse_args()
    recipe, lists = list_inputs(arguments, silently)
    stored = StoredFilter.open(arguments.model, Hub())
    encoder = ListEncoder(stored, recipe.depths, arguments.states, torch.device("cpu"), arguments.dtype)
    settings = replace(encoder.settings, relative_weight=recipe.relative_weight, relative_bounds=recipe.relative_bounds)
    lists = [
        replace(one, source=replace(one.source, trains="step"))
        for one in encoder.scorable(lists)
        if one.source.trains != "gate"
    ]
    torch.manual_seed(recipe.seed)
    blank = encoder.blank_step(lists[::10], recipe.heads, silently)
    whole = [encoder.read(one, blank) for one in lists]
    domains = sorted({one.source.domain for one in lists if one.source.domain})
    folds = [domains.index(one.source.domain) % 2 if one.source.domain else None for one in lists]
    train = partial(fit, blank, recipe=recipe, window_penalty=settings.window_penalty)
    rows = []
    for name, change in PARTS.items():
        found = cross_fit(
            [replace(one, windows=change(one.windows)) for one in whole], folds, train, settings, silently
        )
        scored = {row.example: row for part in found.values() for row in part}
        thresholds = calibrations(list(scored.values()), settings, recipe.recall)
        by_domain = ([scored[one.example] for one in lists if one.source.domain == domain] for domain in domains)
        results = [held_out_figures(some, settings, thresholds) for some in by_domain]
        rows.append(
            [
                name,
                *(cell(fmean(one[key] for one in results)) for key in ("auroc", "raw_auroc", "irrelevant_kept_at_95")),
            ]
        )
    table("Ablation", ["Left out", "AUROC", "AUROC, `relative=False`", "Irrelevant kept at 95% recall"], rows)


if __name__ == "__main__":
    main()
