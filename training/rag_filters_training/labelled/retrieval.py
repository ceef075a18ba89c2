"""How the lists were retrieved: BM25 and embeddings, fused by rank. Only adding questions needs this."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_filters.evaluation.bm25 import BM25
from rag_filters_training.labelled.chunks import Chunk

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FUSION_CONSTANT = 60


def retrieve(chunks: Sequence[Chunk], queries: Sequence[str], top_k: int) -> list[list[Chunk]]:
    """Return each query's top chunks, best first. The index holds each chunk's metadata in front of its text."""
    texts = [" ".join([*chunk.metadata.values(), chunk.text]) for chunk in chunks]
    vectors, bm25 = _embed(texts), BM25(texts)
    lists = []
    for query, vector in zip(queries, _embed(queries), strict=True):
        lexical = np.array([bm25.score(query, text) for text in texts])
        fused = _reciprocal_ranks(vectors @ vector) + _reciprocal_ranks(lexical) * (lexical > 0)
        lists.append([chunks[position] for position in np.argsort(-fused, kind="stable")[:top_k]])
    return lists


def _reciprocal_ranks(scores: NDArray[Any]) -> NDArray[Any]:
    return 1 / (_FUSION_CONSTANT + 1 + np.argsort(np.argsort(-scores, kind="stable")))


@cache
def _model() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(_MODEL)


def _embed(texts: Sequence[str]) -> NDArray[Any]:
    return np.asarray(_model().encode(list(texts), batch_size=16, normalize_embeddings=True))
