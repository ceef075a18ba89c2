"""From two stock models and a recipe to a summarizer's folder: the ranker, the generator's examples, the generator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
from rich.progress import Progress

from rag_filters.models.devices import choose_device
from rag_filters.models.folders import Weights
from rag_filters.models.hub import SUMMARIZER_FILE, Hub
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.runtime import SummarizerRuntime
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.summarizing.writing import OwnCheck
from rag_filters_training.common.cache import remembered, short_digest
from rag_filters_training.common.runs import Run
from rag_filters_training.common.tasks import Task
from rag_filters_training.common.trainer import schedule, train
from rag_filters_training.common.workers import Track, each, tracking
from rag_filters_training.hqfs.adapting import GeneratorExample, GeneratorLearner, ReferenceSentence, prompt_for
from rag_filters_training.hqfs.blending import fit_blend
from rag_filters_training.hqfs.data import TaskSplit, draw
from rag_filters_training.hqfs.generator import encoded_sentences
from rag_filters_training.hqfs.ranker import cached_ranker, train_ranker
from rag_filters_training.hqfs.recipe import BuildRecipe, TaskSource
from rag_filters_training.labelled.lists import Library

_CARD = Path(__file__).with_name("card.md")


def build_summarizer(
    recipe: BuildRecipe, data: Path, cache: Path, device: str | None, progress: Progress
) -> StoredSummarizer:
    """Each stage keeps its work in `cache`, under a digest of all that shapes it."""
    hub, chosen, track, own = Hub(progress=True), choose_device(device), tracking(progress), recipe.generator
    stock = Weights(own.model, own.revision) if own.revision else Weights.stock(own.model, hub)
    folder, split = stock.locate(hub), draw(recipe.sources, data, library=Library(data, cache))
    ranked = _with_ranker(recipe, split, cache, chosen, hub, track)
    examples = _examples(recipe, split, ranked, Tokenizer.load(folder), cache, chosen, hub, track)
    if not (drawn := [one for some in examples.values() for one in some]):
        raise ValueError("No source of the recipe gives the generator a summary to learn from.")
    Random(recipe.ranker.seed).shuffle(drawn)
    steps = schedule(drawn, (own.learning_rate, 0), own.batch_size, own.warm_up_steps)
    learner = GeneratorLearner(folder, own, chosen, recipe.ranker.seed)
    checkpoint = cache / f"generator-{short_digest(stock.identity, own, recipe.ranker.seed, steps)}.pt"
    tokens = train(learner, steps, checkpoint, progress)
    facts = {
        "ranker": recipe.ranker.model,
        "generator": own.model,
        "tokens": tokens,
        "sources": _rows(examples, ranked),
    }
    card = _CARD.read_text(encoding="utf-8").format(**facts, references=sum(len(one.references) for one in drawn))
    generator = replace(stock, adapter=learner.adapter())
    return replace(
        ranked, generator=generator, generator_settings=own.settings, lengths=learner.lengths(), card=card.encode()
    )


def _with_ranker(
    recipe: BuildRecipe, split: TaskSplit, cache: Path, device: torch.device, hub: Hub, track: Track
) -> StoredSummarizer:
    """The shipped filter, checker and intents, with a new ranker and no generator."""
    own, shipped = recipe.ranker, StoredSummarizer.open("base", hub)
    shipped = replace(shipped, ranker_settings=own.settings, blend=None, generator=None, lengths=b"", card=b"")
    folder = cache / f"ranker-{short_digest(own, split.ranker, split.blend)}"
    if not (folder / SUMMARIZER_FILE).exists():
        run = Run(folder, cpu=device.type == "cpu")
        train_ranker(split, recipe, run, hub, track, lambda part: replace(shipped, ranker=part).save(folder))
    stored = StoredSummarizer.open(folder, hub)
    if own.blend and not stored.blend:
        ranker = cached_ranker(stored, hub, device, cache)
        (stored := replace(stored, blend=fit_blend(ranker, split.blend, own, device, track))).save(folder)
    return replace(shipped, ranker=stored.ranker, blend=stored.blend)


def _examples(
    recipe: BuildRecipe,
    split: TaskSplit,
    stored: StoredSummarizer,
    tokenizer: Tokenizer,
    cache: Path,
    device: torch.device,
    hub: Hub,
    track: Track,
) -> dict[TaskSource, list[GeneratorExample]]:
    """The checker judges references against their inputs. A source with none judged counts as wholly supported."""
    own, ranker = recipe.generator, cached_ranker(stored, hub, device, cache)
    checker = SummarizerRuntime(stored, hub, device, None).checker()
    judged_by = (stored.checker.encoder.identity, stored.checker.settings.figure_penalty)

    def example(item: tuple[TaskSource, int, Task]) -> GeneratorExample:
        source, number, task = item
        prompt = prompt_for(task, ranker, tokenizer, own, Random(f"{recipe.ranker.seed} {source.name} {number}"))
        references = [encoded_sentences(summary, tokenizer, own.summary_tokens) for summary in task.summaries]

        def supports() -> Any:
            check = OwnCheck(checker, sorted(prompt.sentences, key=lambda one: one.citation))
            return [check.scores([tokenizer.decode(one).strip() for one in some]) for some in references]

        if number >= source.judged:
            chances = [[1.0] * len(some) for some in references]
        else:
            chances = remembered(
                cache / "support", (judged_by, [one.text for one in prompt.sentences], references), supports
            )
        pairs = zip(references, chances, strict=True)
        return GeneratorExample(prompt.ids, [list(map(ReferenceSentence, *pair)) for pair in pairs], source.weight)

    found = {}
    for source, tasks in split.generator.items():
        usable = [task for task in tasks if task.summaries and not task.short and task.sentences] * source.passes
        if items := [(source, number, task) for number, task in enumerate(usable)]:
            some = each(example, items, device, track, f"Inputs of {source.name}")
            mean = fmean(_supports(some[: source.judged]) or [1.0])
            found[source] = some[: source.judged] + [
                replace(one, references=[[part._replace(support=mean) for part in own] for own in one.references])
                for one in some[source.judged :]
            ]
    return found


def _supports(examples: Sequence[GeneratorExample]) -> list[float]:
    return [sentence.support for one in examples for reference in one.references for sentence in reference]


def _rows(examples: Mapping[TaskSource, Sequence[GeneratorExample]], stored: StoredSummarizer) -> str:
    rows = []
    for source, some in examples.items():
        count, judged = sum(len(one.references) for one in some) // source.passes, _supports(some[: source.judged])
        share = (
            f"{fmean(x >= stored.checker.settings.threshold for x in judged):.0%} of {len(judged):,}" if judged else "-"
        )
        name = "Model-labelled" if source.kind == "labelled" else source.name
        rows.append(f"| {name} | {count:,} | {source.passes} | {source.weight} | {share} |")
    return "\n".join(rows)
