"""The commands that fit a filter to a user's own data."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from rag_filters.checks import check_count
from rag_filters.console import flags
from rag_filters.console.printing import print_figures, print_line, progress_bar
from rag_filters.data.documents import read_documents
from rag_filters.data.examples import read_examples
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.commands import options
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.common.workers import tracking
from rag_filters_training.filter.recipe import AdaptRecipe


def add_adapt_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `adapt`."""
    flags.add_example_files(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--recall", type=float, help="the share of relevant documents to keep (default: 0.95)")
    parser.add_argument("--recipe", default="adapt", help="a shipped recipe's name or a TOML file (default: adapt)")
    options.add_device_option(parser)
    flags.add_source_options(parser)


def run_adapt(arguments: argparse.Namespace) -> None:
    """Adapt a filter to your own labelled examples, and calibrate it on them."""
    recipe = read_recipe(arguments.recipe, "adapt", lambda table: AdaptRecipe(**table))
    recipe = recipe if arguments.recall is None else replace(recipe, recall=arguments.recall)
    examples = [example for path in arguments.files for example in read_examples(path)]
    stored = StoredFilter.open(arguments.model, flags.hub(arguments))
    stored.check_target(arguments.out)

    from rag_filters.models.devices import choose_device
    from rag_filters_training.filter.adapting import adapt_filter

    with progress_bar() as progress:
        adapted, report = adapt_filter(stored, examples, recipe, choose_device(arguments.device), tracking(progress))
    replace(adapted, method="query").save(arguments.out)
    print_figures(["on held-out queries"], [([name], figures) for name, figures in report.items()])
    if adapted.head == stored.head:
        print_line("Adapting did not raise AUROC, so the filter keeps its weights and was only calibrated.")
    print_line(f"Saved the filter to {arguments.out}. Pass that folder as the model.")


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `label`."""
    parser.add_argument("paths", metavar="PATH", nargs="+", help="text, Markdown or JSONL files, or folders of them")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="the JSONL file to write")
    parser.add_argument("--queries", type=int, default=200, metavar="N", help="how many questions to write (200)")
    parser.add_argument("--documents", type=int, default=5, metavar="N", help="in each list, as your top k (5)")
    parser.add_argument("--chunk-words", type=int, default=300, metavar="N", help="cut longer documents (300)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides the passages and the wording")
    options.add_device_option(parser)
    flags.add_source_options(parser, default="google/flan-t5-base")


def run_label(arguments: argparse.Namespace) -> None:
    """Build model-labelled examples from a corpus, to calibrate or adapt on when there are no labels."""
    for name, minimum in (("queries", 1), ("documents", 2), ("chunk_words", 5)):
        check_count(f"--{name.replace('_', '-')}", getattr(arguments, name), minimum)
    options.prepare_output(arguments.out, arguments.paths)
    documents = [passage for _, passage in read_documents(arguments.paths)]

    import torch

    from rag_filters.evaluation.baselines import load_embedder, load_minilm
    from rag_filters.filtering.code import load_seq2seq
    from rag_filters.models.devices import choose_device
    from rag_filters.models.tokenizer import Tokenizer
    from rag_filters_training.filter.labelling import QuestionWriter, chunk, label_corpus

    hub, device = flags.hub(arguments), arguments.device
    folder = StoredFilter.open(arguments.model, hub).base_folder
    writer = QuestionWriter(load_seq2seq(folder, choose_device(device), torch.float32), Tokenizer.load(folder))
    models = writer, load_embedder(hub, device), load_minilm(hub, device)
    passages = chunk(documents, arguments.chunk_words)
    with options.workplace(None) as (_, track):
        examples = label_corpus(passages, arguments.queries, arguments.documents, *models, track, arguments.seed)
    rows = (json.dumps(example.as_row() | {"labels": "model-labelled"}) + "\n" for example in examples)
    arguments.out.write_text("".join(rows), encoding="utf-8")
    print_line(
        f"Wrote {len(examples)} model-labelled examples on {len(passages)} passages to {arguments.out}, leaving out "
        f"{arguments.queries - len(examples)} repeated or blank questions. Written questions are easier than real "
        "ones, so a recall target set on them is no guarantee."
    )
