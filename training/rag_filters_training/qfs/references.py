"""The examples that `build` trains the generator on: an input, and its references with a weight on each sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.inputs import Prompt, generator_input
from rag_filters.summarizing.hqfs.queries import LONE_MASK
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters_training.common.tasks import Task
from rag_filters_training.qfs.recipe import AdapterRecipe

# The filter drops most irrelevant documents before the generator could read them.
_IRRELEVANT_KEPT = 0.4


class Written(NamedTuple):
    """A sentence of a reference, and the checker's chance that the input supports it."""

    tokens: list[int]
    support: float


@dataclass(frozen=True)
class Example:
    """An input's tokens, its references, and what they count for."""

    ids: list[int]
    references: Sequence[Sequence[Written]]
    weight: float


def prompt_for(task: Task, ranker: Ranker, vocabulary: Vocabulary, recipe: AdapterRecipe, random: Random) -> Prompt:
    """What the generator would be given. Of a retrieved list, the relevant documents are sure to get in."""
    relevant = {span.index for span in task.evidence} if len(task.passages) > 1 else set()
    kept = {
        at for at in range(len(task.passages)) if not relevant or at in relevant or random.random() < _IRRELEVANT_KEPT
    }
    sentences = [one for one in task.sentences if one.citation.index in kept] or task.sentences
    ranked = sentences
    # What fits whole needs no ranking.
    if sum(len(vocabulary.encode(one.labelled)) for one in sentences) > recipe.settings.input_tokens // 2:
        ranking = ranker.rank(task.query, sentences)
        chosen = ranker.evidence(ranking)
        ranked = [*(one for one in ranking.sentences if one.citation.index in relevant), *chosen]
    # A request to summarize everything is general summarization too.
    general = task.query.general and not task.query.topic and random.random() < 0.3
    guidance = LONE_MASK if general else task.query.guidance(random.random() < recipe.masked_share)
    return generator_input(guidance, 1, sentences, list(dict.fromkeys(ranked)), vocabulary, recipe.settings)
