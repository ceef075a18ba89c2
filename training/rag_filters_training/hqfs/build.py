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
    """Train a summarizer. Each stage caches its work in `cache`, under a digest of everything that affects it."""
    hub, target, track, config = Hub(progress=True), choose_device(device), tracking(progress), recipe.generator
    stock = Weights(config.model, config.revision) if config.revision else Weights.stock(config.model, hub)
    folder, split = stock.locate(hub), draw(recipe.sources, data, library=Library(data, cache))
    stored = _with_ranker(recipe, split, cache, target, hub, track)
    examples = _examples(recipe, split, stored, Tokenizer.load(folder), cache, target, hub, track)
    if not (drawn := [example for group in examples.values() for example in group]):
        raise ValueError("No source of the recipe gives the generator a summary to learn from.")
    Random(recipe.ranker.seed).shuffle(drawn)
    steps = schedule(drawn, (config.learning_rate, 0), config.batch_size, config.warm_up_steps)
    learner = GeneratorLearner(folder, config, target, recipe.ranker.seed)
    checkpoint = cache / f"generator-{short_digest(stock.identity, config, recipe.ranker.seed, steps)}.pt"
    tokens = train(learner, steps, checkpoint, progress)
    facts = {
        "ranker": recipe.ranker.model,
        "generator": config.model,
        "tokens": tokens,
        "sources": _card_rows(examples, stored),
    }
    card = _CARD.read_text(encoding="utf-8").format(**facts, references=sum(len(item.references) for item in drawn))
    generator = replace(stock, adapter=learner.adapter())
    return replace(
        stored, generator=generator, generator_settings=config.settings, lengths=learner.lengths(), card=card.encode()
    )


def _with_ranker(
    recipe: BuildRecipe, split: TaskSplit, cache: Path, device: torch.device, hub: Hub, track: Track
) -> StoredSummarizer:
    """The shipped filter, checker and intents, with a new ranker and no generator."""
    config, shipped = recipe.ranker, StoredSummarizer.open("base", hub)
    shipped = replace(shipped, ranker_settings=config.settings, blend=None, generator=None, lengths=b"", card=b"")
    folder = cache / f"ranker-{short_digest(config, split.ranker, split.blend)}"
    if not (folder / SUMMARIZER_FILE).exists():
        run = Run(folder, cpu=device.type == "cpu")
        train_ranker(split, recipe, run, hub, track, lambda part: replace(shipped, ranker=part).save(folder))
    stored = StoredSummarizer.open(folder, hub)
    if config.blend and not stored.blend:
        ranker = cached_ranker(stored, hub, device, cache)
        (stored := replace(stored, blend=fit_blend(ranker, split.blend, config, device, track))).save(folder)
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
    """Build each source's examples. The checker scores how well the input supports each reference sentence.

    A source with no judged task counts as wholly supported.
    """
    config, ranker = recipe.generator, cached_ranker(stored, hub, device, cache)
    checker = SummarizerRuntime(stored, hub, device, None).checker()
    checker_key = (stored.checker.encoder.identity, stored.checker.settings.figure_penalty)

    def example(item: tuple[TaskSource, int, Task]) -> GeneratorExample:
        source, number, task = item
        prompt = prompt_for(task, ranker, tokenizer, config, Random(f"{recipe.ranker.seed} {source.name} {number}"))
        references = [encoded_sentences(summary, tokenizer, config.summary_tokens) for summary in task.summaries]

        def supports() -> Any:
            check = OwnCheck(checker, sorted(prompt.sentences, key=lambda sentence: sentence.citation))
            return [check.scores([tokenizer.decode(ids).strip() for ids in reference]) for reference in references]

        if number >= source.judged:
            scores = [[1.0] * len(reference) for reference in references]
        else:
            scores = remembered(
                cache / "support", (checker_key, [sentence.text for sentence in prompt.sentences], references), supports
            )
        pairs = zip(references, scores, strict=True)
        return GeneratorExample(prompt.ids, [list(map(ReferenceSentence, *pair)) for pair in pairs], source.weight)

    by_source = {}
    for source, tasks in split.generator.items():
        usable = [task for task in tasks if task.summaries and not task.short and task.sentences] * source.passes
        if items := [(source, number, task) for number, task in enumerate(usable)]:
            built = each(example, items, device, track, f"Inputs of {source.name}")
            mean = fmean(_supports(built[: source.judged]) or [1.0])
            by_source[source] = built[: source.judged] + [
                replace(item, references=[[part._replace(support=mean) for part in ref] for ref in item.references])
                for item in built[source.judged :]
            ]
    return by_source


def _supports(examples: Sequence[GeneratorExample]) -> list[float]:
    return [sentence.support for item in examples for reference in item.references for sentence in reference]


def _card_rows(examples: Mapping[TaskSource, Sequence[GeneratorExample]], stored: StoredSummarizer) -> str:
    rows = []
    for source, group in examples.items():
        count, judged = sum(len(item.references) for item in group) // source.passes, _supports(group[: source.judged])
        share = (
            f"{fmean(x >= stored.checker.settings.threshold for x in judged):.0%} of {len(judged):,}" if judged else "-"
        )
        name = "Model-labelled" if source.kind == "labelled" else source.name
        rows.append(f"| {name} | {count:,} | {source.passes} | {source.weight} | {share} |")
    return "\n".join(rows)
