"""Fitting a summarizer's quoting to its filter: which segments an answer needs, what words cost, and when to decline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import Evidence
from rag_filters.summarizing.quoting import Array, QuoteSettings, Source, choose, read_sources, set_out
from rag_filters.summarizing.request import Request, read_request
from rag_filters.summarizing.results import Options, Summary
from rag_filters.summarizing.runtime import Runtime
from rag_filters_training.common.identity import weights_identity
from rag_filters_training.common.progress import Track
from rag_filters_training.common.remembering import remembered

_PENALTY = 0.3
# A segment that is evidence, and holds no needed string, counts for this share of one that does.
_EVIDENCE_WORTH = 0.3
_RUN_COSTS, _MAX_WORDS = (0.0, 0.05, 0.15), (200, 300)
_BISECTIONS = 6


@dataclass(frozen=True)
class Question:
    """A labelled list, with what the filter made of it."""

    row: dict[str, Any]
    request: Request
    sources: list[Source]
    answerability: float

    @property
    def answerable(self) -> bool:
        """Whether its list holds an answer."""
        return any(doc["relevant"] for doc in self.row["docs"])

    def answer(self, settings: QuoteSettings) -> str:
        """What the summarizer would say, or "" if it would decline."""
        if not self.sources or self.answerability < settings.floor:
            return ""
        return Summary(tuple(set_out(choose(self.sources, settings), self.sources, self.request.sources))).text


def holds_all(text: str, needed: Sequence[str]) -> bool:
    """Whether a text has every needed string, whatever the white space."""
    return all(" ".join(one.split()) in " ".join(text.split()) for one in needed)


def read_questions(path: Path, runtime: Runtime, cache: Path, track: Track) -> Iterator[Question]:
    """Examples with their "answers", and with "evidence" spans in each document. The filter's readings are cached."""
    stored = runtime.stored.filter
    if stored is None:
        raise ValueError("This summarizer has no filter, so it does not quote.")
    identity = weights_identity(stored, "query"), stored.step
    for where, row in track(list(json_lines(read_text(path), str(path))), f"Reading {path}"):
        example = Example.parse(row, where)
        request = read_request(example.query, example.passages, Options(), runtime)

        def read(request: Request = request) -> Any:
            found = runtime.filter().find_evidence(request.query.text, request.passages)
            return found.answerability, [(i, raw, own.starts, own.weights) for i, raw, own in found.kept]

        answerability, rows = remembered(cache, (identity, request.query.text, request.passages), read)
        kept = [Evidence(index, raw, Attention(tuple(starts), tuple(weights))) for index, raw, starts, weights in rows]
        yield Question(
            row, request, read_sources(request.query, request.sources, kept) if kept else [], answerability or 0.0
        )


def fit_quoting(
    train: Sequence[Question], validation: Sequence[Question], words: int, declined: float, track: Track
) -> QuoteSettings:
    """Fit the weights on `train`, and the rest on `validation`.

    Args:
        train: Lists that the filter has not trained on.
        validation: The same, from other domains.
        words: How many words an answer may have on average.
        declined: The share of lists with an answer that may be declined.
        track: Shows progress.
    """
    answerable = [one for one in validation if one.answerable]
    if not (answerable and any(one.answerable and one.sources for one in train)):
        raise ValueError("The training and the validation lists both need some with an answer.")
    chances = sorted(one.answerability * bool(one.sources) for one in answerable)
    start = QuoteSettings(round(chances[int(declined * len(chances))], 4), weights=fit_weights(train))
    candidates = [replace(start, run_cost=cost, max_words=most) for cost in _RUN_COSTS for most in _MAX_WORDS]
    fitted = [_within(words, one, answerable) for one in track(candidates, "Fitting the costs")]
    return max(fitted, key=lambda pair: pair[0])[1]


def fit_weights(questions: Sequence[Question]) -> dict[str, float]:
    """A logistic regression from each segment's features to whether the answer needs it."""
    pairs = [(one, source) for one in questions if one.answerable for source in one.sources]
    names = list(pairs[0][1].features)
    rows = np.concatenate([np.stack([source.features[name] for name in names], axis=1) for _, source in pairs])
    wanted = np.array([target for one, source in pairs for target in _targets(one, source)])

    def loss(weights: Array) -> tuple[float, Array]:
        logits = rows @ weights
        value = (np.logaddexp(0, logits) - wanted * logits).sum() + _PENALTY * weights @ weights / 2
        return value, rows.T @ (expit(logits) - wanted) + _PENALTY * weights

    best = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, best.round(3).tolist(), strict=True))


def _targets(question: Question, source: Source) -> Iterator[float]:
    evidence, page = question.row["docs"][source.index].get("evidence", ()), question.request.pages[source.index]
    for at, segment in enumerate(source.outline.segments):
        start, end = page.origin(segment.start, segment.end)
        needed = any(holds_all(source.outline.part(at), [one]) for one in question.row.get("answers", ()))
        yield any(first < end and start < last for first, last in evidence) * (1.0 if needed else _EVIDENCE_WORTH)


def _within(words: int, settings: QuoteSettings, questions: Sequence[Question]) -> tuple[float, QuoteSettings]:
    """The lowest cost of a word that keeps answers so short, and the share of them that then hold what they need."""
    low, high, best = 3e-4, 3e-2, (0.0, settings)
    for _ in range(_BISECTIONS):
        tried = replace(settings, word_cost=round((low * high) ** 0.5, 5))
        texts = [one.answer(tried) for one in questions]
        if fmean([len(text.split()) for text in texts if text] or [0]) > words:
            low = tried.word_cost
        else:
            right = (
                bool(text) and holds_all(text, one.row["answers"]) for text, one in zip(texts, questions, strict=True)
            )
            high, best = tried.word_cost, (fmean(right), tried)
    return best
