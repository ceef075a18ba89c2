"""Labelled examples: a query with the documents retrieved for it, each marked relevant or not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rag_filters.data.textfiles import TextFile, csv_rows, json_items, json_lines, plain_suffix
from rag_filters.passages import Passage, with_metadata

_YES, _NO = ("true", "yes", "y", "1", "1.0"), ("false", "no", "n", "0", "0.0")
_LABELS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)


@dataclass(frozen=True)
class Example:
    """One query's list of documents, with a label for each."""

    query: str
    passages: tuple[Passage, ...]
    relevant: tuple[bool, ...]

    @classmethod
    def parse(cls, row: object, where: str) -> "Example":
        """Check a `{"query", "docs": [{"text", "title", "relevant"}]}` row. `where` names it in errors."""
        if isinstance(row, Example):
            return row
        if not isinstance(row, Mapping):
            raise ValueError(f'{where}: expected an object with "query" and "docs", got {type(row).__name__}.')
        query, docs = row.get("query"), row.get("docs")
        if not isinstance(query, str) or not query.strip():
            raise ValueError(f'{where}: "query" must be a string that is not blank.')
        if not isinstance(docs, Sequence) or isinstance(docs, str) or not docs:
            raise ValueError(f'{where}: "docs" must be a list of at least one document.')
        places = [f"{where}, document {number}" for number in range(1, len(docs) + 1)]
        passages = tuple(map(parse_passage, docs, places))
        return cls(query, passages, tuple(map(_parse_label, docs, places)))

    def as_row(self) -> dict[str, Any]:
        """The JSON object that `parse` reads."""
        pairs = zip(self.passages, self.relevant, strict=True)
        docs = [
            {"text": p.text, **({"title": p.heading} if p.heading else {}), "relevant": label} for p, label in pairs
        ]
        return {"query": self.query, "docs": docs}


def parse_passage(row: object, where: str) -> Passage:
    """Check a `{"text", "title", "id", "section", "source"}` object, of which only the text is required."""
    if not isinstance(row, Mapping) or not isinstance(row.get("text"), str):
        raise ValueError(f'{where}: expected an object whose "text" is a string.')
    title, identifier = (None if row.get(key) is None else str(row[key]) for key in ("title", "id"))
    return replace(with_metadata(Passage(row["text"]), row), title=title, id=identifier)


def _parse_label(doc: Mapping[str, Any], where: str) -> bool:
    label = _LABELS.get(str(doc.get("relevant")).strip().lower())
    if label is None:
        raise ValueError(f'{where}: "relevant" must be true or false (or yes/no, 1/0), got {doc.get("relevant")!r}.')
    return label


def read_examples(path: Path) -> list[Example]:
    """Read JSONL or a JSON array of examples, or CSV with a document on each row, gzipped or not."""
    with TextFile.open(path) as file:
        if (suffix := plain_suffix(path)) in (".csv", ".tsv"):
            examples = _from_table(csv_rows(file.rest(), file.name, ("query", "text", "relevant")))
        else:
            rows = json_items(file.rest(), file.name) if suffix == ".json" else json_lines(file.lines(), file.name)
            examples = [Example.parse(row, where) for where, row in rows]
    if not examples:
        raise ValueError(f"{path} holds no examples.")
    return examples


def _from_table(rows: Iterable[tuple[str, dict[str, str]]]) -> list[Example]:
    """Group the rows by query into examples. The rows of one query need not be adjacent."""
    lists: dict[str, list[tuple[Passage, bool]]] = {}
    for where, row in rows:
        if not row["query"].strip():
            raise ValueError(f'{where}: "query" is blank. Repeat the query on each of its rows.')
        passage = Passage(row["text"].strip(), row.get("title", "").strip() or None)
        lists.setdefault(" ".join(row["query"].split()), []).append((passage, _parse_label(row, where)))
    return [Example(query, *zip(*pairs, strict=True)) for query, pairs in lists.items()]
