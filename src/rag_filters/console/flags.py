"""Flags that several commands share."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from rag_filters.data.documents import read_call
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.selection import Selection
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters.models.tokenizer import named_counter
from rag_filters.passages import Passage
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.summarizing.summarizer import HQFSSummarizer

_SCORER_OPTIONS = ("method", "alpha", "beta", "delta", "layer", "ngram", "cuda_graphs", "trust_remote_code")
_POSITION_SUFFIX = re.compile(r", (?:line|item) \d+$")


def add_source_options(parser: argparse.ArgumentParser, default: str | None = "base", required: bool = False) -> None:
    """Declare which model to load, and where it may come from."""
    group = parser.add_argument_group("model")
    suffix = "" if required else f" (default: {default or 'that of the recipe'})"
    group.add_argument("--model", default=default, required=required, help=f"a name, a folder or a hub id{suffix}")
    group.add_argument("--cache-dir", metavar="DIR", help="the Hugging Face cache to use")
    group.add_argument("--local-files-only", action="store_true", help="never use the network")


def add_pretrained_options(parser: argparse.ArgumentParser) -> None:
    """Declare the flags that name a pretrained model. Hugging Face's token comes from $HF_TOKEN."""
    add_source_options(parser)
    parser.add_argument("--revision", help="for a hub id: its branch, tag or commit")


def add_hardware_options(parser: argparse.ArgumentParser) -> None:
    """Declare the device and the dtype that a model runs with."""
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")
    group.add_argument("--dtype", help="float32, bfloat16 or int8 (default: by the hardware)")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of the filter's `from_pretrained`."""
    add_pretrained_options(parser)
    add_hardware_options(parser)
    group = parser.add_argument_group("scorer")
    group.add_argument("--method", choices=("query", "summary"), help="summary is query-free CODE")
    group.add_argument("--alpha", type=float, help="query-free: the power of each attention weight")
    group.add_argument("--beta", type=float, help="query-free: how much more a rare summary token counts")
    group.add_argument("--delta", type=float, help="query-free: drop documents with r at or below this")
    group.add_argument("--layer", type=int, help="query-free: the decoder layer to read (-1 is the last)")
    group.add_argument("--ngram", type=int, choices=(1, 2), help="query-free: unigram or bigram p(y)")
    group.add_argument("--cuda-graphs", action="store_true", help="on CUDA, replay the encoder as graphs")
    group.add_argument("--trust-remote-code", action="store_true", help="run the Python that comes with a reranker")


def add_example_files(parser: argparse.ArgumentParser) -> None:
    """Declare the files of labelled examples."""
    formats = 'JSONL of {"query", "docs": [{"text", "title", "relevant"}]}, or CSV with query, text, title, relevant'
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help=formats)


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `filter` that decide which documents are kept."""
    group = parser.add_argument_group("selection")
    group.add_argument("--recall", type=float, help="the share of relevant documents to keep, such as 0.9")
    group.add_argument("--threshold", type=float, help="keep scores at or above this, in place of --recall")
    group.add_argument("--min-answerability", type=float, metavar="P", help="empty a list less likely to answer")
    group.add_argument("--top-n", type=int, metavar="N", help="keep at most N")
    group.add_argument("--min-keep", type=int, metavar="N", help="keep the best N, whatever they score")
    group.add_argument("--relative", action=argparse.BooleanOptionalAction, help="judge against the list's best")
    group.add_argument("--on-unscored", choices=("keep", "drop", "raise"), help="for text the model cannot read")
    group.add_argument("--dedupe", action="store_true", help="keep one of each set of copies")
    group.add_argument("--max-tokens", type=int, metavar="N", help="keep at most N tokens of text in all")
    group.add_argument("--tokenizer", metavar="NAME", help="count those with a Hugging Face id or a tokenizer.json")


def add_list_options(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `filter` that make sense for one list of documents, and not for labelled examples."""
    pin = "never drop or prune this document: its id, its file, or its index from 0 (may be repeated)"
    parser.add_argument("--pin", metavar="DOC", action="append", default=[], help=pin)
    parser.add_argument("--prune", action="store_true", help="cut kept documents down to their relevant sentences")


def placement(arguments: argparse.Namespace) -> dict[str, Any]:
    """The `from_pretrained` arguments that the filter and the summarizer share."""
    return {name: getattr(arguments, name) for name in ("device", "dtype", "cache_dir", "local_files_only")}


def hub(arguments: argparse.Namespace) -> Hub:
    """The hub to fetch models from. It shows a progress bar if standard error is a terminal."""
    return Hub(arguments.cache_dir, arguments.local_files_only, progress=sys.stderr.isatty())


def load_filter(arguments: argparse.Namespace) -> CrossAttentionFilter:
    """Load the filter that the flags describe."""
    if sys.stderr.isatty():
        # Download first, because `from_pretrained` shows no progress bar.
        StoredFilter.open(arguments.model, hub(arguments), arguments.revision)
    options = {name: getattr(arguments, name) for name in (*_SCORER_OPTIONS, "revision")}
    return CrossAttentionFilter.from_pretrained(arguments.model, **options, **placement(arguments))


def load_summarizer(arguments: argparse.Namespace, layout: str | None = None) -> HQFSSummarizer:
    """Open the summarizer that the flags describe. A model that it needs later downloads with a progress bar."""
    stored = StoredSummarizer.open(arguments.model, hub(arguments), arguments.revision).with_layout(layout)

    from rag_filters.summarizing.runtime import SummarizerRuntime

    return HQFSSummarizer(SummarizerRuntime(stored, hub(arguments), arguments.device, arguments.dtype))


def selection_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The selection flags that were given, checked before any model is loaded."""
    values = {option.name: getattr(arguments, option.name, None) for option in fields(Selection)}
    options = {name: value for name, value in values.items() if value is not None}
    Selection(**options)
    if arguments.tokenizer is None:
        return options
    if arguments.max_tokens is None:
        raise ValueError("--tokenizer counts for --max-tokens, so give that too.")
    return options | {"tokenizer": named_counter(arguments.tokenizer, hub(arguments))}


def pinned(names: Sequence[str], documents: Sequence[tuple[str, Passage]]) -> list[int]:
    """The indices of the documents that `--pin` names. A name is tried as an id, then a file, then an index."""
    indices = []
    for name in names:
        matches = [index for index, (_, passage) in enumerate(documents) if passage.id == name]
        if not matches:
            file = Path(name).resolve()
            sources = (Path(_POSITION_SUFFIX.sub("", source)) for source, _ in documents)
            matches = [index for index, source in enumerate(sources) if source.resolve() == file]
        if not matches and name.isdecimal() and int(name) < len(documents):
            matches = [int(name)]
        if not matches:
            raise ValueError(f"--pin {name} is not the id, the file or the index of any of {len(documents)} documents.")
        indices += matches
    return indices


def add_document_paths(parser: argparse.ArgumentParser) -> None:
    """Declare the paths that `given_documents` reads."""
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        help='a text or Markdown file (one document), JSONL, JSON or CSV of {"text", "title", "id"}, '
        "a folder, or - for standard input (the default)",
    )


def given_documents(arguments: argparse.Namespace) -> list[tuple[str, Passage]]:
    """Read the documents at the PATH arguments, or from standard input if there are none."""
    if not arguments.paths and sys.stdin.isatty():
        raise ValueError("Name a file or a folder, or pipe documents in.")
    return read_call(arguments.paths or ["-"])
