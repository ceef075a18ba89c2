"""Reading summarization corpora: this package's own rows, and the public formats of the paper's four."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from random import Random
from typing import Any

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import csv_rows, json_lines, plain_suffix, read_text
from rag_filters.text.cleaning import clean
from rag_filters.text.segments import split

# The keys of the documents and of the summary: ours, CNN/DailyMail's, SAMSum's, and those of Delve and S2ORC as
# they were published for related-work generation.
_FORMATS = (("documents", "summary"), ("article", "highlights"), ("dialogue", "summary"), ("multi_doc", "abs"))
_FEWEST_WORDS = 50


@dataclass(frozen=True)
class Record:
    """Documents and their summary. Records that share a field of study are never each other's distractors."""

    documents: tuple[str, ...]
    summary: str
    fields: frozenset[str] = frozenset()
    domain: str = ""


def read_records(path: Path) -> list[Record]:
    """Read JSONL, a JSON list or CSV, gzipped or not, or a folder of CNN/DailyMail `.story` files."""
    rows = list(_rows(path))
    if rows and isinstance(rows[0][1], Mapping) and "bib_entries" in rows[0][1]:
        records = list(_from_full_texts(rows))
    else:
        records = [_parse(row, where) for where, row in rows]
    if not records:
        raise ValueError(f"{path} holds no documents with a summary.")
    return records


def passage_records(examples: Sequence[Example], domain: str, count: int, most_documents: int) -> list[Record]:
    """Records from passages that have no summaries: one alone, or before others of its group.

    Its first sentence stands in for a summary.
    """
    found, random = [], Random(domain)
    for title, group in _groups(examples):
        texts = [text for text in group if len(text.split()) >= _FEWEST_WORDS]
        for text in texts:
            partners = random.sample(texts, min(len(texts), most_documents - 1)) if random.random() < 0.7 else []
            summary, fields = text[: split(text)[0].end].strip(), frozenset([title] if title else [])
            found.append(Record(tuple(dict.fromkeys([text, *partners])), summary, fields, domain))
    if not found:
        raise ValueError(f"{domain} has no document of {_FEWEST_WORDS} words or more.")
    return random.sample(found, min(len(found), count))


def _groups(examples: Sequence[Example]) -> list[tuple[str, list[str]]]:
    """Passages belong together if they share a title or, with none, are relevant to one query."""
    asked = {passage: one.query for one in examples for passage in compress(one.passages, one.relevant)}
    groups = defaultdict(list)
    for passage in dict.fromkeys(passage for one in examples for passage in one.passages):
        groups[passage.title or "", passage.title or asked.get(passage, passage.text)].append(passage.text)
    return [(title, texts) for (title, _), texts in groups.items()]


def _rows(path: Path) -> Iterable[tuple[str, Any]]:
    if path.is_dir():
        stories = ((story, read_text(story).split("@highlight")) for story in sorted(path.rglob("*.story")))
        return [(str(story), {"article": text, "highlights": "\n".join(points)}) for story, (text, *points) in stories]
    text = read_text(path)
    if plain_suffix(path) in (".csv", ".tsv"):
        return csv_rows(text, str(path), *_FORMATS)
    if not text.lstrip().startswith("["):
        return json_lines(text, str(path))
    try:
        return [(f"{path}, item {number}", row) for number, row in enumerate(json.loads(text), 1)]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error


def _parse(row: object, where: str) -> Record:
    keys = next((keys for keys in _FORMATS if isinstance(row, Mapping) and all(key in row for key in keys)), None)
    if keys is None or not isinstance(row, Mapping):
        raise ValueError(f'{where}: expected an object with "documents" and "summary".')
    documents, summary, fields = _strings(row[keys[0]]), row[keys[1]], _strings(row.get("fields") or [])
    if not documents or not all(map(clean, documents)):
        raise ValueError(f'{where}: "{keys[0]}" must be a string or a list of strings, and none may be blank.')
    if not isinstance(summary, str) or not clean(summary):
        raise ValueError(f'{where}: "{keys[1]}" must be a string that is not blank.')
    if len(documents) == 1 and len(clean(documents[0]).split()) < 2:
        raise ValueError(f"{where}: a lone document is cut in two, so it needs at least two words.")
    return Record(documents, summary, frozenset(fields), str(row.get("domain", "")))


def _strings(value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    return tuple(values) if isinstance(values, list) and all(isinstance(one, str) for one in values) else ()


def _from_full_texts(papers: Sequence[tuple[str, Any]]) -> Iterator[Record]:
    """S2ORC's own release: a related-work paragraph summarizes the papers in the file that it cites, if two or more."""
    abstracts: dict[str, str] = {}
    for where, paper in papers:
        try:
            abstracts[paper["paper_id"]] = " ".join(part["text"] for part in paper["abstract"]).strip()
        except (KeyError, TypeError) as error:
            raise ValueError(f'{where}: an S2ORC paper needs "paper_id" and an "abstract" of paragraphs.') from error
    for _, paper in papers:
        links = {reference: entry.get("link") for reference, entry in paper.get("bib_entries", {}).items()}
        for paragraph in paper.get("body_text", []):
            cited = (abstracts.get(links.get(span.get("ref_id")) or "") for span in paragraph.get("cite_spans", []))
            documents = tuple(dict.fromkeys(filter(None, cited)))
            if len(documents) >= 2 and "related" in (paragraph.get("section") or "").lower():
                yield Record(documents, paragraph["text"], frozenset(paper.get("mag_field_of_study") or ()))
