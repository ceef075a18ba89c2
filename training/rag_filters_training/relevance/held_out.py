"""Scores from steps that never saw the list, and the calibrations and figures that follow from them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures, ScoredSet, figures
from rag_filters.filtering.calibration import Calibration, Floor, ScoredList
from rag_filters.filtering.focused.settings import FocusedSettings
from rag_filters.filtering.focused.step import CrossAttentionStep
from rag_filters.filtering.scores import answerability, focused_scores
from rag_filters.filtering.stored import calibration_name
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.encoding import EncodedList
from rag_filters_training.relevance.fitting import best_windows, joined, raw_scores


@dataclass(frozen=True)
class HeldOut:
    """A list, and the raw scores and the answerability that it got from a step that was fitted without it."""

    example: Example
    raw: list[float]
    answerability: float | None = None


@torch.no_grad()
def score(step: CrossAttentionStep, lists: Sequence[EncodedList], settings: FocusedSettings) -> list[HeldOut]:
    """Score lists that a step has not seen."""
    return [
        HeldOut(
            one.drawn.example, raw_scores(step, [one], settings.window_penalty).tolist(), _chance(step, one, settings)
        )
        for one in lists
    ]


def _chance(step: CrossAttentionStep, one: EncodedList, settings: FocusedSettings) -> float | None:
    batch = joined([one])
    if (answers := step.answers(batch, step(batch))) is None:
        return None
    return answerability(best_windows(answers, one.window_counts, settings.window_penalty).tolist())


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
        found[str(fold)] = score(step, [one for one, own in zip(lists, folds, strict=True) if own == fold], settings)
    return found


def calibrations(
    rows: Sequence[HeldOut], settings: FocusedSettings, recall: float, floor: Floor | None = None
) -> dict[str, Calibration]:
    """The list-relative and the absolute calibration, by their stored names. Only the first has the floor."""

    def calibration(relative: bool) -> Calibration:
        scores = ([round(s, 6) for s in focused_scores(row.raw, settings, relative)] for row in rows)
        scored = [
            ScoredList(own, row.example.relevant, row.answerability) for own, row in zip(scores, rows, strict=True)
        ]
        return Calibration.from_lists(scored, recall, floor if relative else None)

    return {calibration_name("query", relative): calibration(relative) for relative in (True, False)}


def held_out_figures(rows: Sequence[HeldOut], settings: FocusedSettings, found: dict[str, Calibration]) -> Figures:
    """The list-relative figures of some rows, at the threshold of `found`."""
    calibration = found[calibration_name("query", relative=True)]
    threshold, bars = calibration.threshold(), (calibration.floor.bar(row.answerability) for row in rows)
    scores = [focused_scores(row.raw, settings, relative=True) for row in rows]
    kept = [[min(value, bar) >= threshold for value in row] for row, bar in zip(scores, bars, strict=True)]
    return figures([row.example for row in rows], ScoredSet(scores, [row.raw for row in rows], kept))
