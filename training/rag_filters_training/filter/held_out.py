"""Scores from steps that never saw the list, and the calibrations and figures that follow from them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures, ScoredSet, figures
from rag_filters.filtering.calibration import USUAL_RULE, Calibration, Rule, ScoredList, check_enough
from rag_filters.filtering.scoring import answerability, focused_scores
from rag_filters.filtering.settings import FocusedSettings
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter, calibration_name
from rag_filters_training.common.workers import Track
from rag_filters_training.filter.encoding import EncodedList
from rag_filters_training.filter.fitting import best_windows, joined
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Recipe


@dataclass(frozen=True)
class HeldOut:
    """A list, and the raw scores and the answerability that it got from a step that was fitted without it."""

    example: Example
    raw: list[float]
    answerability: float | None = None

    def scored(self, settings: FocusedSettings, relative: bool = True) -> ScoredList:
        """As a calibration takes it."""
        scores = focused_scores(self.raw, settings, relative)
        return ScoredList(scores, self.example.relevant, self.answerability, max(self.raw))


@torch.no_grad()
def score(step: CrossAttentionStep, one: EncodedList, settings: FocusedSettings) -> HeldOut:
    """Score a list that a step has not seen."""
    batch = joined([one])
    logits = step(batch)
    raw, answers = (
        found if found is None else best_windows(found, one.window_counts, settings.window_penalty).tolist()
        for found in (logits, step.answers(batch, logits))
    )
    return HeldOut(one.drawn.example, raw or [], answerability(answers or []))


def cross_fit(
    lists: Sequence[EncodedList],
    folds: Sequence[Hashable],
    train: Callable[[Sequence[EncodedList]], CrossAttentionStep],
    settings: FocusedSettings,
    track: Track,
) -> dict[str, list[HeldOut]]:
    """Score each fold by a step that is trained on all the others. A list whose fold is None is never held out."""
    found = {}
    for fold in track(sorted(set(folds) - {None}, key=str), "Holding out each part"):
        step = train([one for one, own in zip(lists, folds, strict=True) if own != fold])
        found[str(fold)] = [score(step, one, settings) for one, own in zip(lists, folds, strict=True) if own == fold]
    return found


def check_held_out(lists: Sequence[TrainingList], recipe: Recipe) -> None:
    """Refuse, before any training, lists that are too few to set the threshold."""
    check_enough(sum(any(one.example.relevant) for one in lists), recipe.recall)


def calibrated(
    stored: StoredFilter,
    settings: FocusedSettings,
    held_out: Mapping[str, Sequence[HeldOut]],
    recipe: Recipe,
) -> tuple[StoredFilter, dict[str, Figures]]:
    """A filter with the thresholds that held-out domains give it, and its figures on each."""
    settings = replace(settings, relative_weight=recipe.relative_weight, relative_bounds=recipe.relative_bounds)
    random = Random(recipe.seed)
    useful = ([row for row in domain if any(row.example.relevant)] for domain in held_out.values())
    rows = [row for domain in useful for row in random.sample(domain, min(len(domain), recipe.calibration_lists))]
    found = calibrations(rows, settings, recipe.recall)
    stored = replace(stored, method="query", query=settings, calibrations={**stored.calibrations, **found})
    return stored, {domain: held_out_figures(rows, settings, found) for domain, rows in held_out.items()}


def calibrations(
    rows: Sequence[HeldOut], settings: FocusedSettings, recall: float, rule: Rule = USUAL_RULE
) -> dict[str, Calibration]:
    """The list-relative and the absolute calibration, by their stored names. Only the first has the rule."""
    return {
        calibration_name("query", relative): Calibration.from_lists(
            [row.scored(settings, relative) for row in rows], recall, rule if relative else Rule()
        )
        for relative in (True, False)
    }


def held_out_figures(rows: Sequence[HeldOut], settings: FocusedSettings, found: dict[str, Calibration]) -> Figures:
    """The list-relative figures of some rows, at the threshold of `found`."""
    bar, lists = found[calibration_name("query", relative=True)].bar(), [row.scored(settings) for row in rows]
    scored = ScoredSet([list(one.scores) for one in lists], [row.raw for row in rows], list(map(bar.kept, lists)))
    return figures([row.example for row in rows], scored)
