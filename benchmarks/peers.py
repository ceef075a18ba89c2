"""The public models that the benchmarks compare with, or judge by."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, compress
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder

from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import BM25, CROSS_ENCODER, titled_texts
from rag_filters.evaluation.report import ScoredSet
from rag_filters_training.common.cache import remembered

PEERS = [CROSS_ENCODER, "mixedbread-ai/mxbai-rerank-xsmall-v1"]


@cache
def cross_encoder(name: str = CROSS_ENCODER) -> CrossEncoder:
    """With sentence-transformers' defaults, in float32."""
    return CrossEncoder(name, activation_fn=torch.nn.Identity(), model_kwargs={"dtype": torch.float32})


def logits(name: str, example: Example, folder: Path) -> list[float]:
    """A cross-encoder's logit for each document with its title, kept in a folder."""
    pairs = [(example.query, text) for text in titled_texts(example)]
    return remembered(folder, (name, pairs), lambda: cross_encoder(name).predict(pairs, batch_size=2).tolist())


def cross_encoder_scores(query: str, texts: Sequence[str]) -> list[float]:
    """One logit for each text."""
    return cross_encoder().predict([(query, text) for text in texts]).tolist()


def bm25_scores(query: str, texts: Sequence[str]) -> list[float]:
    """With word counts from these texts."""
    index = BM25(texts)
    return [index.score(query, text) for text in texts]


def best_within(scores: Sequence[float], cost: Callable[[int], int], budget: int) -> list[int]:
    """The places of the best items, in source order, until the budget is spent. The last one may overrun it."""
    chosen = []
    for place in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if budget <= 0:
            break
        chosen.append(place)
        budget -= cost(place)
    return sorted(chosen)


def at_recall(
    peer: Mapping[str, ScoredSet], sets: Mapping[str, Sequence[Example]], recall: float
) -> dict[str, ScoredSet]:
    """A peer's verdicts at the highest threshold that gives it this mean recall on `sets`."""
    shares = []
    for name, examples in sets.items():
        answerable = [pair for pair in zip(examples, peer[name].scores, strict=True) if any(pair[0].relevant)]
        for example, scores in answerable:
            weight = 1 / (sum(example.relevant) * len(answerable) * len(sets))
            shares += [(score, weight) for score in compress(scores, example.relevant)]
    ranked, weights = zip(*sorted(shares, reverse=True), strict=True)
    threshold = ranked[bisect_left(list(accumulate(weights)), recall - 1e-9)]
    return {
        name: replace(scored, kept=[[score >= threshold for score in row] for row in scored.scores])
        for name, scored in peer.items()
    }
