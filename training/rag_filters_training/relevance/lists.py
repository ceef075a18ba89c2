"""Drawing a recipe's training lists from the data folder."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from rag_filters.evaluation.bm25 import BM25
from rag_filters.examples import Example, read_examples
from rag_filters.passages import Passage
from rag_filters.textfiles import json_lines, read_text
from rag_filters_training.relevance.generated import GENERATORS
from rag_filters_training.relevance.recipe import Recipe, Source
from rag_filters_training.relevance.rewording import keywords, reword


@dataclass(frozen=True)
class TrainingList:
    """An example, and the source that it was drawn from."""

    example: Example
    source: Source


def draw_lists(recipe: Recipe, data: Path) -> list[TrainingList]:
    """Draw every source's lists.

    Each source has its own random stream, so asking for more lists keeps the earlier ones and their cached states.
    """
    drawn: list[TrainingList] = []
    pool: list[Example] = []
    for source in sorted(recipe.sources, key=lambda source: source.kind == "generated"):
        random = Random(f"{recipe.seed} {source.name}")
        if source.kind == "generated":
            examples = [GENERATORS[source.name](pool, random) for _ in range(source.lists)]
        else:
            read = _from_summaries if source.kind == "summaries" else _from_examples
            whole = read(data / source.name, source, random)
            if source.lends_text:
                pool += whole
            examples = [_shorten(example, source.documents, random) for example in whole[: source.lists]]
        drawn += [TrainingList(example, source) for example in examples]
    return drawn


def _from_examples(path: Path, source: Source, random: Random) -> list[Example]:
    examples = read_examples(path)
    random.shuffle(examples)
    return examples


def _from_summaries(path: Path, source: Source, random: Random) -> list[Example]:
    """Topical search: a summary, or some of its keywords, finds its document among BM25's best others."""
    rows = [(row["summary"], " ".join(row["documents"])) for _, row in json_lines(read_text(path), str(path))]
    random.shuffle(rows)
    texts = [text for _, text in rows]
    index = BM25(texts)
    examples = []
    for number, (summary, own) in enumerate(rows[: source.lists]):
        query = summary if number % 2 else " ".join(keywords(summary).split()[-7:])
        others = _best(index, query, [text for text in texts if text != own], 2 * source.documents)
        examples.append(Example(query, tuple(map(Passage, [own, *others])), (True, *[False] * len(others))))
    return examples


def _best(index: BM25, query: str, texts: Sequence[str], count: int) -> list[str]:
    return heapq.nlargest(count, texts, key=lambda text: index.score(query, text))


def _shorten(example: Example, size: int, random: Random) -> Example:
    """Keep up to two relevant documents and fill up with others; reword the query; drop half of all titles."""
    order = random.sample(range(len(example.passages)), len(example.passages))
    chosen = [i for i in order if example.relevant[i]][:2]
    chosen += [i for i in order if not example.relevant[i]][: size - len(chosen)]
    titled = random.random() < 0.5
    passages = tuple(example.passages[i] if titled else replace(example.passages[i], title=None) for i in chosen)
    return Example(reword(example.query, random), passages, tuple(example.relevant[i] for i in chosen))
