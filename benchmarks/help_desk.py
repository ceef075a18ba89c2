"""Measure filtering and pruning on real manuals, through both frameworks, beside the cross-encoders.

The lists are those that `rag-filters-train lists` writes.
"""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from peers import PEERS, best_within, cross_encoder_scores, logits
from reporting import cell, mean_cell, table

from rag_filters import CrossAttentionFilter
from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.evaluation.report import ScoredSet, auroc, figures, intervals, resampled
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.llama_index import CrossAttentionPostprocessor
from rag_filters.text.segments import split
from rag_filters_training.common.tasks import read_turns

Row = dict[str, Any]
# What is left of each kept document, by its index.
Left = dict[int, list[list[int]]]


class Run(NamedTuple):
    """A scorer's verdicts, and what it makes of each list as a whole."""

    scored: ScoredSet
    answerability: list[float]


def through_langchain(row: Row, **options: Any) -> list[tuple[int, dict[str, Any]]]:
    """The metadata of each returned document."""
    documents = [Document(one["text"], id=str(at)) for at, one in enumerate(row["docs"])]
    found = CrossAttentionDocumentCompressor(**options).compress_documents(documents, row["query"])
    return [(int(one.id), one.metadata) for one in found]


def through_llama_index(row: Row, **options: Any) -> list[tuple[int, dict[str, Any]]]:
    """The metadata of each returned node."""
    nodes = [NodeWithScore(node=TextNode(text=one["text"], id_=str(at))) for at, one in enumerate(row["docs"])]
    found = CrossAttentionPostprocessor(**options).postprocess_nodes(nodes, query_str=row["query"])
    return [(int(one.node_id), one.metadata) for one in found]


def run_filter(examples: Sequence[Example], model: str, dtype: str | None) -> Run:
    """At the default threshold. A model with no answerability gives its best raw score."""
    loaded = CrossAttentionFilter.from_pretrained(model, dtype=dtype)
    results = [loaded.filter(one.query, one.passages) for one in examples]
    kept = [[one.index in {own.index for own in result.kept} for one in result.passages] for result in results]
    scored = ScoredSet([result.scores for result in results], [result.raw_scores for result in results], kept)
    return Run(scored, [result.answerability or max(result.raw_scores) for result in results])


def run_peer(examples: Sequence[Example], name: str, recall: float, cache: Path) -> Run:
    """With half of the list's best logit taken off, and the threshold that gives it this recall on these very lists."""
    raw = [logits(name, one, cache) for one in examples]
    scores = [[score - max(row) / 2 for score in row] for row in raw]
    for threshold in sorted(
        (s for e, row in zip(examples, scores, strict=True) for s in compress(row, e.relevant)), reverse=True
    ):
        scored = ScoredSet(scores, raw, [[score >= threshold for score in row] for row in scores])
        if figures(examples, scored)["recall"] >= recall:
            break
    return Run(scored, list(map(max, raw)))


def filtering_cells(examples: Sequence[Example], run: Run) -> list[str]:
    """One row of a table of filtering."""
    found, ends = figures(examples, run.scored), intervals(resampled(examples, run.scored))
    answered = [any(one.relevant) for one in examples]
    emptied = [
        [not any(kept) for kept, own in zip(run.scored.kept, answered, strict=True) if own is side]
        for side in (False, True)
    ]
    cells = [cell(found[name], ends[name]) for name in ("auroc", "recall", "irrelevant_dropped")]
    return [*cells, *map(mean_cell, emptied), cell(auroc(run.answerability, answered))]


def peer_pruning(row: Row, left: Left) -> Left:
    """The cross-encoder's best segments of the same documents, up to as many characters."""
    parts = [(at, one.start, one.end) for at in left for one in split(row["docs"][at]["text"])]
    scores = cross_encoder_scores(row["query"], [row["docs"][at]["text"][start:end] for at, start, end in parts])
    budget = sum(end - start for spans in left.values() for start, end in spans)
    chosen = [parts[i] for i in best_within(scores, lambda i: parts[i][2] - parts[i][1], budget)]
    return {at: [[start, end] for own, start, end in chosen if own == at] for at in left}


def pruning_cells(rows: Sequence[Row], lefts: Sequence[Left]) -> list[str]:
    """Of the questions that keep a relevant document, the share that lose nothing more to pruning."""
    evidence, needed, whole, kept = [], [], 0, 0
    for row, left in zip(rows, lefts, strict=True):
        texts = {at: row["docs"][at]["text"] for at in left}
        places = {at: {i for start, end in spans for i in range(start, end)} for at, spans in left.items()}
        whole, kept = whole + sum(map(len, texts.values())), kept + sum(map(len, places.values()))
        if marked := [(at, i) for at in left for span in row["docs"][at]["evidence"] for i in range(*span)]:
            evidence.append(all(i in places[at] or texts[at][i].isspace() for at, i in marked))
            before = " ".join(" ".join(texts.values()).split())
            after = " ".join(" ".join(texts[at][start:end] for at in left for start, end in left[at]).split())
            needed.append(
                all(one in after for one in (" ".join(own.split()) for own in row["answers"]) if one in before)
            )
    return [str(len(evidence)), cell(1 - kept / whole), mean_cell(evidence), mean_cell(needed)]


def print_filtering(title: str, examples: Sequence[Example], arguments: argparse.Namespace) -> None:
    """The filters, and the peers at the first filter's recall."""
    runs = {model: run_filter(examples, model, arguments.dtype) for model in arguments.models}
    recall = figures(examples, runs[arguments.models[0]].scored)["recall"]
    runs |= {name: run_peer(examples, name, recall, arguments.cache) for name in arguments.peers}
    columns = ["AUROC", "Recall", "Irrelevant dropped", "Emptied, with no answer", "Emptied, with one"]
    rows = ([name, *filtering_cells(examples, run)] for name, run in runs.items())
    table(title, ["Scorer", *columns, "AUROC of lists"], rows)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, help="validation.jsonl or test.jsonl")
    parser.add_argument("--conversations", type=Path, help="help-desk turns, for a second table of filtering")
    parser.add_argument("--models", nargs="+", default=["base", "small"])
    parser.add_argument("--peers", nargs="*", default=PEERS)
    parser.add_argument("--dtype", help="the filters' number format (default: by the hardware)")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-scores"))
    arguments = parser.parse_args()
    places, rows = zip(*json_lines(read_text(arguments.lists), str(arguments.lists)), strict=True)
    print_filtering("Manuals", list(map(Example.parse, rows, places)), arguments)
    if arguments.conversations:
        turns = read_turns(arguments.conversations, commercial=False)
        print_filtering("Conversations", [Example.parse(row, where) for where, row in turns], arguments)

    options = {"model": arguments.models[0], "dtype": arguments.dtype, "prune": True}
    pruned = {
        name: [{at: metadata["relevance_spans"] for at, metadata in through(row, **options)} for row in rows]
        for name, through in (("LangChain", through_langchain), ("LlamaIndex", through_llama_index))
    }
    if arguments.peers:
        pairs = zip(rows, pruned["LangChain"], strict=True)
        pruned["MiniLM's best segments"] = [left and peer_pruning(row, left) for row, left in pairs]
    columns = ["Pruned by", "Questions", "Text removed", "All evidence left", "All needed strings left"]
    table("Pruning", columns, ([name, *pruning_cells(rows, lefts)] for name, lefts in pruned.items()))


if __name__ == "__main__":
    main()
