"""Which tasks each stage of H-QFS training gets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.intent import read_query
from rag_filters.text.cleaning import clean
from rag_filters.text.pages import read_page
from rag_filters_training.common.tasks import Task, read_conversations, read_tasks
from rag_filters_training.hqfs.recipe import Source
from rag_filters_training.labelled.lists import Library


@dataclass
class Split:
    """The tasks of the three stages, and those held out from all of them by their source's name."""

    ranker: list[Task] = field(default_factory=list)
    blend: list[Task] = field(default_factory=list)
    generator: dict[Source, list[Task]] = field(default_factory=dict)
    held_out: dict[str, list[Task]] = field(default_factory=dict)

    @property
    def validation(self) -> list[Task]:
        """Every held-out task."""
        return [task for tasks in self.held_out.values() for task in tasks]


def draw(
    sources: Sequence[Source], data: Path, validation: Path | None = None, library: Library | None = None
) -> Split:
    """Read a recipe's sources below a folder, or one file."""
    if bool(sources) != data.is_dir() or (sources and validation):
        wanted = "names its own files, so --data is their folder, with no --validation"
        raise ValueError(f"The recipe {wanted if sources else 'names no sources, so --data must be a file'}.")
    if not sources:
        train, held_out = _read(data, validation)
        return Split(train, train, {Source(data.name): train}, {data.name: held_out})
    split = Split()
    for source in sources:
        if source.kind != "labelled":
            other = data / source.validation if source.validation else None
            train, held_out = _read(data / source.name, other, source.kind)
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
            tuple(passages := [read_page(one).passage for one in row["passages"]]),
            read_query(clean(row["query"])),
            tuple(map(clean, row["summaries"])),
            tuple(Citation(at, 0, len(passages[at].text)) for at in row["relevant"]),
        )
        for row in library.summaries(split)
    ]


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
