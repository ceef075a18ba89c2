"""Drawing a recipe's training lists from the data folder."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random

from rag_filters.data.examples import Example
from rag_filters.evaluation.bm25 import BM25
from rag_filters_training.filter.generated import GENERATORS
from rag_filters_training.filter.marked import Marked, read_marked
from rag_filters_training.filter.recipe import Recipe, Source
from rag_filters_training.filter.rewording import reword
from rag_filters_training.filter.sources import READERS


@dataclass(frozen=True)
class TrainingList:
    """An example, and the source that it was drawn from.

    Attributes:
        example: The query and its documents, with the labels that figures are measured on.
        source: Where it came from.
        soft_labels: Each document's chance of being relevant, if a model judged them.
        marked: The evidence in its documents, where the source has offsets.
    """

    example: Example
    source: Source
    soft_labels: tuple[float, ...] = ()
    marked: tuple[Marked, ...] = ()

    @property
    def targets(self) -> tuple[float, ...]:
        """What training asks of each document."""
        return self.soft_labels or tuple(map(float, self.example.relevant))


def draw_lists(recipe: Recipe, data: Path) -> list[TrainingList]:
    """Draw every source's lists.

    Each source has its own random stream, so changing one keeps the others' lists and their cached states.
    """
    drawn: list[TrainingList] = []
    pool: list[Example] = []
    for source in sorted(recipe.sources, key=lambda source: source.kind == "generated"):
        random = Random(f"{recipe.seed} {source.name}")
        if source.kind == "generated":
            examples = [GENERATORS[source.name](pool, random) for _ in range(source.lists)]
        else:
            whole = READERS[source.kind](_find(data, source.name), source.documents, random)
            if source.lends_text:
                whole = list(whole)
                pool += whole
            chosen = list(islice(whole, source.skip, source.skip + source.lists))
            examples = chosen if source.whole else [_shorten(example, source, random) for example in chosen]
        marked = list(read_marked(_find(data, source.name))) if source.whole and source.kind == "examples" else []
        drawn += [TrainingList(e, source, marked=tuple(m for m in marked if m.query == e.query)) for e in examples]
    return drawn


def _find(data: Path, name: str) -> Path:
    if "*" not in name:
        return data / name
    paths = sorted((data / name).parent.glob(Path(name).name))
    if len(paths) != 1:
        raise FileNotFoundError(f"The recipe needs one file named {name!r} in {data}, and there are {len(paths)}.")
    return paths[0]


def _shorten(example: Example, source: Source, random: Random) -> Example:
    """Keep up to two relevant documents and fill up with others; reword the query; drop half of all titles."""
    order = random.sample(range(len(example.passages)), len(example.passages))
    chosen = [i for i in order if example.relevant[i]][:2]
    if source.hard:
        texts = [f"{passage.heading} {passage.text}" for passage in example.passages]
        index = BM25(texts)
        order.sort(key=lambda i: -index.score(example.query, texts[i]))
    chosen += [i for i in order if not example.relevant[i]][: source.documents - len(chosen)]
    titled = random.random() < 0.5
    passages = tuple(example.passages[i] if titled else replace(example.passages[i], title=None) for i in chosen)
    return Example(reword(example.query, random), passages, tuple(example.relevant[i] for i in chosen))
