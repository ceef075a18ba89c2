"""ROUGE, as both papers report it."""

from collections.abc import Sequence
from statistics import fmean


def rouge(written: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Mean ROUGE-1, -2 and -L as stemmed F1."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    rows = list(map(scorer.score, references, written))
    return {name: fmean(row[name].fmeasure for row in rows) for name in rows[0]}
