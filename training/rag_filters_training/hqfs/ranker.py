"""Training the ranker's model, and caching its logits on disk. Kendall's tau picks the best epoch."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy.stats import kendalltau
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, set_seed

from rag_filters.models.folders import Weights
from rag_filters.models.hub import Hub
from rag_filters.models.loading import quiet_transformers
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.inputs import Pair, ranker_input
from rag_filters.summarizing.hqfs.ranker import Ranker, as_batch, model_logits
from rag_filters.summarizing.runtime import SummarizerRuntime
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters_training.common.runs import JudgedTrainer, Run, train_and_keep_best, trainable, trained_part
from rag_filters_training.common.tasks import Task
from rag_filters_training.common.workers import Track
from rag_filters_training.hqfs.data import TaskSplit, down_sampled, guided, rouge_targets, worth
from rag_filters_training.hqfs.recipe import BuildRecipe, QFSRecipe, RankerRecipe


def cached_ranker(
    stored: StoredSummarizer, hub: Hub, device: torch.device, cache: Path, dtype: str | None = None
) -> Ranker:
    """The summarizer's ranker, with its logits cached on disk for a resumed run or another process to reuse."""
    ranker = SummarizerRuntime(stored, hub, device, dtype).ranker()
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{stored.ranker.identity}-{dtype}.sqlite"

    def logits(pairs: Sequence[Pair]) -> list[float]:
        keys = [hashlib.sha256(repr(pair).encode()).digest()[:16] for pair in pairs]
        with closing(sqlite3.connect(path, timeout=60)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("CREATE TABLE IF NOT EXISTS logits (key BLOB PRIMARY KEY, logit REAL)")
            cached = dict(row for key in keys for row in db.execute("SELECT * FROM logits WHERE key = ?", (key,)))
            new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in cached}
            computed = dict(zip(new, ranker.logits(list(new.values())), strict=True))
            db.executemany("INSERT OR IGNORE INTO logits VALUES (?, ?)", computed.items())
        cached |= computed
        return [cached[key] for key in keys]

    return Ranker(logits, ranker.tokenizer, ranker.settings, ranker.blend)


@dataclass(frozen=True)
class Group:
    """Some sentences of one task, with their targets."""

    pairs: list[Pair]
    targets: list[float]


def train_ranker(
    split: TaskSplit, recipe: QFSRecipe | BuildRecipe, run: Run, hub: Hub, track: Track, keep: Callable[[Weights], None]
) -> float | None:
    """Train, and hand the best epoch to `keep`. Returns its tau, or None in all processes but the first."""
    config = recipe.ranker
    base = Weights.stock(config.model, hub)
    folder, random = base.locate(hub), Random(config.seed)
    tokenizer = Tokenizer.load(folder)

    def groups(tasks: Sequence[Task], stage: str, choose: Callable[[Task], Iterator[dict[int, float]]]) -> list[Group]:
        return [
            Group(
                [ranker_input(guidance, task.sentences[i], tokenizer, config.settings) for i in picks],
                [*picks.values()],
            )
            for original in track(tasks, stage)
            for guidance, task in guided(original, recipe.tasks, recipe.entities, config.settings.masked)
            for picks in choose(task)
        ]

    train = groups(split.ranker, "Targets", partial(_samples, config, random))
    validation = groups(split.validation, "Validation targets", partial(_validation_sample, config, random))
    if not train or not validation:
        raise ValueError("No sentence shares words with its summary in the training or the validation rows.")
    set_seed(config.seed)
    with quiet_transformers():
        model, report = AutoModelForSequenceClassification.from_pretrained(
            folder, num_labels=1, dtype=torch.float32, output_loading_info=True
        )
    if config.lora_rank and report["missing_keys"]:
        raise ValueError(f"{config.model} has no scoring head, and LoRA cannot add one. Use --lora-rank 0.")
    trainer = _RankerTrainer(
        config.loss,
        judge=partial(kendall_tau, validation),
        model=trainable(model, config, None),
        args=run.arguments(config, len(train), (train, validation)),
        train_dataset=train,
        data_collator=_collate,
    )

    def finish(checkpoint: Path) -> None:
        keep(trained_part(base, folder, checkpoint, config, None))

    return train_and_keep_best(trainer, finish)


def kendall_tau(groups: Sequence[Group], model: Any) -> float:
    """The mean Kendall's tau over tasks, since scores are only ever compared within a task."""
    taus = [kendalltau(model_logits(model, group.pairs), group.targets).statistic for group in groups]
    return fmean(np.nan_to_num(taus))


def ranking_loss(kind: str, scores: Tensor, targets: Tensor) -> Tensor:
    """One group's loss. Both tensors have the shape (sentences,)."""
    if kind == "regression":
        return functional.mse_loss(scores, targets)
    if kind == "listwise":
        return functional.cross_entropy(scores, targets / targets.sum())
    gaps = (targets[:, None] - targets).clamp(min=0)
    return (gaps * functional.softplus(scores - scores[:, None])).sum() / gaps.sum()


def _samples(recipe: RankerRecipe, random: Random, task: Task) -> Iterator[dict[int, float]]:
    """Draw a task's training groups, each as targets by sentence index. For regression, a group is one sentence.

    Otherwise it has a sentence drawn by its worth, some from near it (the hard ones), and some from anywhere.
    """
    if recipe.loss == "regression":
        targets = rouge_targets(task)
        yield from ({i: float(targets[i])} for i in down_sampled(targets, recipe.low_share, random))
        return
    targets = worth(task)
    indices, topic = range(len(targets)), set(task.query.topic)
    for best in random.choices(indices, targets.tolist(), k=recipe.groups) if targets.any() else ():
        near = [4 * (abs(i - best) < 5) + len(topic.intersection(task.sentences[i].stems)) ** 2 + 0.1 for i in indices]
        group = {i: float(targets[i]) for i in (best, *random.choices(indices, near, k=recipe.group - 1))}
        if len(set(group.values())) > 1:
            yield group


def _validation_sample(recipe: RankerRecipe, random: Random, task: Task) -> Iterator[dict[int, float]]:
    targets = rouge_targets(task)
    if len(set(targets)) > 1:
        indices = random.sample(range(len(targets)), min(len(targets), recipe.validation_sentences - 1))
        yield {index: float(targets[index]) for index in (int(targets.argmax()), *indices)}


def _collate(groups: Sequence[Group]) -> dict[str, Tensor]:
    labels = torch.tensor([target for group in groups for target in group.targets])
    sizes = torch.tensor([len(group.pairs) for group in groups])
    return as_batch([pair for group in groups for pair in group.pairs]) | {"labels": labels, "sizes": sizes}


class _RankerTrainer(JudgedTrainer):
    def __init__(self, loss: str, **options: Any) -> None:
        super().__init__(**options)
        self._loss = partial(ranking_loss, loss)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        batch = dict(inputs)
        labels, sizes = batch.pop("labels"), batch.pop("sizes").tolist()
        scores = model(**batch).logits[:, 0].float()
        return torch.stack(list(map(self._loss, scores.split(sizes), labels.split(sizes)))).mean()
