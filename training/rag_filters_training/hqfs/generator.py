"""The paper's training of the generator, on all of its tasks at once. ROUGE-1 picks the best epoch."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, set_seed

from rag_filters.models.folders import Weights
from rag_filters.models.hub import Hub
from rag_filters.models.loading import decoder_start, load_writer
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import LENGTH_BINS, LONE_MASK, generator_input, length_token
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters.text.segments import split
from rag_filters_training.common.reports import rouge
from rag_filters_training.common.runs import (
    IGNORED,
    JudgedTrainer,
    Run,
    padded,
    train_and_keep_best,
    trainable,
    trained_part,
)
from rag_filters_training.common.tasks import Task
from rag_filters_training.common.workers import Track
from rag_filters_training.hqfs.data import TaskSplit, guided
from rag_filters_training.hqfs.recipe import GeneratorRecipe, QFSRecipe

_TASK = "SEQ_2_SEQ_LM"


@dataclass(frozen=True)
class Seq2SeqPair:
    """An input, and the tokens to write."""

    ids: list[int]
    target: list[int]


def samples(
    task: Task, recipe: QFSRecipe, ranker: Ranker, generator: Generator, random: Random
) -> Iterator[Seq2SeqPair]:
    """One sample for each reference and each guidance."""
    config, tokenizer = recipe.generator, generator.tokenizer
    settings = replace(generator.settings, input_tokens=config.train_tokens)
    if not (task.summaries and (sentences := task.sentences)):
        return
    for guidance, variant in guided(task, recipe.tasks, recipe.entities, settings.masked):
        ranked = ranker.evidence(ranker.rank(variant.query, sentences, None if variant.query.text else guidance))
        for summary in variant.summaries:
            # A request to summarize everything is general summarization too.
            shown = LONE_MASK if variant.query.text and not variant.query.topic and random.random() < 0.5 else guidance
            if target := [
                token for tokens in encoded_sentences(summary, tokenizer, config.summary_tokens) for token in tokens
            ]:
                yield Seq2SeqPair(
                    generator_input(shown, len(target), sentences, ranked, tokenizer, settings).ids, target
                )


def encoded_sentences(summary: str, tokenizer: Tokenizer, most: int) -> list[list[int]]:
    """As many whole sentences as fit, so that the model never learns to stop in the middle of one."""
    encoded = [tokenizer.encode(summary[part.start : part.end])[:most] for part in split(summary)]
    return [tokens for tokens, total in zip(encoded, accumulate(map(len, encoded)), strict=True) if total <= most]


def train_generator(
    stored: StoredSummarizer, ranker: Ranker, split: TaskSplit, recipe: QFSRecipe, run: Run, hub: Hub, track: Track
) -> float | None:
    """Train, and save the best epoch with the ranker. Returns its ROUGE-1, or None in all processes but the first."""
    config = recipe.generator
    base = Weights.stock(config.model, hub)
    folder, random = base.locate(hub), Random(config.seed)
    set_seed(config.seed)
    model = load_writer(folder, torch.device("cpu"), torch.float32)
    with tempfile.TemporaryDirectory() as temporary:
        tokenizer_folder = _with_length_tokens(model, folder, config, Path(temporary))
        generator = Generator(model, Tokenizer.load(tokenizer_folder), config.settings)

        def drawn(tasks: Sequence[Task], stage: str) -> list[Seq2SeqPair]:
            return [pair for task in track(tasks, stage) for pair in samples(task, recipe, ranker, generator, random)]

        train = drawn([task for tasks in split.generator.values() for task in tasks], "Ranking")
        usable = [task for task in split.validation if task.summaries]
        validation = drawn(random.sample(usable, min(len(usable), config.validation_samples)), "Ranking for validation")
        if not train or not validation:
            raise ValueError("The training and the validation rows both need a summary.")
        validation = random.sample(validation, min(len(validation), config.validation_samples))
        trainer = JudgedTrainer(
            lambda _: _rouge_1(generator, validation),
            model=trainable(model, config, _TASK),
            args=run.arguments(config, len(train), (train, validation)),
            train_dataset=train,
            data_collator=partial(_collate, generator),
        )

        def finish(checkpoint: Path) -> None:
            part = trained_part(base, tokenizer_folder, checkpoint, config, _TASK)
            replace(stored, generator=part, generator_settings=config.settings, lengths=b"", card=b"").save(run.out)

        return train_and_keep_best(trainer, finish)


def _with_length_tokens(model: Any, folder: Path, recipe: GeneratorRecipe, scratch: Path) -> Path:
    """The folder of a tokenizer that has length tokens. T5 uses its sentinels, and BART gets new ones."""
    if model.config.model_type == "t5" or "{length}" not in recipe.settings.prompt:
        return folder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if tokenizer.add_tokens([length_token(number) for number in range(1, LENGTH_BINS + 1)], special_tokens=True):
        if recipe.lora_rank:
            raise ValueError("BART needs new length tokens, which LoRA cannot learn. Use --lora-rank 0, or `build`.")
        model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    tokenizer.save_pretrained(scratch)
    return scratch


def _collate(generator: Generator, batch: Sequence[Seq2SeqPair]) -> dict[str, Tensor]:
    start, pad = decoder_start(generator.model), generator.model.config.pad_token_id
    ignored, closing = [IGNORED] * (len(start) - 1), generator.tokenizer.closing
    return {
        "input_ids": padded([pair.ids for pair in batch], pad),
        "attention_mask": padded([[1] * len(pair.ids) for pair in batch], 0),
        "decoder_input_ids": padded([start + pair.target for pair in batch], pad),
        "labels": padded([ignored + pair.target + closing for pair in batch], IGNORED),
    }


def _rouge_1(generator: Generator, pairs: Sequence[Seq2SeqPair]) -> float:
    """The mean ROUGE-1 of generated summaries. As in the paper, each is written at its reference's length."""
    written = [generator.sentences(pair.ids, len(pair.target), len(pair.target) + 30) for pair in pairs]
    return rouge(
        [" ".join(draft.text for draft in drafts) for drafts in written],
        [generator.tokenizer.decode(pair.target) for pair in pairs],
    )["rouge1"]
