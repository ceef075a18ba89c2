"""Which tasks each stage of H-QFS training gets."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from rag_filters.passages import Passage
from rag_filters.summarizing.intent import read_query
from rag_filters_training.common.tasks import Task, read_conversations, read_tasks
from rag_filters_training.qfs.recipe import QFSRecipe, Source


@dataclass
class Split:
    """The tasks of the three stages, and those held out from all of them by their source's name."""

    ranker: list[Task] = field(default_factory=list)
    blend: list[Task] = field(default_factory=list)
    generator: list[Task] = field(default_factory=list)
    held_out: dict[str, list[Task]] = field(default_factory=dict)

    @property
    def validation(self) -> list[Task]:
        """Every held-out task."""
        return [task for tasks in self.held_out.values() for task in tasks]


def draw(recipe: QFSRecipe, data: Path, validation: Path | None = None) -> Split:
    """Read the recipe's sources below a folder, or one file."""
    if bool(recipe.sources) != data.is_dir() or (recipe.sources and validation):
        wanted = "names its own files, so --data is their folder, with no --validation"
        raise ValueError(f"The recipe {wanted if recipe.sources else 'names no sources, so --data must be a file'}.")
    if not recipe.sources:
        train, held_out = _read(data, validation)
        return Split(train, train, train, {data.name: held_out})
    split = Split()
    for source in recipe.sources:
        train, held_out = _read(
            data / source.name, data / source.validation if source.validation else None, source.kind
        )
        split.ranker += train[::-1][: source.ranker]
        split.blend += _with_withheld(train[: source.blend], source)
        split.generator += Random(0).sample(
            train[: max(source.blend, source.generator)], min(source.generator, len(train))
        )
        held_out = Random(0).sample(held_out, min(source.held_out, len(held_out)))
        split.held_out[source.name] = _with_withheld(held_out, source)
    return split


def read_with_intents(path: Path, kind: str = "tasks") -> list[Task]:
    """A file's tasks, with each query read as the summarizer reads it."""
    read = read_conversations if kind == "conversations" else read_tasks
    return [replace(task, query=read_query(task.query.text)) for task in read(path)]


def _read(path: Path, validation: Path | None, kind: str = "tasks") -> tuple[list[Task], list[Task]]:
    """Training tasks in a fixed random order of their documents, and held-out ones on other documents."""
    documents: dict[object, list[Task]] = defaultdict(list)
    for task in read_with_intents(path, kind):
        # Retrieved lists share passages, so they go by the title of the relevant one.
        titles = {task.passages[span.index].title for span in task.evidence} - {None, ""}
        documents[min(map(str, titles)) if titles else task.passages].append(task)
    groups = Random(path.name).sample(list(documents.values()), len(documents))
    if validation:
        return [task for group in groups for task in group], read_with_intents(validation, kind)
    if len(groups) < 2:
        raise ValueError(f"{path} needs two documents or more, since some are held out for validation.")
    held = max(len(groups) // 10, 1)
    return [task for group in groups[held:] for task in group], [task for group in groups[:held] for task in group]


def _with_withheld(tasks: list[Task], source: Source) -> list[Task]:
    def rest(task: Task) -> tuple[Passage, ...]:
        return tuple(one for index, one in enumerate(task.passages) if all(index != s.index for s in task.evidence))

    some = [task for task in tasks[: round(source.withheld * len(tasks))] if task.evidence and rest(task)]
    return tasks + [replace(task, passages=rest(task), summaries=(), evidence=(), answerable=False) for task in some]
