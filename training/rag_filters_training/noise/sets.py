"""The sample sets of one experiment. Each has its own random stream."""

from collections.abc import Mapping, Sequence
from random import Random

from rag_filters_training.noise.corpora import Record
from rag_filters_training.noise.recipe import NoiseRecipe
from rag_filters_training.noise.samples import Corpus, Distractors, Sample, Split, random_words
from rag_filters_training.noise.varied import VariedCorpus

# A held-out record is used up to this many times, with new distractors each time.
_REUSES = 4


def training_sets(split: Split, kind: str | None, recipe: NoiseRecipe) -> tuple[list[Sample], list[Sample]]:
    """The samples to train on, and those that the validation loss is measured on."""
    train, validation = _corpus(split.train, kind, recipe), _corpus(split.validation, kind, recipe, split.train)
    size = min(recipe.validation_samples, len(validation.subjects))
    return (
        train.samples(recipe.samples or len(train.subjects), Random(f"{recipe.seed} train"), recipe.distractors),
        validation.samples(size, Random(f"{recipe.seed} validation"), recipe.distractors),
    )


def tuning_set(split: Split, kind: str | None, recipe: NoiseRecipe) -> list[Sample]:
    """In-domain samples to choose alpha, beta and delta on, and to train the baselines on."""
    corpus = _corpus(split.tuning, kind, recipe, split.train)
    return corpus.samples(_size(corpus, recipe), Random(f"{recipe.seed} tuning"))


def detection_sets(
    records: Sequence[Record], others: Mapping[str, Sequence[Record]], kind: str | None, recipe: NoiseRecipe
) -> dict[str, list[Sample]]:
    """Sets of one size: in-domain, and, if there are other corpora, one for each and one of random words."""
    corpus = Corpus(records, kind)
    sources: dict[str, Distractors] = {"in-domain": corpus.distractors}
    sources |= {f"from-{name}": Corpus(other).distractors for name, other in others.items()}
    if others:
        sources["random"] = random_words([record for part in (records, *others.values()) for record in part])
    size = _size(corpus, recipe)
    return {name: corpus.samples(size, Random(f"{recipe.seed} test"), source=draw) for name, draw in sources.items()}


def _corpus(
    records: Sequence[Record], kind: str | None, recipe: NoiseRecipe, spare: Sequence[Record] = ()
) -> Corpus | VariedCorpus:
    if recipe.most_documents and kind:
        raise ValueError("--corpus builds the paper's samples, so it takes no recipe with most_documents.")
    return VariedCorpus(records, recipe.most_documents) if recipe.most_documents else Corpus(records, kind, spare)


def _size(corpus: Corpus | VariedCorpus, recipe: NoiseRecipe) -> int:
    return min(recipe.detection_samples, _REUSES * len(corpus.subjects))
