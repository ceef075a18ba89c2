"""How the benchmark's lists were made: a framework's splitter, then BM25 and embeddings fused by rank.

Rebuilding does not use this file; adding questions does. After `build.py OUT`, `retrieve.py OUT` fills the cache of
chunk embeddings. It needs langchain-text-splitters, llama-index-core, rank-bm25 and sentence-transformers.
"""

import argparse
import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from rank_bm25 import BM25Okapi
from sentence_transformers import SentenceTransformer
from sources import Manual, load_manuals

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOP_K = 8
FUSION_CONSTANT = 60

Span = tuple[int, int]


def split(text: str, splitter: str) -> list[Span]:
    """Return the start and end in `text` of each chunk that the named framework makes."""
    if splitter == "langchain":
        from langchain_text_splitters import RecursiveCharacterTextSplitter

        chunks = RecursiveCharacterTextSplitter(chunk_size=800, chunk_overlap=100).split_text(text)
    else:
        from llama_index.core.node_parser import SentenceSplitter

        chunks = SentenceSplitter(chunk_size=200, chunk_overlap=20).split_text(text)
    return _locate(text, chunks)


def index(manual: Manual, out: Path) -> tuple[list[Span], np.ndarray]:
    """Return the manual's chunks and their embeddings, cached under `out`."""
    path = out / "embeddings" / f"{manual.name}.{manual.splitter}.{manual.sha256[:12]}.npz"
    if not path.exists():
        text = manual.text_path(out).read_text(encoding="utf-8")
        spans = split(text, manual.splitter)
        vectors = _embed([text[start:end] for start, end in spans])
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            np.savez(partial, spans=spans, vectors=vectors)
        Path(partial.name).replace(path)
    with np.load(path) as saved:
        return [(start, end) for start, end in saved["spans"].tolist()], saved["vectors"]


def retrieve(manual: Manual, queries: list[str], out: Path) -> list[list[Span]]:
    """Return each query's top chunks, best first, by reciprocal rank fusion."""
    text = manual.text_path(out).read_text(encoding="utf-8")
    spans, vectors = index(manual, out)
    bm25 = BM25Okapi([_words(text[start:end]) for start, end in spans])
    lists = []
    for query, vector in zip(queries, _embed(queries), strict=True):
        lexical = bm25.get_scores(_words(query))
        fused = _reciprocal_ranks(vectors @ vector) + _reciprocal_ranks(lexical) * (lexical > 0)
        lists.append([spans[position] for position in np.argsort(-fused, kind="stable")[:TOP_K]])
    return lists


def _locate(text: str, chunks: list[str]) -> list[Span]:
    """Find consecutive, overlapping chunks in `text`, ignoring white space, which splitters may drop."""
    positions = [position for position, character in enumerate(text) if not character.isspace()]
    solid = "".join(text.split())
    spans = []
    start = end = 0
    for key in filter(None, ("".join(chunk.split()) for chunk in chunks)):
        start = solid.index(key, max(start, end - len(key)))
        end = start + len(key)
        spans.append((positions[start], positions[end - 1] + 1))
    return list(dict.fromkeys(spans))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _reciprocal_ranks(scores: np.ndarray) -> np.ndarray:
    return 1 / (FUSION_CONSTANT + 1 + np.argsort(np.argsort(-scores, kind="stable")))


@cache
def _model() -> SentenceTransformer:
    return SentenceTransformer(MODEL)


def _embed(texts: list[str]) -> np.ndarray:
    return _model().encode(texts, batch_size=16, normalize_embeddings=True)


def main() -> None:
    """Embed the chunks of every manual."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder given to build.py")
    out = parser.parse_args().out
    for manual in load_manuals().values():
        print(f"{manual.name}: {len(index(manual, out)[0])} chunks", flush=True)


if __name__ == "__main__":
    main()
