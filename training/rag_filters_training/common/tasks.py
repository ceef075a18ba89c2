"""Reading documents with queries and summaries, in each format that H-QFS trains on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import csv_rows, json_lines, plain_suffix, read_text
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.hqfs.inputs import Query
from rag_filters.summarizing.hqfs.sentences import Sentence, read_sentences
from rag_filters.text.cleaning import clean

_SHORT_ANSWER_WORDS = 8
_cached_sentences = lru_cache(maxsize=64)(read_sentences)


def holds_all(text: str, needed: Sequence[str]) -> bool:
    """Whether a text has every needed string, whatever the white space."""
    return all(" ".join(string.split()) in " ".join(text.split()) for string in needed)


def read_turns(path: Path, commercial: bool = True) -> list[tuple[str, Any]]:
    """Each row's location, and the row with the user's previous turn put in front of its query.

    With `commercial`, FiQA's rows stay out, since their passages' terms forbid such use.
    """
    turns = []
    for where, row in json_lines(read_text(path), str(path)):
        if not (commercial and row.get("corpus") == "fiqa"):
            earlier = [turn["content"] for turn in row.get("history", ()) if turn["role"] == "user"]
            turns.append((where, row | {"query": " ".join([*earlier[-1:], row["query"]])}))
    return turns


@dataclass(frozen=True)
class Task:
    """Something to summarize or to answer.

    Attributes:
        passages: A document's sections, or a retrieved list.
        query: Empty for a general summary.
        summaries: The references, or short answers. A list may have none.
        evidence: The spans that the summaries rest on, if those are known.
        answerable: False for a list with nothing relevant.
    """

    passages: tuple[Passage, ...]
    query: Query
    summaries: tuple[str, ...]
    evidence: tuple[Citation, ...] = ()
    answerable: bool = True

    @property
    def sentences(self) -> list[Sentence]:
        """The passages' sentences, split as the summarizer splits them."""
        return _cached_sentences(self.passages)

    @property
    def short(self) -> bool:
        """Whether its references are answers of a few words."""
        return bool(self.query.text and self.summaries) and len(self.summaries[0].split()) <= _SHORT_ANSWER_WORDS

    def in_evidence(self, sentence: Sentence) -> bool:
        """Whether a sentence overlaps the evidence."""
        cited = sentence.citation
        return any(s.index == cited.index and s.start < cited.end and cited.start < s.end for s in self.evidence)


def read_tasks(path: Path) -> list[Task]:
    """Read JSONL or CSV, gzipped or not. The references of one document and query make one task."""
    text, name = read_text(path), str(path)
    headers = (("text", "summary"), ("documents", "summary"))
    rows = csv_rows(text, name, *headers) if plain_suffix(path) in (".csv", ".tsv") else json_lines(text, name)
    groups: dict[tuple[tuple[Passage, ...], Query], list[Task]] = defaultdict(list)
    for where, row in rows:
        for task in _parse(row, where):
            if not any(any(map(str.isalnum, passage.text)) for passage in task.passages):
                raise ValueError(f"{where}: the document has no text.")
            groups[task.passages, task.query].append(task)
    if not groups:
        raise ValueError(f"{path} holds no documents with a summary.")
    return [
        Task(
            *key,
            tuple(summary for task in group for summary in task.summaries),
            tuple(span for task in group for span in task.evidence),
            any(task.answerable for task in group),
        )
        for key, group in groups.items()
    ]


def read_conversations(path: Path) -> list[Task]:
    """The help-desk turns that have a written answer."""
    rows = ((where, row) for where, row in read_turns(path) if row.get("reference"))
    return [_from_list(Example.parse(row, where), [row["reference"]], where) for where, row in rows]


def _parse(row: Any, where: str) -> list[Task]:
    try:
        if "docs" in row:
            return [_from_list(Example.parse(row, where), row.get("answers") or [], where)]
        passages = tuple(_passages(row))
        entries = row.get("summaries", [row])
        if not entries:
            raise ValueError(f'{where}: "summaries" is empty.')
        return [_from_entry(passages, e if isinstance(e, Mapping) else {"summary": e}, where) for e in entries]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f'{where}: expected an object with "sections" and "summaries", or "documents" and "summary" '
            f"({type(error).__name__}: {error})."
        ) from error


def _passages(row: Mapping[str, Any]) -> Iterator[Passage]:
    """Read a row's passages from our sections, plain documents, or MuP's formats (flat text or ScienceParse)."""
    paper = row.get("paper", row)
    title = paper.get("title") or row.get("paper_name") or None
    if "sections" not in paper:
        texts = paper["documents"] if "documents" in paper else paper["text"]
        yield from (Passage(text, title) for text in ([texts] if isinstance(texts, str) else texts))
        return
    if abstract := paper.get("abstractText"):
        yield Passage(abstract, title, section=("Abstract",))
    headings: dict[int, str] = {}
    for section in paper["sections"]:
        level = section.get("level", 1)
        headings = {depth: name for depth, name in headings.items() if depth < level}
        headings[level] = section.get("title") or section.get("heading") or ""
        yield Passage(section["text"], title, section=tuple(filter(None, headings.values())))


def _from_entry(passages: tuple[Passage, ...], entry: Mapping[str, Any], where: str) -> Task:
    if not (summary := clean(entry["summary"])):
        raise ValueError(f"{where}: a summary is blank.")
    spans = []
    for quoted in entry.get("evidence") or ():
        matches = [(index, start) for index, p in enumerate(passages) if (start := p.text.find(quoted)) >= 0]
        if not matches:
            raise ValueError(f"{where}: the evidence {quoted[:40]!r} is not in the document.")
        spans.append(Citation(*matches[0], matches[0][1] + len(quoted)))
    return Task(passages, Query(clean(entry.get("query") or "")), (summary,), tuple(spans))


def _from_list(example: Example, answers: object, where: str) -> Task:
    if not isinstance(answers, list) or not all(isinstance(answer, str) for answer in answers):
        raise ValueError(f'{where}: "answers" must be a list of strings.')
    relevant = [index for index, label in enumerate(example.relevant) if label]
    spans = tuple(Citation(index, 0, len(example.passages[index].text)) for index in relevant)
    summaries = tuple(filter(None, map(clean, answers))) if spans else ()
    return Task(example.passages, Query(clean(example.query)), summaries, spans, bool(spans))
