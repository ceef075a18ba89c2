"""The commands that train and measure H-QFS as its paper does."""

import argparse
import json
import pkgutil
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.console.printing import print_line
from rag_filters.models.folders import Weights
from rag_filters.summarizing.stored import StoredSummarizer, check_target
from rag_filters_training.commands import options
from rag_filters_training.common.reports import print_report
from rag_filters_training.common.tasks import Task, read_tasks
from rag_filters_training.hqfs.data import draw, read_with_intents
from rag_filters_training.hqfs.questions import Ask, langchain_model, local_model, write_query
from rag_filters_training.hqfs.recipe import QFSRecipe


def add_ranker_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `ranker`."""
    options.add_task_options(parser)
    losses = ("regression", "pairwise", "listwise", "none")
    parser.add_argument("--loss", choices=losses, help="none leaves the model as it is (default: the recipe's)")
    flags.add_source_options(parser, default=None)


def run_ranker(arguments: argparse.Namespace) -> None:
    """Train the ranker of an H-QFS summarizer. It can then answer in extractive mode."""
    recipe = QFSRecipe.read(arguments.recipe)
    recipe = replace(recipe, tasks=arguments.tasks or recipe.tasks)
    ranker_recipe = replace(options.overridden(recipe.ranker, arguments), loss=arguments.loss or recipe.ranker.loss)
    check_target(arguments.out)
    split, hub = draw(recipe.sources, arguments.data, arguments.validation), flags.hub(arguments)

    from rag_filters_training.common.runs import Run
    from rag_filters_training.hqfs.blending import fit_blend
    from rag_filters_training.hqfs.ranker import cached_ranker, train_ranker

    run = Run(arguments.out, arguments.max_steps, arguments.cpu)
    with options.workplace(arguments.rankings) as (cache, track):

        def keep(weights: Weights) -> None:
            stored = replace(StoredSummarizer.open("base", hub), ranker=weights, ranker_settings=ranker_recipe.settings)
            stored = replace(stored, blend=None, generator=None, lengths=b"", card=b"")
            if ranker_recipe.blend:
                ranker = cached_ranker(stored, hub, run.device, cache)
                stored = replace(stored, blend=fit_blend(ranker, split.blend, ranker_recipe, run.device, track))
            stored.save(arguments.out)
            print_line(f"Saved the ranker to {arguments.out}. Next, run `generator`.")

        if ranker_recipe.loss == "none":
            keep(Weights.stock(ranker_recipe.model, hub))
        elif (tau := train_ranker(split, replace(recipe, ranker=ranker_recipe), run, hub, track, keep)) is not None:
            print_line(f"Kendall's tau on validation: {tau:.3f}")


def add_generator_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `generator`."""
    options.add_task_options(parser)
    parser.add_argument("--ranker", default="base", help="a folder from `ranker` (default: base, the shipped one)")
    parser.add_argument(
        "--ranker-dtype", choices=("float32", "bfloat16", "int8"), help="its number format (default: by the hardware)"
    )
    flags.add_source_options(parser, default=None)


def run_generator(arguments: argparse.Namespace) -> None:
    """Train the generator of an H-QFS summarizer, on the sentences that its ranker chooses."""
    recipe = QFSRecipe.read(arguments.recipe)
    recipe = replace(recipe, tasks=arguments.tasks or recipe.tasks)
    recipe = replace(recipe, generator=options.overridden(recipe.generator, arguments))
    check_target(arguments.out)
    split, hub = draw(recipe.sources, arguments.data, arguments.validation), flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.ranker, hub)

    from rag_filters_training.common.runs import Run
    from rag_filters_training.hqfs.generator import train_generator
    from rag_filters_training.hqfs.ranker import cached_ranker

    run = Run(arguments.out, arguments.max_steps, arguments.cpu)
    with options.workplace(arguments.rankings) as (cache, track):
        ranker = cached_ranker(stored, hub, run.device, cache, arguments.ranker_dtype)
        score = train_generator(stored, ranker, split, recipe, run, hub, track)
    if score is not None:
        print_line(f"Saved the summarizer to {arguments.out}, at a validation ROUGE-1 of {100 * score:.1f}.")


def add_judge_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `judge`."""
    parser.add_argument("test", metavar="FILE", type=Path, help="documents with summaries, as for `ranker`")
    parser.add_argument("--rows", type=int, metavar="N", default=50, help="judge N of its tasks (default: 50)")
    parser.add_argument("--k", type=int, nargs="*", default=[4, 10, 20, 30], help="default: 4 10 20 30")
    lengths = "numbers of tokens to ask for (default: 30 120 240)"
    parser.add_argument("--lengths", type=int, metavar="N", nargs="*", default=[30, 120, 240], help=lengths)
    parser.add_argument("--json", action="store_true", help="print JSON, with each figure as [value, low, high]")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run_judge(arguments: argparse.Namespace) -> None:
    """Measure a summarizer as its paper does: the ranker, the effect of k, the length token and the query's echo."""
    for count in (arguments.rows, *arguments.k, *arguments.lengths):
        check_count("Each of --rows, --k and --lengths", count, 1)
    if not (tasks := [task for task in read_with_intents(arguments.test) if task.summaries and task.sentences]):
        raise ValueError(f"{arguments.test} holds no documents with a summary.")
    tasks, hub = Random(0).sample(tasks, len(tasks))[: arguments.rows], flags.hub(arguments)
    stored = StoredSummarizer.open(arguments.model, hub)

    from rag_filters.summarizing.runtime import SummarizerRuntime
    from rag_filters_training.hqfs.evaluate import Ranked, by_k, by_length, correlations

    runtime = SummarizerRuntime(stored, hub, arguments.device, None)
    generator = runtime.generator() if stored.generator else None
    with options.workplace(None) as (_, track):
        ranked = [Ranked(task, runtime.ranker().rank(task.query, task.sentences)) for task in track(tasks, "Ranking")]
        report = {
            "Ranker": correlations(ranked),
            "k": by_k(ranked, generator, arguments.k, track),
            "Tokens asked for": by_length(ranked, generator, arguments.lengths, track) if generator else {},
        }
    print_report(report, arguments.json)


def add_queries_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `queries`."""
    parser.add_argument("--data", metavar="FILE", type=Path, required=True, help="documents with summaries")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")
    parser.add_argument("--langchain", metavar="MODULE:NAME", help="a LangChain model to use in place of --model")
    options.add_device_option(parser)
    flags.add_source_options(parser, default="google/flan-t5-base")


def run_queries(arguments: argparse.Namespace) -> None:
    """Write a model-labelled query for each summary that has none."""
    options.prepare_output(arguments.out, [arguments.data])
    tasks = read_tasks(arguments.data)
    if not all(task.summaries for task in tasks):
        raise ValueError(f"Every row of {arguments.data} needs a summary.")
    ask = _load_query_writer(arguments)
    with options.workplace(None) as (_, track):
        rows = [_row_with_queries(task, ask) for task in track(tasks, "Writing queries")]
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    count = sum("labels" in entry for row in rows for entry in row["summaries"])
    print_line(
        f"Wrote {count} model-labelled queries to {arguments.out}. Their writer saw the summaries, so they are easy."
    )


def _load_query_writer(arguments: argparse.Namespace) -> Ask:
    if not arguments.langchain:
        return local_model(arguments.model, flags.hub(arguments), arguments.device)
    try:
        return langchain_model(pkgutil.resolve_name(arguments.langchain))
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"--langchain must name a model that Python can import, as MODULE:NAME ({error}).") from error


def _row_with_queries(task: Task, ask: Ask) -> dict[str, Any]:
    evidence = [task.passages[span.index].text[span.start : span.end] for span in task.evidence]
    entries = []
    for summary in task.summaries:
        written = "" if task.query.text else write_query(task, summary, ask)
        entry = {"query": task.query.text or written or None, "summary": summary, "evidence": evidence}
        entries.append(entry | ({"labels": "model-labelled"} if written else {}))
    sections = [{"title": ", ".join(passage.section), "text": passage.text} for passage in task.passages]
    return {"title": task.passages[0].title, "sections": sections, "summaries": entries}
