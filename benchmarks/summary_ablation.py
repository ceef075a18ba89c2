"""The H-QFS paper's ablations at a small scale, and general summaries of scientific papers.

`inputs` retrains flan-t5-small three times on 300 QMSum examples. `layouts` changes the shipped generator's input.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from reporting import data_parser, table
from summaries import System, by_bm25, rouge_cells, sampled

from rag_filters.models.hub import Hub
from rag_filters.summarizing.hqfs.inputs import generator_input
from rag_filters.summarizing.hqfs.settings import LAYOUTS
from rag_filters.summarizing.results import Options
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters_training.common.progress import silently
from rag_filters_training.common.runs import Run
from rag_filters_training.qfs.generator_training import train_generator
from rag_filters_training.qfs.rankings import cached_ranker
from rag_filters_training.qfs.recipe import QFSRecipe
from rag_filters_training.qfs.splits import draw

COLUMNS = ["ROUGE-1", "ROUGE-2", "ROUGE-L", "Words"]
LEFT_OUT = {"Nothing": "", "The UMR": " Request: {guidance}", "The length token": "{length} "}


def inputs(arguments: argparse.Namespace) -> None:
    """As in the paper, the generator is told its reference's length, and nothing checks or cuts what it writes."""
    recipe, stored = QFSRecipe.read("cpu"), StoredSummarizer.open("base", Hub())
    source = replace(QFSRecipe.read("shipped").sources[0], generator=300)
    recipe = replace(recipe, sources=(source,))
    split, tasks, rows = draw(recipe, arguments.data), sampled(arguments.data, "qmsum", "test", arguments.queries), []
    for number, (name, field) in enumerate(LEFT_OUT.items()):
        settings = replace(recipe.generator.settings, prompt=recipe.generator.settings.prompt.replace(field, ""))
        run = Run(Path(arguments.cache, f"ablation-{number}"))
        ranker = cached_ranker(stored, Hub(), run.device, arguments.cache)
        if not (run.out / "hqfs.json").exists():
            own = replace(recipe, generator=replace(recipe.generator, settings=settings, validation_samples=1))
            train_generator(stored, ranker, split, own, run, Hub(), silently)
        generator, texts = System(str(run.out), arguments.cache).runtime.generator(), []
        for task in tasks:
            length, ranked = (
                len(generator.vocabulary.encode(task.summaries[0])),
                ranker.rank(task.query, task.sentences),
            )
            guidance, vocabulary = task.query.guidance(masked=True), generator.vocabulary
            prompt = generator_input(guidance, length, task.sentences, ranked.worthy, vocabulary, settings)
            texts.append(" ".join(generator.sentences(prompt.ids, 1, recipe.generator.summary_tokens)))
        rows.append([name, *rouge_cells(tasks, texts)])
    table("QMSum, with flan-t5-small", ["Left out", *COLUMNS], rows)


def layouts(arguments: argparse.Namespace) -> None:
    """General summaries of papers, against their reviewers'."""
    tasks = sampled(arguments.data, "neurips", "test", arguments.queries)
    systems = {layout: System("base", arguments.cache, layout=layout) for layout in LAYOUTS}
    texts = {layout: list(map(system.text, tasks)) for layout, system in systems.items()}
    texts["Extractive"] = [systems["R-top"].text(task, Options("extractive")) for task in tasks]
    texts["The first sentences"] = [by_bm25(task, task.query.length) for task in tasks]
    table("NeurIPS papers", ["Layout", *COLUMNS], ([name, *rouge_cells(tasks, own)] for name, own in texts.items()))


def main() -> None:
    """Run one of the two."""
    parts = {part.__name__: part for part in (inputs, layouts)}
    parser = data_parser(__doc__)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
