"""The tasks that each stage of H-QFS training gets, and the target of each of their sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.hqfs.blend import Array
from rag_filters.summarizing.hqfs.inputs import LONE_MASK, Guidance
from rag_filters.summarizing.intent import read_query
from rag_filters.text.cleaning import clean
from rag_filters.text.pages import read_page
from rag_filters_training.common.tasks import Task, read_conversations, read_tasks
from rag_filters_training.hqfs.recipe import TaskSource
from rag_filters_training.labelled.lists import Library

LOW_TARGET = 0.05
_UNIGRAM_WEIGHT = 0.15
_NON_EVIDENCE_WEIGHT = 0.1


@dataclass
class TaskSplit:
    """The tasks of each of the three stages, and the tasks held out from all of them, by source name."""

    ranker: list[Task] = field(default_factory=list)
    blend: list[Task] = field(default_factory=list)
    generator: dict[TaskSource, list[Task]] = field(default_factory=dict)
    held_out: dict[str, list[Task]] = field(default_factory=dict)

    @property
    def validation(self) -> list[Task]:
        """Every held-out task."""
        return [task for tasks in self.held_out.values() for task in tasks]


def draw(
    sources: Sequence[TaskSource], data: Path, validation: Path | None = None, library: Library | None = None
) -> TaskSplit:
    """Read a recipe's sources below a folder, or one file."""
    if bool(sources) != data.is_dir() or (sources and validation):
        usage = "names its own files, so --data is their folder, with no --validation"
        raise ValueError(f"The recipe {usage if sources else 'names no sources, so --data must be a file'}.")
    if not sources:
        train, held_out = _read(data, validation)
        return TaskSplit(train, train, {TaskSource(data.name): train}, {data.name: held_out})
    split = TaskSplit()
    for source in sources:
        if source.kind != "labelled":
            held_out_path = data / source.validation if source.validation else None
            train, held_out = _read(data / source.name, held_out_path, source.kind)
        elif library:
            train, held_out = (labelled_tasks(library, name) for name in (source.name, "validation"))
            Random(0).shuffle(train)
        else:
            raise ValueError('Only `build` reads a source of kind "labelled".')
        split.ranker += train[::-1][: source.ranker]
        split.blend += _with_withheld(train[: source.blend], source)
        split.generator[source] = train[: source.generator]
        held_out = Random(0).sample(held_out, min(source.held_out, len(held_out)))
        split.held_out[source.name] = _with_withheld(held_out, source)
    return split


def labelled_tasks(library: Library, split: str) -> list[Task]:
    """Our model-labelled summaries. The evidence is each relevant chunk, whole."""
    return [
        Task(
            tuple(passages := [read_page(page).passage for page in row["passages"]]),
            read_query(clean(row["query"])),
            tuple(map(clean, row["summaries"])),
            tuple(Citation(index, 0, len(passages[index].text)) for index in row["relevant"]),
        )
        for row in library.summaries(split)
    ]


def read_with_intents(path: Path, kind: str = "tasks") -> list[Task]:
    """A file's tasks, with each query read as the summarizer reads it."""
    read = read_conversations if kind == "conversations" else read_tasks
    return [replace(task, query=read_query(task.query.text)) for task in read(path)]


def _read(path: Path, validation: Path | None, kind: str = "tasks") -> tuple[list[Task], list[Task]]:
    """Read training tasks, in a fixed random order of their documents, and held-out tasks on other documents."""
    documents: dict[object, list[Task]] = defaultdict(list)
    for task in read_with_intents(path, kind):
        # Retrieved lists share passages, so they are grouped by the title of the relevant one.
        titles = {task.passages[span.index].title for span in task.evidence} - {None, ""}
        documents[min(map(str, titles)) if titles else task.passages].append(task)
    groups = Random(path.name).sample(list(documents.values()), len(documents))
    if validation:
        return [task for group in groups for task in group], read_with_intents(validation, kind)
    if len(groups) < 2:
        raise ValueError(f"{path} needs two documents or more, since some are held out for validation.")
    cut = max(len(groups) // 10, 1)
    return [task for group in groups[cut:] for task in group], [task for group in groups[:cut] for task in group]


def _with_withheld(tasks: list[Task], source: TaskSource) -> list[Task]:
    def rest(task: Task) -> tuple[Passage, ...]:
        return tuple(passage for i, passage in enumerate(task.passages) if all(i != s.index for s in task.evidence))

    usable = [task for task in tasks[: round(source.withheld * len(tasks))] if task.evidence and rest(task)]
    return tasks + [replace(task, passages=rest(task), summaries=(), evidence=(), answerable=False) for task in usable]


def mask_summary(summary: str, pipeline: str) -> Guidance:
    """Mask each entity. A general pipeline finds few scientific terms, so a parser's noun phrases count too."""
    from spacy.util import filter_spans

    document = _pipeline(pipeline)(summary)
    phrases = (
        [span for span in document.noun_chunks if span.root.pos_ != "PRON"] if document.has_annotation("DEP") else []
    )
    parts, start = [], 0
    for span in filter_spans([*document.ents, *phrases]):
        parts.append(summary[start : span.start_char])
        start = span.end_char
    return (*parts, summary[start:])


def guided(task: Task, tasks: str, entities: str, masked: bool) -> Iterator[tuple[Guidance, Task]]:
    """Pair a task with its query. With no query, pair it with a lone mask and with each masked summary (UMR)."""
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
        for ours, theirs in zip(_ngrams(sentence), _ngrams(summary), strict=True)
    )
    return bigrams + _UNIGRAM_WEIGHT * unigrams


def rouge_targets(task: Task) -> Array:
    """Each sentence's mean target over the references. With none, or with short answers, its `worth`."""
    if task.short or not task.summaries:
        return worth(task)
    return np.array([fmean(rouge_target(s.text, summary) for summary in task.summaries) for s in task.sentences])


def worth(task: Task) -> Array:
    """Each sentence's target from 0 to 1, for losses within a task. It also uses the evidence and short answers."""
    inside = np.array([task.in_evidence(sentence) for sentence in task.sentences], dtype=float)
    if not task.summaries:
        return inside
    if task.short:
        answers = [answer.casefold() for answer in task.summaries]
        has_answer = np.array([any(answer in s.text.casefold() for answer in answers) for s in task.sentences])
        targets = has_answer * (inside if task.evidence else 1.0)
        return np.asarray(targets if targets.any() else inside)
    targets = rouge_targets(task) ** 2 * (np.maximum(inside, _NON_EVIDENCE_WEIGHT) if task.evidence else 1)
    return np.asarray(targets / (targets.max() or 1))


def down_sampled(targets: Sequence[float] | Array, share: float, random: Random) -> list[int]:
    """The indices of all high targets, and of a random share of the low ones."""
    return [index for index, target in enumerate(targets) if target >= LOW_TARGET or random.random() < share]


class _Stemmer:
    """Porter's stemmer as `rouge_score` uses it, with each word stemmed once."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self.stem = cache(PorterStemmer().stem)


_stemmer = cache(_Stemmer)


@lru_cache(maxsize=20_000)
def _ngrams(text: str) -> tuple[Counter[Any], Counter[Any]]:
    from rouge_score.tokenize import tokenize

    tokens = tokenize(text, _stemmer())
    return Counter(tokens), Counter(pairwise(tokens))
