"""Turning each kind of data file into examples, in a random order."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from rag_filters.data.examples import Example, read_examples
from rag_filters.data.textfiles import json_lines, plain_suffix, read_text
from rag_filters.evaluation.baselines import BM25
from rag_filters.passages import Passage
from rag_filters.text.lines import Span
from rag_filters_training.common.tasks import read_turns
from rag_filters_training.filter.marked import MarkedExample, without
from rag_filters_training.filter.variations import answered, echo, keywords, names_in, search_request, swapped

if TYPE_CHECKING:
    from rag_filters_training.labelled.lists import Library

_OPENING_WORDS, _HITS = 100, 4


class Data:
    """The data folder, and the package's own model-labelled lists."""

    def __init__(self, folder: Path, cache: Path) -> None:
        """`cache` stores the manuals that the model-labelled lists refer to."""
        self.folder, self._cache = folder, cache
        self._library: Library | None = None

    def rows(self, name: str) -> list[tuple[str, Any]]:
        """Each row's location, for errors, and the row."""
        if name.startswith("labelled/"):
            from rag_filters_training.labelled.lists import Library

            self._library = self._library or Library(self.folder, self._cache)
            kind, _, split = name.removeprefix("labelled/").partition(".")
            return [(name, row) for row in self._library.lists(kind, split)]
        path = self.folder / name
        if plain_suffix(path) in (".csv", ".tsv", ".json"):
            return [(str(path), example.as_row()) for example in read_examples(path)]
        return list(json_lines(read_text(path), str(path)))


def examples(data: Data, name: str, random: Random) -> Iterator[MarkedExample]:
    """Labelled lists, as they are."""
    return (MarkedExample.of_row(row, where) for where, row in _shuffled(data.rows(name), random))


def conversations(data: Data, name: str, random: Random) -> Iterator[Example]:
    """Help-desk turns."""
    return (Example.parse(row, where) for where, row in _shuffled(read_turns(data.folder / name), random))


def crossed(data: Data, name: str, random: Random) -> Iterator[Example]:
    """Cross-language lists: those of the file LANGUAGE.REST, with the query of the same "id" from another language."""
    path = data.folder / name
    if not (files := sorted(set(path.parent.glob(f"*.{path.name.partition('.')[2]}")) - {path})):
        raise FileNotFoundError(f"{path} has no file in another language beside it.")
    queries = [{row["id"]: row["query"] for _, row in data.rows(str(file.absolute()))} for file in files]
    for where, row in _shuffled(data.rows(name), random):
        if others := [by_id[row["id"]] for by_id in queries if row["id"] in by_id]:
            yield Example.parse(row | {"query": random.choice(others)}, where)


def summaries(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A summary, or some of its keywords, as the query for its document. BM25's other top hits are distractors."""
    rows = [(row["summary"], " ".join(row["documents"])) for _, row in _shuffled(data.rows(name), random)]
    texts = [text for _, text in rows]
    index = BM25(texts)
    for number, (summary, gold) in enumerate(rows):
        query = summary if number % 2 else " ".join(keywords(summary).split()[-7:])
        yield _first_relevant(query, [gold, *_top_hits(index, query, [text for text in texts if text != gold], _HITS)])


def topics(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A search for a summary's subject. Several of the hits may be on it, so such lists need soft labels."""
    rows = [(row["summary"], _opening(" ".join(row["documents"]))) for _, row in _shuffled(data.rows(name), random)]
    texts = [text for _, text in rows]
    index = BM25(texts)
    for summary, gold in rows:
        subject, query = search_request(summary, random)
        hits = _top_hits(index, subject, [text for text in texts if text != gold], 4 * _HITS)
        yield _first_relevant(query, [gold, *_shuffled(hits, random)[: _HITS - 1]])


def answers(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A question's written answer, among the answers to other questions on the same story or meeting."""
    groups = [
        {entry["query"]: _opening(entry["summary"]) for entry in row["summaries"] if entry["query"]}
        for _, row in data.rows(name)
    ]
    for query, group in _shuffled([(q, texts) for texts in groups for q in texts if len(texts) > 1], random):
        yield _first_relevant(query, [group[query], *(text for other, text in group.items() if other != query)])


def near_misses(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A document with marked evidence, beside itself with that evidence taken out."""
    for query, text, spans in _marked_documents(data, name, random):
        if len((rest := without(text, spans)).split()) >= 30:
            yield MarkedExample(query, (Passage(text), Passage(rest)), (True, False), (spans, ()))


def mismatches(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A relevant document, beside itself with a number or a name of the query's changed."""
    lists = (Example.parse(row, where) for where, row in _shuffled(data.rows(name), random))
    pairs = [(item.query, passage.text) for item in lists for passage in compress(item.passages, item.relevant)]
    names = [name for _, text in pairs for name in names_in(text)] or ["Finch"]
    return filter(None, (swapped(query, text, names, random) for query, text in pairs))


def echoes(data: Data, name: str, random: Random) -> Iterator[Example]:
    """A relevant document, beside a page that only repeats the question, and at times one that also answers it."""
    marked = _marked_documents(data, name, random)
    for query, text, spans in marked:
        others = sorted({other for other, _, _ in random.choices(marked, k=10)} - {query})
        texts = [text, echo(query, others, random)]
        if random.random() < 0.5:
            texts.append(answered(query, text[slice(*spans[0])], random))
        yield Example(query, tuple(map(Passage, texts)), (True, False, True)[: len(texts)])


_ALL = (examples, conversations, crossed, summaries, topics, answers, near_misses, mismatches, echoes)
READERS: dict[str, Callable[[Data, str, Random], Iterable[Example]]] = {read.__name__: read for read in _ALL}


def _marked_documents(data: Data, name: str, random: Random) -> list[tuple[str, str, tuple[Span, ...]]]:
    lists = [example for example in examples(data, name, random) if not example.needs_headings]
    docs = [(e.query, p.text, spans) for e in lists for p, spans in zip(e.passages, e.evidence, strict=True)]
    return _shuffled([doc for doc in docs if doc[2]], random)


def _shuffled(items: Sequence[Any], random: Random) -> list[Any]:
    return random.sample(items, len(items))


def _top_hits(index: BM25, query: str, texts: Sequence[str], count: int) -> list[str]:
    return heapq.nlargest(count, texts, key=lambda text: index.score(query, text))


def _first_relevant(query: str, texts: Sequence[str]) -> Example:
    return Example(query, tuple(map(Passage, texts)), (True, *[False] * (len(texts) - 1)))


def _opening(text: str) -> str:
    return " ".join(text.split()[:_OPENING_WORDS])
