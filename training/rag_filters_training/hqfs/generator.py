"""The paper's training of the generator, on all of its tasks at once. ROUGE-1 selects it."""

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
    own, tokenizer = recipe.generator, generator.tokenizer
    settings = replace(generator.settings, input_tokens=own.train_tokens)
    if not (task.summaries and (sentences := task.sentences)):
        return
    for guidance, one in guided(task, recipe.tasks, recipe.entities, settings.masked):
        ranked = ranker.evidence(ranker.rank(one.query, sentences, None if one.query.text else guidance))
        for summary in one.summaries:
            # A request to summarize everything is general summarization too.
            shown = LONE_MASK if one.query.text and not one.query.topic and random.random() < 0.5 else guidance
            if target := [
                token for tokens in encoded_sentences(summary, tokenizer, own.summary_tokens) for token in tokens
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
    own = recipe.generator
    base = Weights.stock(own.model, hub)
    folder, random = base.locate(hub), Random(own.seed)
    set_seed(own.seed)
    model = load_writer(folder, torch.device("cpu"), torch.float32)
    with tempfile.TemporaryDirectory() as temporary:
        tokenizer_folder = _with_length_tokens(model, folder, own, Path(temporary))
        generator = Generator(model, Tokenizer.load(tokenizer_folder), own.settings)

        def drawn(tasks: Sequence[Task], stage: str) -> list[Seq2SeqPair]:
            return [one for task in track(tasks, stage) for one in samples(task, recipe, ranker, generator, random)]

        train = drawn([task for tasks in split.generator.values() for task in tasks], "Ranking")
        long = [task for task in split.validation if task.summaries]
        validation = drawn(random.sample(long, min(len(long), own.validation_samples)), "Ranking for validation")
        if not train or not validation:
            raise ValueError("The training and the validation rows both need a summary.")
        validation = random.sample(validation, min(len(validation), own.validation_samples))
        trainer = JudgedTrainer(
            lambda _: _rouge_1(generator, validation),
            model=trainable(model, own, _TASK),
            args=run.arguments(own, len(train), (train, validation)),
            train_dataset=train,
            data_collator=partial(_collate, generator),
        )

        def finish(checkpoint: Path) -> None:
            part = trained_part(base, tokenizer_folder, checkpoint, own, _TASK)
            replace(stored, generator=part, generator_settings=own.settings, lengths=b"", card=b"").save(run.out)

        return train_and_keep_best(trainer, finish)


def _with_length_tokens(model: Any, folder: Path, recipe: GeneratorRecipe, spare: Path) -> Path:
    """The folder of a tokenizer that has length tokens. T5 uses its sentinels, and BART gets new ones."""
    if model.config.model_type == "t5" or "{length}" not in recipe.settings.prompt:
        return folder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if tokenizer.add_tokens([length_token(number) for number in range(1, LENGTH_BINS + 1)], special_tokens=True):
        if recipe.lora_rank:
            raise ValueError("BART needs new length tokens, which LoRA cannot learn. Use --lora-rank 0, or `build`.")
        model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    tokenizer.save_pretrained(spare)
    return spare


def _collate(generator: Generator, some: Sequence[Seq2SeqPair]) -> dict[str, Tensor]:
    start, pad = decoder_start(generator.model), generator.model.config.pad_token_id
    given, closing = [IGNORED] * (len(start) - 1), generator.tokenizer.closing
    return {
        "input_ids": padded([one.ids for one in some], pad),
        "attention_mask": padded([[1] * len(one.ids) for one in some], 0),
        "decoder_input_ids": padded([start + one.target for one in some], pad),
        "labels": padded([given + one.target + closing for one in some], IGNORED),
    }


def _rouge_1(generator: Generator, some: Sequence[Seq2SeqPair]) -> float:
    """As in the paper, each summary is written at its reference's length."""
    written = [generator.sentences(one.ids, len(one.target), len(one.target) + 30) for one in some]
    return rouge(
        [" ".join(draft.text for draft in one) for one in written],
        [generator.tokenizer.decode(one.target) for one in some],
    )["rouge1"]
