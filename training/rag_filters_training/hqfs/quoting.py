"""Fitting a summarizer's quoting to its filter: what a quotation must bring, and when to decline."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import Evidence
from rag_filters.summarizing.quoting import QuoteBudget, Quoter, QuoteSettings
from rag_filters.summarizing.request import SummaryRequest, read_request
from rag_filters.summarizing.results import Options, Summary
from rag_filters.summarizing.runtime import SummarizerRuntime
from rag_filters_training.common.cache import remembered, weights_identity
from rag_filters_training.common.tasks import holds_all
from rag_filters_training.common.workers import Track

# An answer is worth 1 if it holds its needed strings, less this if it also quotes a source that has no part of it.
_STRAY_COST = 0.1
# Whoever asks for a fact wants little else, so there a word costs so many times as much.
_FACT_PRICE = 4
_GRID: dict[str, tuple[Any, ...]] = {
    "word_cost": (0.001, 0.0015, 0.002, 0.0025, 0.003, 0.004, 0.006),
    "temperature": (0.5, 0.7, 1.0, 1.5, 2.0),
    "run_cost": (0.01, 0.03, 0.1, 0.3),
    "new_topic_cost": (0.01, 0.03, 0.1),
    "lone_share": (0.6, 0.7, 0.8),
    "max_words": (70, 120, 180, 250),
}


@dataclass(frozen=True)
class Question:
    """A labelled list, with what the filter made of it. If it kept nothing, the answerability is 0."""

    relevant: Sequence[bool]
    needed: Sequence[str]
    fact: bool
    quoter: Quoter
    answerability: float

    def worth(self, budget: QuoteBudget, word_price: float) -> float:
        """What its answer is worth to the asker."""
        answer = Summary(tuple(self.quoter.quote(budget)))
        stray = any(not self.relevant[one.citations[0].index] for one in answer.sentences)
        return holds_all(answer.text, self.needed) - _STRAY_COST * stray - word_price * len(answer.text.split())


def read_questions(path: Path, runtime: SummarizerRuntime, folder: Path, track: Track) -> Iterator[Question]:
    """Examples with their needed strings as "answers". The filter's readings are cached."""
    stored = runtime.stored.filter
    if stored is None:
        raise ValueError("This summarizer has no filter, so it does not quote.")
    identity = weights_identity(stored, "query"), hashlib.sha256(stored.head).hexdigest()
    for where, row in track(list(json_lines(read_text(path), str(path))), f"Reading {path}"):
        example = Example.parse(row, where)
        request = read_request(example.query, example.passages, Options(), runtime)

        def read(request: SummaryRequest = request) -> Any:
            found = runtime.filter().find_evidence(request.query.text, request.passages)
            return found.answerability, [(i, raw, own.starts, own.weights) for i, raw, own in found.kept]

        answerability, rows = remembered(folder, (identity, request.query.text, request.passages), read)
        kept = [Evidence(index, raw, Attention(tuple(starts), tuple(weights))) for index, raw, starts, weights in rows]
        quoter = Quoter(request.query.topic, request.sources, kept)
        yield Question(
            example.relevant, row.get("answers", ()), request.query.fact, quoter, bool(kept) * (answerability or 0.0)
        )


def fit_quoting(questions: Sequence[Question], word_price: float, declined: float, track: Track) -> QuoteSettings:
    """Fit on lists from domains that the filter has not trained on.

    Args:
        questions: The lists.
        word_price: What each word costs an answer whose needed strings are worth 1.
        declined: The share of lists with an answer that may be declined.
        track: Shows progress.
    """
    answerable = [one for one in questions if any(one.relevant)]
    if not answerable:
        raise ValueError("None of the lists has a relevant document.")
    floor = sorted(one.answerability for one in answerable)[int(declined * len(answerable))]
    answered = [one for one in answerable if one.answerability >= floor and one.answerability]
    facts, others = ([one for one in answered if one.fact == kind] for kind in (True, False))
    budgets = _best_budget(facts, _FACT_PRICE * word_price, track), _best_budget(others, word_price, track)
    return QuoteSettings(math.floor(floor * 1e4) / 1e4, *budgets)


def _best_budget(questions: Sequence[Question], word_price: float, track: Track) -> QuoteBudget:
    """Coordinate ascent. The temperature and a word's cost move together, so it starts at their best pair."""
    worth = cache(lambda budget: sum(one.worth(budget, word_price) for one in questions))
    starts = [QuoteBudget(250, cost, 0.03, 0.03, heat) for cost in _GRID["word_cost"] for heat in _GRID["temperature"]]
    best: QuoteBudget = max(track(starts, "Starting"), key=worth)
    for name in track([*_GRID, *_GRID], "Fitting"):
        best = max([best, *(replace(best, **{name: value}) for value in _GRID[name])], key=worth)
    return best
