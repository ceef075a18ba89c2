"""The sample sets of one experiment. Each has its own random stream."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from rag_filters_training.code.corpora import Record
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.samples import (
    Corpus,
    Distractors,
    Sample,
    Split,
    halves,
    in_turn,
    random_words,
    unrelated,
)

_FEWEST_DOCUMENTS = 3
_CLEAN_SHARE, _OWN_DOMAIN_SHARE = 0.15, 0.6
_FEWEST_WORDS_TO_CUT = 40

# A held-out record is used up to this many times, with new distractors each time.
_REUSES = 4


class VariedCorpus:
    """Each record gives the relevant documents of a sample, and lends distractors to others."""

    def __init__(self, records: Sequence[Record], most_documents: int) -> None:
        """Take the longest list to build."""
        self.subjects, self._most = list(records), most_documents
        self._by_domain = defaultdict(list)
        for record in records:
            self._by_domain[record.domain].append(record)

    def samples(self, count: int, random: Random, distractors: int = 2) -> list[Sample]:
        """Build samples. Short lists are the commonest, and up to half of a list is distractors, unless told 0."""
        built = []
        for record in in_turn(self.subjects, count, random):
            size = int(math.exp(random.uniform(math.log(_FEWEST_DOCUMENTS), math.log(self._most + 1))))
            wanted = 0 if random.random() < _CLEAN_SHARE or not distractors else random.randint(1, size // 2)
            own = pieces(record, size - wanted)
            others = self._strangers(record, min(wanted, len(own)), random)
            labelled = [(text, True) for text in own] + [
                (random.choice(pieces(one, len(own))), False) for one in others
            ]
            texts, labels = zip(*random.sample(labelled, len(labelled)), strict=True)
            built.append(Sample(texts, labels, record.summary))
        return built

    def _strangers(self, record: Record, count: int, random: Random) -> list[Record]:
        """Up to so many records that have nothing to do with this one or with each other."""
        found = [record]
        for _ in range(count):
            lenders = self._by_domain[record.domain] if random.random() < _OWN_DOMAIN_SHARE else self.subjects
            drawn = random.sample(lenders, min(len(lenders), 8))
            found += [one for one in drawn if all(unrelated(one, other) for other in found)][:1]
        return found[1:]


def pieces(record: Record, count: int) -> list[str]:
    """A record's first documents. While they are too few the longest is halved, unless that would leave scraps.

    >>> pieces(Record(("a b", "c d", "e f"), ""), 2), pieces(Record(("a b c d",), ""), 3)
    (['a b', 'c d'], ['a b', 'c d'])
    """
    texts = list(record.documents[:count])
    while len(texts) < count:
        at = max(range(len(texts)), key=lambda at: len(texts[at].split()))
        if len(texts) > 1 and len(texts[at].split()) < _FEWEST_WORDS_TO_CUT:
            break
        texts[at : at + 1] = halves(texts[at])
    return texts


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
