"""Fitting a summarizer's quoting to its filter: the quote budgets, and the threshold for declining to answer."""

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

# An answer is worth 1 if it holds its needed strings, minus this if it also quotes an irrelevant source.
_STRAY_COST = 0.1
# Someone who asks for a fact wants little else, so each word of such an answer costs this many times as much.
_FACT_PRICE_FACTOR = 4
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
    """A labelled list, with the filter's results for it. If the filter kept nothing, the answerability is 0."""

    relevant: Sequence[bool]
    needed: Sequence[str]
    fact: bool
    quoter: Quoter
    answerability: float

    def worth(self, budget: QuoteBudget, word_price: float) -> float:
        """Score its answer: 1 if it has the needed strings, minus the costs of its words and of irrelevant quotes."""
        answer = Summary(tuple(self.quoter.quote(budget)))
        stray = any(not self.relevant[sentence.citations[0].index] for sentence in answer.sentences)
        return holds_all(answer.text, self.needed) - _STRAY_COST * stray - word_price * len(answer.text.split())


def read_questions(path: Path, runtime: SummarizerRuntime, folder: Path, track: Track) -> Iterator[Question]:
    """Read examples whose "answers" are the strings that an answer needs. The filter's results are cached."""
    stored = runtime.stored.filter
    if stored is None:
        raise ValueError("This summarizer has no filter, so it does not quote.")
    identity = weights_identity(stored, "query"), hashlib.sha256(stored.head).hexdigest()
    for where, row in track(list(json_lines(read_text(path), str(path))), f"Reading {path}"):
        example = Example.parse(row, where)
        request = read_request(example.query, example.passages, Options(), runtime)

        def read(request: SummaryRequest = request) -> Any:
            result = runtime.filter().find_evidence(request.query.text, request.passages)
            return result.answerability, [(i, raw, attn.starts, attn.weights) for i, raw, attn in result.kept]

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
        word_price: The cost of each word of an answer, where having the needed strings is worth 1.
        declined: The share of lists with an answer that may be declined.
        track: Shows progress.
    """
    answerable = [question for question in questions if any(question.relevant)]
    if not answerable:
        raise ValueError("None of the lists has a relevant document.")
    threshold = sorted(question.answerability for question in answerable)[int(declined * len(answerable))]
    answered = [question for question in answerable if question.answerability >= threshold and question.answerability]
    facts, others = ([question for question in answered if question.fact == kind] for kind in (True, False))
    budgets = _best_budget(facts, _FACT_PRICE_FACTOR * word_price, track), _best_budget(others, word_price, track)
    return QuoteSettings(math.floor(threshold * 1e4) / 1e4, *budgets)


def _best_budget(questions: Sequence[Question], word_price: float, track: Track) -> QuoteBudget:
    """Search the grid by coordinate ascent, from the best pair of temperature and word cost, as those two interact."""
    worth = cache(lambda budget: sum(question.worth(budget, word_price) for question in questions))
    starts = [QuoteBudget(250, cost, 0.03, 0.03, temp) for cost in _GRID["word_cost"] for temp in _GRID["temperature"]]
    best: QuoteBudget = max(track(starts, "Starting"), key=worth)
    for name in track([*_GRID, *_GRID], "Fitting"):
        best = max([best, *(replace(best, **{name: value}) for value in _GRID[name])], key=worth)
    return best
