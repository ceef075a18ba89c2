"""Joining the labels with the text that their offsets point into.

A row of `questions/<collection>.jsonl` has `id`, `query`, `kind`, `chunks` in retrieved order, `relevant` (indices
into `chunks`), and `evidence` and `needed` (`[chunk index, start, end]` in that chunk). A manual's chunk is
`[start, end]`. An office chunk is `[path, start, end]` of the row's `pipeline`, and a needed string with a fourth
element is in the metadata under that key.

A row of `answers/<name>.<split>.jsonl` has `id`, `kind`, `query`, a faithful `answer`, `false` (`[start, end, text]`,
each a replacement that makes a sentence false), `refusals` (`[start, end]`), and either its own `sources` or `chunks`
(`[collection, pipeline, path, start, end]`). Offsets count characters.

A row of `summaries/<name>.<split>.jsonl` has `id`, `query`, `sources` or `chunks` as above, `relevant` (indices into
those), and `summaries` of several lengths.

A row of `contrasts/<name>.<split>.jsonl` has `id`, `sources` or `chunks` as above, and `questions` on them, each
with `kind`, `query` and `evidence`. A document is relevant if it has evidence.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice
from rag_filters.passages import Passage, with_metadata
from rag_filters_training.labelled.chunks import Chunk, office_chunks, office_collections
from rag_filters_training.labelled.manuals import load_manuals, manual_text

_HERE = Path(__file__).parent


class Library:
    """The manuals, which are fetched into `cache`, and the office documents, which are in `data`."""

    def __init__(self, data: Path, cache: Path) -> None:
        """Nothing is fetched or split yet."""
        self._data, self._cache, self._manuals = data, cache / "manuals", load_manuals()
        self._chunks: dict[tuple[str, str], dict[tuple[str, int, int], Chunk]] = {}

    def lists(self, kind: str, split: str) -> Iterator[dict[str, Any]]:
        """The retrieved lists of "manuals" or of "office", or the written "contrasts", as rows of an examples file."""
        check_choice("A labelled set", kind, "manuals", "office", "contrasts")
        if kind == "contrasts":
            sets = self._with_passages((_HERE / "contrasts").glob(f"*.{split}.jsonl"))
            yield from (_contrast_row(question, row["passages"]) for row in sets for question in row["questions"])
            return
        splits: dict[str, str] = {name: manual.split for name, manual in self._manuals.items()}
        if kind == "office":
            splits = {name: its_split for name, (its_split, _) in office_collections(self._data).items()}
        for name in (name for name, its_split in splits.items() if its_split == split):
            for label in _rows(_HERE / "questions" / f"{name}.jsonl"):
                places = label["chunks"] if kind == "office" else [("", *span) for span in label["chunks"]]
                chunks = [self._chunk(name, label.get("pipeline", ""), *place) for place in places]
                yield _list_row(label, name, chunks)

    def answers(self, split: str, names: Iterable[str] | None = None) -> Iterator[dict[str, Any]]:
        """The written answers of a split's files, or of those named. Each has its sources as "passages"."""
        files = (
            (_HERE / "answers").glob(f"*.{split}.jsonl")
            if names is None
            else (_HERE / "answers" / f"{name}.{split}.jsonl" for name in names)
        )
        return self._with_passages(files)

    def summaries(self, split: str) -> Iterator[dict[str, Any]]:
        """The written summaries of a split. Each has its sources as "passages"."""
        return self._with_passages((_HERE / "summaries").glob(f"*.{split}.jsonl"))

    def _with_passages(self, files: Iterable[Path]) -> Iterator[dict[str, Any]]:
        for row in (row for path in sorted(files) for row in _rows(path)):
            passages = [_passage(self._chunk(*place)) for place in row.get("chunks", ())]
            yield row | {"passages": passages + [Passage(**source) for source in row.get("sources", ())]}

    def _chunk(self, name: str, pipeline: str, path: str, start: int, end: int) -> Chunk:
        if name in self._manuals:
            return Chunk(path, start, end, manual_text(self._manuals[name], self._cache)[start:end])
        if (name, pipeline) not in self._chunks:
            chunks = office_chunks(office_collections(self._data)[name][1], pipeline)
            self._chunks[name, pipeline] = {(chunk.path, chunk.start, chunk.end): chunk for chunk in chunks}
        if not (chunk := self._chunks[name, pipeline].get((path, start, end))):
            raise ValueError(
                f"The {pipeline!r} pipeline no longer cuts {name}'s {path} at {start}:{end}. The labels were made "
                "with langchain-text-splitters 1.2.0 and llama-index-core 0.14.26."
            )
        return chunk


def manual_questions(split: str) -> list[str]:
    """The queries on a split's manuals. No manual's text is fetched."""
    names = (name for name, manual in load_manuals().items() if manual.split == split)
    return [row["query"] for name in names for row in _rows(_HERE / "questions" / f"{name}.jsonl")]


def _rows(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))


def _passage(chunk: Chunk) -> Passage:
    return with_metadata(Passage(chunk.text), chunk.metadata)


def _contrast_row(question: dict[str, Any], passages: list[Passage]) -> dict[str, Any]:
    docs = []
    for index, passage in enumerate(passages):
        evidence = [[start, end] for owner, start, end in question["evidence"] if owner == index]
        fields = {"text": passage.text, "title": passage.title, "source": passage.source, "section": passage.section}
        docs.append(fields | {"relevant": bool(evidence), "evidence": evidence})
    return {"kind": question["kind"], "query": question["query"], "docs": docs}


def _list_row(label: dict[str, Any], collection: str, chunks: list[Chunk]) -> dict[str, Any]:
    def needed(index: int, start: int, end: int, key: str | None = None) -> str:
        return (chunks[index].metadata[key] if key else chunks[index].text)[start:end]

    docs = [
        {"text": chunk.text}
        | ({"source": passage.source, "section": passage.section} if (passage := _passage(chunk)).source else {})
        | {"relevant": index in label["relevant"]}
        | {"evidence": [[start, end] for owner, start, end in label["evidence"] if owner == index]}
        for index, chunk in enumerate(chunks)
    ]
    fields = {key: label[key] for key in ("id", "kind", "query")}
    return fields | {"collection": collection, "answers": [needed(*span) for span in label["needed"]], "docs": docs}
