"""Fitting the checker's cut-offs on validation answers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rag_filters.checking.checker import Check, Checker
from rag_filters.checking.figures import Literals
from rag_filters.checking.stored import CheckerSettings
from rag_filters.filtering.scoring import sigmoid
from rag_filters.text.pages import read_page
from rag_filters_training.check.data import TWINS, Answer, overlaps
from rag_filters_training.check.recipe import CheckRecipe

_PENALTIES = (0.0, 0.5, 1.0, 2.0, 4.0)


class Scored(NamedTuple):
    """A sentence's label, its log odds of support, and whether it has a figure that its sources lack."""

    false: bool
    logit: float
    new_figure: bool


def score(checker: Checker, answer: Answer) -> Iterator[Scored]:
    """Each sentence that has words and a label."""
    passages = [read_page(one).passage for one in answer.passages]
    known = Literals([answer.query, *(f"{one.heading}\n{one.text}" for one in answer.passages)])
    originals = [f"{one.source}\n{one.text}" for one in answer.passages]
    for verdict in Check(checker, passages, answer.query, originals).verdicts(answer.text):
        text, span = answer.text[verdict.start : verdict.end], (verdict.start, verdict.end)
        if any(map(str.isalnum, text)) and (answer.judged is None or overlaps(*span, answer.judged)):
            chance = min(max(verdict.score, 1e-9), 1 - 1e-9)
            yield Scored(
                overlaps(*span, answer.unsupported), math.log(chance / (1 - chance)), known.has_new_figure(text)
            )


def fit_settings(sets: Mapping[str, Sequence[Scored]], recipe: CheckRecipe) -> CheckerSettings:
    """The figure penalty that catches most, each with the strictest threshold that every set can bear."""

    def threshold(penalty: float, rejected: float, twins_rejected: float) -> float:
        true = {
            name: [one.logit - penalty * one.new_figure for one in own if not one.false] for name, own in sets.items()
        }
        logit = min(
            np.quantile(own, twins_rejected if name == TWINS else rejected) for name, own in true.items() if own
        )
        return round(sigmoid(logit), 4)

    candidates = [
        CheckerSettings(
            recipe.frozen_layers,
            threshold(penalty, recipe.rejected, recipe.twins_rejected),
            threshold(penalty, recipe.own_rejected, recipe.own_rejected),
            penalty,
        )
        for penalty in _PENALTIES
    ]
    return max(candidates, key=lambda settings: fmean(rates(own, settings)[1] for own in sets.values()))


def rates(sentences: Sequence[Scored], settings: CheckerSettings) -> tuple[float, float]:
    """The shares of true sentences and of false ones that are rejected."""
    chances = [(one.false, sigmoid(one.logit - settings.figure_penalty * one.new_figure)) for one in sentences]
    true, false = (
        [chance < settings.threshold for label, chance in chances if label == kind] for kind in (False, True)
    )
    return sum(true) / max(len(true), 1), sum(false) / max(len(false), 1)
