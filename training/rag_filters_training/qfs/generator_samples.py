"""The generator's training samples, laid out from the trained ranker's order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import generator_input
from rag_filters.summarizing.hqfs.queries import LONE_MASK
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters.summarizing.hqfs.sources import Sentence
from rag_filters.text.segments import split
from rag_filters.text.words import stems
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
    for guidance, one in guided(task, recipe, settings.masked):
        ranked = ranker.rank(one.query, sentences, None if one.query.text else guidance).worthy
        for summary in one.summaries:
            # A request to summarize everything is general summarization too.
            shown = LONE_MASK if one.query.text and not one.query.topic and random.random() < 0.5 else guidance
            held = generator_input(shown, 1, sentences, ranked, vocabulary, settings).sentences
            if target := _target(grounded(summary, held, own.grounding), generator, own.summary_tokens):
                yield Sample(generator_input(shown, len(target), sentences, ranked, vocabulary, settings).ids, target)


def grounded(summary: str, sources: Sequence[Sentence], least: float) -> list[str]:
    """The summary's sentences, less those with too few of their content words in the sources."""
    known = {word for one in sources for word in (*one.stems, *stems(one.label))}
    texts = [summary[part.start : part.end] for part in split(summary)]
    return [text for text in texts if len(known.intersection(stems(text))) >= least * len(set(stems(text)))]


def _target(sentences: list[str], generator: Generator, most: int) -> list[int]:
    """As many whole sentences as fit, so that the model never learns to stop in the middle of one."""
    target: list[int] = []
    for tokens in map(generator.vocabulary.encode, sentences):
        if target and len(target) + len(tokens) > most:
            break
        target += tokens
    return target[:most]
