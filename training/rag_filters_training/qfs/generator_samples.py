"""The generator's training samples, laid out from the trained ranker's order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from random import Random

from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import generator_input
from rag_filters.summarizing.hqfs.queries import LONE_MASK
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters.text.segments import split
from rag_filters_training.common.tasks import Task
from rag_filters_training.qfs.masking import guided
from rag_filters_training.qfs.recipe import QFSRecipe


@dataclass(frozen=True)
class Sample:
    """An input, and the tokens to write."""

    ids: list[int]
    target: list[int]


def samples(task: Task, recipe: QFSRecipe, ranker: Ranker, generator: Generator, random: Random) -> Iterator[Sample]:
    """One sample for each reference and each guidance."""
    own, vocabulary = recipe.generator, generator.vocabulary
    settings = replace(generator.settings, input_tokens=own.train_tokens)
    if not (task.summaries and (sentences := task.sentences)):
        return
    for guidance, one in guided(task, recipe.tasks, recipe.entities, settings.masked):
        ranked = ranker.evidence(ranker.rank(one.query, sentences, None if one.query.text else guidance))
        for summary in one.summaries:
            # A request to summarize everything is general summarization too.
            shown = LONE_MASK if one.query.text and not one.query.topic and random.random() < 0.5 else guidance
            if target := [
                token for tokens in encoded_sentences(summary, vocabulary, own.summary_tokens) for token in tokens
            ]:
                yield Sample(generator_input(shown, len(target), sentences, ranked, vocabulary, settings).ids, target)


def encoded_sentences(summary: str, vocabulary: Vocabulary, most: int) -> list[list[int]]:
    """As many whole sentences as fit, so that the model never learns to stop in the middle of one."""
    encoded = [vocabulary.encode(summary[part.start : part.end])[:most] for part in split(summary)]
    return [tokens for tokens, total in zip(encoded, accumulate(map(len, encoded)), strict=True) if total <= most]
