"""Fitting a filter's decision rule and its calibrations on validation sets that training never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import USUAL_RULE, Rule
from rag_filters.filtering.settings import FocusedSettings
from rag_filters_training.filter.held_out import HeldOut, calibrations, held_out_figures

_WEIGHTS = (0.0, 0.25, 0.5)
_BOUNDS = ((-2.0, 3.0), (-4.0, 3.0), (-2.0, 6.0), (-4.0, 6.0))


def cross_validated(
    sets: Mapping[str, Sequence[HeldOut]], settings: FocusedSettings, recall: float, rule: Rule
) -> dict[str, Figures]:
    """Each set's figures, with the floor and the threshold that the other sets give."""
    found = {}
    for name, own in sets.items():
        others = [row for other, rows in sets.items() if other != name for row in rows]
        found[name] = held_out_figures(own, settings, calibrations(others, settings, recall, rule))
    return found


def fit_rule(sets: Mapping[str, Sequence[HeldOut]], settings: FocusedSettings, recall: float) -> Rule:
    """The rule that drops most irrelevant documents in the mean of the sets, when all of them calibrate it."""
    if len(sets) < 2:
        raise ValueError("A rule is fitted on two validation sets or more, each from a domain of its own.")
    rows = [row for own in sets.values() for row in own]

    def dropped(rule: Rule) -> float:
        found = calibrations(rows, settings, recall, rule)
        return fmean(held_out_figures(own, settings, found)["irrelevant_dropped"] or 0 for own in sets.values())

    return max((replace(USUAL_RULE, weight=w, bounds=b) for w, b in product(_WEIGHTS, _BOUNDS)), key=dropped)
