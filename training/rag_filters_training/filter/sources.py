"""Turning each kind of data file into examples, in a random order."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from random import Random

from rag_filters.data.examples import Example, read_examples
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.evaluation.bm25 import BM25
from rag_filters.passages import Passage
from rag_filters_training.common.tasks import read_turns
from rag_filters_training.filter.echoes import answered, echo
from rag_filters_training.filter.manuals import read_manual
from rag_filters_training.filter.marked import read_marked
from rag_filters_training.filter.mismatches import names_in, swapped
from rag_filters_training.filter.rewording import how_to, keywords, search_request

_WORDS = 100


def examples(path: Path, documents: int, random: Random) -> Iterable[Example]:
    """Labelled lists, as they are."""
    found = read_examples(path)
    random.shuffle(found)
    return found


def summaries(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A summary, or some of its keywords, finds its document among BM25's best others."""
    rows = _summary_rows(path, random)
    texts = [text for _, text in rows]
    index = BM25(texts)
    for number, (summary, own) in enumerate(rows):
        query = summary if number % 2 else " ".join(keywords(summary).split()[-7:])
        yield _own_first(query, [own, *_best(index, query, [text for text in texts if text != own], 2 * documents)])


def topics(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A search for a summary's subject. Several of the hits may be on it, so such lists want soft labels."""
    rows = [(summary, _head(text, _WORDS + 20)) for summary, text in _summary_rows(path, random)]
    texts = [text for _, text in rows]
    index = BM25(texts)
    for summary, own in rows:
        subject, query = search_request(summary, random)
        hits = _best(index, subject, [text for text in texts if text != own], 4 * documents)
        yield _own_first(query, [own, *random.sample(hits, min(len(hits), documents - 1))])


def answers(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A question's written answer, among the answers to other questions on the same story or meeting."""
    groups = [
        {one["query"]: _head(one["summary"]) for one in row["summaries"] if one["query"]}
        for _, row in json_lines(read_text(path), str(path))
    ]
    questions = [(query, group) for group in groups for query in group if len(group) > 1]
    for query, group in random.sample(questions, len(questions)):
        yield _own_first(query, [group[query], *(text for other, text in group.items() if other != query)])


def manual(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A heading, put as a question, finds its section among BM25's best others. The manual's own questions lead."""
    sections = [section for section in read_manual(path) if len(section.text.split()) >= 25]
    passages = {_head(section.text): Passage(_head(section.text), section.page) for section in sections}
    index = BM25(passages)
    asked = [section for section in sections if len(keywords(section.heading).split()) >= 3]
    for section in sorted(asked, key=lambda section: random.random() / (20 if "?" in section.heading else 1)):
        own = _head(section.text)
        others = _best(index, section.heading, [text for text in passages if text != own], 2 * documents)
        found = tuple(passages[text] for text in (own, *others))
        yield Example(how_to(section.heading, random), found, (True, *[False] * len(others)))


def near_misses(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A document with marked evidence, beside itself with that evidence taken out."""
    marked = [one for one in read_marked(path) if len(one.rest.split()) >= 30]
    for one in random.sample(marked, len(marked)):
        yield _own_first(one.query, [one.passage.text, one.rest])


def mismatches(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A relevant document, beside itself with a number or a name of the query's changed."""
    found = [(e.query, p.text) for e in examples(path, documents, random) for p in compress(e.passages, e.relevant)]
    names = [name for _, text in found for name in names_in(text)] or ["Finch"]
    return filter(None, (swapped(query, text, names, random) for query, text in found))


def echoes(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """A relevant document, beside a page that only repeats the question, and at times one that also answers it."""
    marked = list(read_marked(path))
    for at in random.sample(range(len(marked)), len(marked)):
        one = marked[at]
        others = sorted({other.query for other in marked[max(at - 20, 0) : at + 20]} - {one.query})
        texts = [one.passage.text, echo(one.query, others, random)]
        if random.random() < 0.5:
            texts.append(answered(one.query, one.passage.text[slice(*one.spans[0])], random))
        yield Example(one.query, tuple(map(Passage, texts)), (True, False, True)[: len(texts)])


def conversations(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """Help-desk turns."""
    rows = read_turns(path)
    return (Example.parse(row, where) for where, row in random.sample(rows, len(rows)))


def crossed(path: Path, documents: int, random: Random) -> Iterator[Example]:
    """The lists of LANGUAGE.REST, each under the query that has its "id" in another language's file of that REST."""
    files = sorted(set(path.parent.glob(f"*.{path.name.partition('.')[2]}")) - {path})
    if not files:
        raise FileNotFoundError(f"{path} has no file in another language beside it.")
    queries = [{row["id"]: row["query"] for _, row in json_lines(read_text(one), str(one))} for one in files]
    rows = list(json_lines(read_text(path), str(path)))
    for where, row in random.sample(rows, len(rows)):
        if others := [own[row["id"]] for own in queries if row["id"] in own]:
            yield Example.parse(row | {"query": random.choice(others)}, where)


_ALL = (examples, summaries, topics, answers, manual, near_misses, mismatches, echoes, conversations, crossed)
READERS: dict[str, Callable[[Path, int, Random], Iterable[Example]]] = {read.__name__: read for read in _ALL}


def _summary_rows(path: Path, random: Random) -> list[tuple[str, str]]:
    rows = [(row["summary"], " ".join(row["documents"])) for _, row in json_lines(read_text(path), str(path))]
    random.shuffle(rows)
    return rows


def _best(index: BM25, query: str, texts: Sequence[str], count: int) -> list[str]:
    return heapq.nlargest(count, texts, key=lambda text: index.score(query, text))


def _own_first(query: str, texts: Sequence[str]) -> Example:
    return Example(query, tuple(map(Passage, texts)), (True, *[False] * (len(texts) - 1)))


def _head(text: str, words: int = _WORDS) -> str:
    return " ".join(text.split()[:words])
