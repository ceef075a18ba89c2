"""The paper's UMR of a summary, and the guidance that each task trains with."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from rag_filters.summarizing.hqfs.queries import LONE_MASK, Guidance
from rag_filters_training.common.tasks import Task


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
