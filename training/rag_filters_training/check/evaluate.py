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
    """Score each of an answer's sentences that has words and a label."""
    passages = [read_page(passage).passage for passage in answer.passages]
    known = Literals([answer.query, *(f"{passage.heading}\n{passage.text}" for passage in answer.passages)])
    originals = [f"{passage.source}\n{passage.text}" for passage in answer.passages]
    for verdict in Check(checker, passages, answer.query, originals).verdicts(answer.text):
        text, span = answer.text[verdict.start : verdict.end], (verdict.start, verdict.end)
        if any(map(str.isalnum, text)) and (answer.judged is None or overlaps(*span, answer.judged)):
            prob = min(max(verdict.score, 1e-9), 1 - 1e-9)
            yield Scored(overlaps(*span, answer.unsupported), math.log(prob / (1 - prob)), known.has_new_figure(text))


def fit_settings(sets: Mapping[str, Sequence[Scored]], recipe: CheckRecipe) -> CheckerSettings:
    """Pick the figure penalty that catches the most false sentences.

    Each penalty gets the strictest threshold at which no set loses more true sentences than the recipe allows.
    """

    def threshold(penalty: float, rejected: float, twins_rejected: float) -> float:
        true_logits = {
            name: [row.logit - penalty * row.new_figure for row in rows if not row.false] for name, rows in sets.items()
        }
        logit = min(
            np.quantile(logits, twins_rejected if name == TWINS else rejected)
            for name, logits in true_logits.items()
            if logits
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
    return max(candidates, key=lambda settings: fmean(rates(sentences, settings)[1] for sentences in sets.values()))


def rates(sentences: Sequence[Scored], settings: CheckerSettings) -> tuple[float, float]:
    """The shares of true sentences and of false ones that are rejected."""
    scores = [(row.false, sigmoid(row.logit - settings.figure_penalty * row.new_figure)) for row in sentences]
    true, false = ([value < settings.threshold for label, value in scores if label == kind] for kind in (False, True))
    return sum(true) / max(len(true), 1), sum(false) / max(len(false), 1)
