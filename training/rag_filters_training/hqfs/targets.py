"""What a task teaches: the guidance that it trains with, and what each of its sentences is worth."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from rag_filters.summarizing.hqfs.blend import Array
from rag_filters.summarizing.hqfs.inputs import LONE_MASK, Guidance
from rag_filters_training.common.tasks import Task

LOW_TARGET = 0.05
_UNIGRAM_WEIGHT = 0.15
_OUTSIDE_EVIDENCE = 0.1


def mask_summary(summary: str, pipeline: str) -> Guidance:
    """Mask each entity. A general pipeline finds few scientific terms, so a parser's noun phrases count too."""
    from spacy.util import filter_spans

    document = _pipeline(pipeline)(summary)
    phrases = [one for one in document.noun_chunks if one.root.pos_ != "PRON"] if document.has_annotation("DEP") else []
    parts, start = [], 0
    for span in filter_spans([*document.ents, *phrases]):
        parts.append(summary[start : span.start_char])
        start = span.end_char
    return (*parts, summary[start:])


def guided(task: Task, tasks: str, entities: str, masked: bool) -> Iterator[tuple[Guidance, Task]]:
    """A task under its own query or, with none, under a lone mask and under the UMR of each summary."""
    if task.query.text:
        yield task.query.guidance(masked), task
        return
    if tasks != "qfs":
        yield LONE_MASK, task
    for summary in task.summaries if tasks != "gs" else ():
        yield mask_summary(summary, entities), replace(task, summaries=(summary,))


@cache
def _pipeline(name: str) -> Any:
    import spacy

    try:
        return spacy.load(name)
    except OSError as error:
        raise OSError(
            f"Masking summaries needs the spaCy pipeline {name!r}. Run `python -m spacy download {name}`, "
            'or set tasks = "gs" in the recipe.'
        ) from error


def rouge_target(sentence: str, summary: str) -> float:
    """The paper's regression target: ROUGE-2 F1 + 0.15 ROUGE-1 F1.

    >>> rouge_target("Kilns fired.", "kiln fires"), rouge_target("An otter", "kiln fires")
    (1.15, 0.0)
    """
    unigrams, bigrams = (
        2 * (ours & theirs).total() / (ours.total() + theirs.total() or 1)
        for ours, theirs in zip(_grams(sentence), _grams(summary), strict=True)
    )
    return bigrams + _UNIGRAM_WEIGHT * unigrams


def rouge_targets(task: Task) -> Array:
    """Each sentence's mean target over the references. With none, or with short answers, its `worth`."""
    if task.short or not task.summaries:
        return worth(task)
    return np.array([fmean(rouge_target(one.text, summary) for summary in task.summaries) for one in task.sentences])


def worth(task: Task) -> Array:
    """From 0 to 1, for losses that compare the sentences of a task. It also uses the evidence and short answers."""
    inside = np.array([task.in_evidence(one) for one in task.sentences], dtype=float)
    if not task.summaries:
        return inside
    if task.short:
        answers = [answer.casefold() for answer in task.summaries]
        holds = np.array([any(answer in one.text.casefold() for answer in answers) for one in task.sentences])
        found = holds * (inside if task.evidence else 1.0)
        return np.asarray(found if found.any() else inside)
    found = rouge_targets(task) ** 2 * (np.maximum(inside, _OUTSIDE_EVIDENCE) if task.evidence else 1)
    return np.asarray(found / (found.max() or 1))


def down_sampled(targets: Sequence[float] | Array, share: float, random: Random) -> list[int]:
    """The places of all high targets, and of a share of the low ones."""
    return [place for place, target in enumerate(targets) if target >= LOW_TARGET or random.random() < share]


class _Stemmer:
    """Porter's stemmer as `rouge_score` uses it, with each word stemmed once."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self.stem = cache(PorterStemmer().stem)


_stemmer = cache(_Stemmer)


@lru_cache(maxsize=20_000)
def _grams(text: str) -> tuple[Counter[Any], Counter[Any]]:
    from rouge_score.tokenize import tokenize

    tokens = tokenize(text, _stemmer())
    return Counter(tokens), Counter(pairwise(tokens))
