"""ROUGE, figures with their 95% bootstrap intervals, and tables of them."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from rich.table import Column

from rag_filters.console.printing import print_json, print_line, print_table
from rag_filters.evaluation.report import bootstrap


class Estimate(NamedTuple):
    """A figure, and the ends of its interval."""

    value: float
    low: float
    high: float


# Indexed as report[table title][row label][figure name].
Report = Mapping[str, Mapping[str, Mapping[str, Estimate]]]


def estimate(items: Sequence[Any], figure: Callable[[Sequence[Any]], float] = fmean) -> Estimate:
    """Compute a figure and its interval over items, which must be independent of each other.

    >>> estimate([0.0, 1.0] * 50)
    Estimate(value=0.5, low=0.39, high=0.59)
    """
    resampled = list(map(figure, bootstrap(items)))
    return Estimate(float(figure(items)), *np.percentile(resampled, (2.5, 97.5), method="nearest").tolist())


def print_report(report: Report, as_json: bool) -> None:
    """Print each table that has rows."""
    if as_json:
        print_json(report)
        return
    for title, rows in filter(lambda item: item[1], report.items()):
        names = list(dict.fromkeys(name for row in rows.values() for name in row))
        cells = ([label, *(_cell(row.get(name)) for name in names)] for label, row in rows.items())
        print_table([Column(title), *(Column(name, justify="right") for name in names)], cells)
        print_line("")


def _cell(figure: Estimate | None) -> str:
    return "{:.3g} ({:.3g} to {:.3g})".format(*figure) if figure else "-"


def rouge(written: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Mean ROUGE-1, -2 and -L as stemmed F1."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    rows = list(map(scorer.score, references, written))
    return {name: fmean(row[name].fmeasure for row in rows) for name in rows[0]}
