"""Drawing a mixture's lists from the data folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random

from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import BM25
from rag_filters.filtering.scoring import sigmoid
from rag_filters.passages import Passage
from rag_filters_training.common.cache import remembered
from rag_filters_training.filter.generated import GENERATORS
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.recipe import ListSource
from rag_filters_training.filter.sources import READERS, Data
from rag_filters_training.filter.variations import reword

# The cross-encoder's logits span about -11 to 11. These map an unsure logit to 0.5, and soften the extremes.
_UNSURE_LOGIT, _TEMPERATURE = 2.0, 2.5


@dataclass(frozen=True)
class TrainingList:
    """An example, and the source that it was drawn from.

    Attributes:
        example: The query and its documents, with their labels and evidence.
        source: Where it came from.
        soft_labels: Each document's chance of being relevant, if a model judged them.
        taught: A teacher's raw score for each document, and then its log odds that the list has an answer.
    """

    example: MarkedExample
    source: ListSource
    soft_labels: tuple[float, ...] = ()
    taught: tuple[float, ...] = ()

    @property
    def targets(self) -> tuple[float, ...]:
        """Each document's training target: its soft label if there are any, or else its label."""
        return self.soft_labels or tuple(map(float, self.example.relevant))


def draw_lists(sources: Sequence[ListSource], data: Data, seed: int = 0) -> list[TrainingList]:
    """Draw every source's lists. Each has its own random stream, so changing one keeps the others' lists."""
    drawn: list[TrainingList] = []
    pool: list[Example] = []
    for source in sorted(sources, key=lambda source: source.kind == "generated"):
        random = Random(f"{seed} {source.name}")
        if source.kind == "generated":
            examples = [GENERATORS[source.name](pool, random) for _ in range(source.lists)]
        else:
            read = READERS[source.kind](data, source.name, random)
            if not (examples := list(islice(read, source.skip, source.skip + source.lists))):
                raise ValueError(f"{source.name} gives no lists of the kind {source.kind!r}.")
            pool += examples * source.lends_text
        random = Random(f"{seed} {source.name} {source.documents}")
        drawn += [TrainingList(_augment(MarkedExample.of(example), source, random), source) for example in examples]
    return drawn


def with_documents(example: MarkedExample, chosen: Sequence[int]) -> MarkedExample:
    """An example with only the documents at these indices."""
    passages, relevant, evidence = zip(
        *((example.passages[i], example.relevant[i], example.evidence[i]) for i in chosen), strict=True
    )
    return replace(example, passages=passages, relevant=relevant, evidence=evidence)


def soften(drawn: TrainingList, cross_encoder: Callable[[Example], list[float]], cache: Path) -> TrainingList:
    """Add soft labels from the cross-encoder, if the list's source asks for them. A known positive stays at 1."""
    if not drawn.source.soft_labels:
        return drawn
    logits = remembered(cache / "cross-encoder", drawn.example, lambda: cross_encoder(drawn.example))
    chances = (sigmoid((logit - _UNSURE_LOGIT) / _TEMPERATURE) for logit in logits)
    return replace(drawn, soft_labels=tuple(map(max, chances, map(float, drawn.example.relevant))))


def _augment(example: MarkedExample, source: ListSource, random: Random) -> MarkedExample:
    if source.documents:
        order = random.sample(range(len(example.passages)), len(example.passages))
        kept = [i for i in order if example.relevant[i]][: max(2, source.documents - 2)]
        if source.hard:
            texts = [f"{passage.heading} {passage.text}" for passage in example.passages]
            index = BM25(texts)
            order.sort(key=lambda i: -index.score(example.query, texts[i]))
        example = with_documents(example, [*kept, *(i for i in order if not example.relevant[i])][: source.documents])
    if random.random() < source.retitled and not example.needs_headings:
        name = None if any(passage.heading for passage in example.passages) else example.collection or None
        example = replace(example, passages=tuple(Passage(passage.text, source=name) for passage in example.passages))
    return replace(example, query=reword(example.query, random)) if source.reworded else example
