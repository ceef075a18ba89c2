"""Cutting documents into chunks with the frameworks' own splitters, and retrieving a query's list from them."""

import gzip
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_filters.evaluation.baselines import BM25

Span = tuple[int, int]

# How an app might ingest office documents, and how many chunks it would then retrieve.
PIPELINES = {"recursive": 8, "headers": 8, "llamaindex": 4, "markdown": 6}
_HEADERS = [("#", "Header 1"), ("##", "Header 2"), ("###", "Header 3")]

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FUSION_CONSTANT = 60


@dataclass(frozen=True)
class Chunk:
    """A splitter's chunk of the characters `start:end` of the file at `path`. It may have changed the white space."""

    path: str
    start: int
    end: int
    text: str
    metadata: dict[str, str] = field(default_factory=dict)


def office_collections(data: Path) -> dict[str, tuple[str, Path]]:
    """Each collection's split and file, by its name."""
    paths = sorted((data / "documents").glob("*.jsonl.gz"))
    if not paths:
        raise FileNotFoundError(f"{data / 'documents'} holds no collections of office documents.")
    return {path.name.split(".")[0]: (path.name.split(".")[1], path) for path in paths}


def office_chunks(collection: Path, pipeline: str) -> list[Chunk]:
    """Write a collection's files to disk, and load and split them as one of `PIPELINES` does."""
    chunks = []
    with tempfile.TemporaryDirectory() as folder, gzip.open(collection) as rows:
        file = Path(folder, "document.md")
        for row in map(json.loads, rows):
            file.write_bytes(row["text"].encode())
            split = _langchain if pipeline in ("recursive", "headers") else _llama_index
            pieces = [piece for piece in split(file, row["path"], pipeline) if piece[0].strip()]
            spans = _locate(row["text"], [text for text, _ in pieces])
            chunks += [Chunk(row["path"], *span, *piece) for span, piece in zip(spans, pieces, strict=True)]
    return chunks


def manual_chunks(text: str, splitter: str) -> list[Chunk]:
    """A manual's text in chunks of about 800 characters, with no metadata."""
    if splitter == "langchain":
        from langchain_text_splitters import RecursiveCharacterTextSplitter

        texts = RecursiveCharacterTextSplitter(chunk_size=800, chunk_overlap=100).split_text(text)
    else:
        from llama_index.core.node_parser import SentenceSplitter

        texts = SentenceSplitter(chunk_size=200, chunk_overlap=20).split_text(text)
    spans = dict.fromkeys(_locate(text, [piece for piece in texts if piece.strip()]))
    return [Chunk("", start, end, text[start:end]) for start, end in spans]


def _langchain(file: Path, path: str, pipeline: str) -> Iterator[tuple[str, dict[str, Any]]]:
    from langchain_community.document_loaders import TextLoader
    from langchain_text_splitters import MarkdownHeaderTextSplitter, RecursiveCharacterTextSplitter

    documents = TextLoader(file, encoding="utf-8").load()
    if pipeline == "headers":
        documents = MarkdownHeaderTextSplitter(_HEADERS).split_text(documents[0].page_content)
    for chunk in RecursiveCharacterTextSplitter(chunk_size=1000, chunk_overlap=100).split_documents(documents):
        yield chunk.page_content, chunk.metadata | {"source": path}


def _llama_index(file: Path, path: str, pipeline: str) -> Iterator[tuple[str, dict[str, Any]]]:
    from llama_index.core import SimpleDirectoryReader
    from llama_index.core.node_parser import MarkdownNodeParser, SentenceSplitter

    names = {"file_path": path, "file_name": Path(path).name}
    nodes: Sequence[Any] = SimpleDirectoryReader(input_files=[file], file_metadata=lambda _: dict(names)).load_data()
    if pipeline == "markdown":
        nodes = SentenceSplitter(chunk_size=512, chunk_overlap=20)(MarkdownNodeParser()(nodes))
    else:
        nodes = SentenceSplitter()(nodes)
    return ((node.get_content(), node.metadata) for node in nodes)


def _locate(text: str, pieces: Sequence[str]) -> Iterator[Span]:
    """Find consecutive, overlapping pieces in a text by their visible characters, since splitters drop the others."""
    positions = [index for index, character in enumerate(text) if _is_visible(character)]
    visible = "".join(text[index] for index in positions)
    start = end = 0
    for piece in pieces:
        key = "".join(filter(_is_visible, piece))
        # The header splitter joins sections that have the same headings, and leaves out the lines between them.
        opening, closing = (key, key) if key in visible else (key[:20], key[-20:])
        start = visible.index(opening, max(start, end - len(key)))
        end = visible.index(closing, start + len(key) - len(closing)) + len(closing)
        yield positions[start], positions[end - 1] + 1


def _is_visible(character: str) -> bool:
    return character.isprintable() and not character.isspace()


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
