"""Write a model-labelled query for each summary that has none."""

import argparse
import json
import pkgutil
from pathlib import Path
from typing import Any

from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters_training.commands import options
from rag_filters_training.common.tasks import Task, read_tasks
from rag_filters_training.hqfs.questions import Ask, langchain_model, local_model, write_query


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--data", metavar="FILE", type=Path, required=True, help="documents with summaries")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")
    parser.add_argument("--langchain", metavar="MODULE:NAME", help="a LangChain model to use in place of --model")
    options.add_device_option(parser)
    flags.add_source_options(parser, default="google/flan-t5-base")


def run(arguments: argparse.Namespace) -> None:
    """Run the command."""
    if arguments.out.resolve() == arguments.data.resolve():
        raise ValueError(f"--out would overwrite the corpus at {arguments.out}. Choose another file.")
    tasks = read_tasks(arguments.data)
    if not all(task.summaries for task in tasks):
        raise ValueError(f"Every row of {arguments.data} needs a summary.")
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    ask = _writer(arguments)
    with options.workplace(None) as (_, track):
        rows = [_row(task, ask) for task in track(tasks, "Writing queries")]
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    count = sum("labels" in entry for row in rows for entry in row["summaries"])
    print_line(
        f"Wrote {count} model-labelled queries to {arguments.out}. Their writer saw the summaries, so they are easy."
    )


def _writer(arguments: argparse.Namespace) -> Ask:
    if not arguments.langchain:
        return local_model(arguments.model, flags.hub(arguments), arguments.device)
    try:
        return langchain_model(pkgutil.resolve_name(arguments.langchain))
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"--langchain must name a model that Python can import, as MODULE:NAME ({error}).") from error


def _row(task: Task, ask: Ask) -> dict[str, Any]:
    evidence = [task.passages[span.index].text[span.start : span.end] for span in task.evidence]
    entries = []
    for summary in task.summaries:
        written = "" if task.query.text else write_query(task, summary, ask)
        entry = {"query": task.query.text or written or None, "summary": summary, "evidence": evidence}
        entries.append(entry | ({"labels": "model-labelled"} if written else {}))
    sections = [{"title": ", ".join(one.section), "text": one.text} for one in task.passages]
    return {"title": task.passages[0].title, "sections": sections, "summaries": entries}
