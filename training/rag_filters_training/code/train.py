"""Noise training: teaching a summarizer to write about the relevant documents alone."""

import json
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Trainer, set_seed

from rag_filters.filtering.code import code_scores, load_seq2seq, membership
from rag_filters.filtering.scoring import QueryFreeSettings
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.adapters import Adapter
from rag_filters.models.tokenizer import Tokenizer
from rag_filters_training.code.curves import Detector, curve, plot_curve
from rag_filters_training.code.data import Sample
from rag_filters_training.code.readings import EncodedSample, SampleEncoder
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.common.lora import with_frozen_int8
from rag_filters_training.common.runs import IGNORED, Run, padded, train_and_keep_best, trainable

_SHARE, _STEEPNESS = 0.4, 4.0


def train_summarizer(
    base: StoredFilter,
    train: Sequence[Sample],
    validation: Sequence[Sample],
    recipe: NoiseRecipe,
    run: Run,
    tuning: Sequence[Sample] = (),
) -> float | None:
    """Train, and save the model of the lowest validation loss. With `tuning` samples, save the run's curve too.

    Returns:
        That loss, or None in all processes but the first.
    """
    (base if recipe.lora_rank else StoredFilter(run.out / "checkpoint")).check_target(run.out)
    if recipe.lora_rank and "summary" in base.adapters:
        raise ValueError("This model already has a query-free adapter. Start LoRA from its base model instead.")
    set_seed(recipe.seed)
    summarizer = load_seq2seq(base.base_folder, torch.device("cpu"), torch.float32, base.adapters.get("summary"))
    settings = QueryFreeSettings(
        separated=True, anchored=recipe.anchored, input_tokens=recipe.input_tokens, summary_tokens=recipe.summary_tokens
    )
    tokenizer = Tokenizer.load(base.base_folder)
    encode = SampleEncoder(summarizer, tokenizer, replace(settings, input_tokens=recipe.train_tokens))
    detector = Detector(summarizer, SampleEncoder(summarizer, tokenizer, settings), tuning, settings, recipe)
    adapted = trainable(summarizer.model, recipe, "SEQ_2_SEQ_LM")
    int8 = recipe.int8 and recipe.lora_rank and run.device.type == "cpu"
    trainer = NoiseTrainer(
        recipe,
        detector if tuning else None,
        model=with_frozen_int8(adapted) if int8 else adapted,
        args=run.arguments(recipe, len(train), (base.base_folder, train, validation)),
        train_dataset=[encode(sample) for sample in train],
        eval_dataset=[encode(sample) for sample in validation],
        data_collator=Collator(summarizer.start, tokenizer.closing, summarizer.model.config.pad_token_id),
    )

    def finish(best: Path) -> None:
        _finished(base, best, settings, recipe).save(run.out)
        if points := curve(trainer.state.log_history):
            (run.out / "curve.json").write_text(json.dumps(points), encoding="utf-8")
            plot_curve(points, run.out / "curve.png")

    return train_and_keep_best(trainer, finish)


class Collator:
    """Pads samples into a batch for teacher forcing."""

    def __init__(self, start: list[int], closing: list[int], pad: int) -> None:
        """Take the tokens that open the decoder's input, close a summary and pad."""
        self._start, self._closing, self._pad = start, closing, pad

    def __call__(self, samples: Sequence[EncodedSample]) -> dict[str, Tensor]:
        """Every tensor has the samples on its first axis. `relevant` is -1 where a sample has no such document."""
        given = [IGNORED] * (len(self._start) - 1)
        return {
            "input_ids": padded([one.ids for one in samples], self._pad),
            "attention_mask": padded([[1] * len(one.ids) for one in samples], 0),
            "decoder_input_ids": padded([self._start + one.summary for one in samples], self._pad),
            "labels": padded([given + one.summary + self._closing for one in samples], IGNORED),
            "owners": padded([one.owners for one in samples], -1),
            "relevant": padded([list(map(int, one.relevant)) for one in samples], -1),
        }


class NoiseTrainer(Trainer):
    """The summary's cross-entropy, and a loss on the attention if the recipe asks for one."""

    def __init__(self, recipe: NoiseRecipe, detect: Callable[[], dict[str, float]] | None, **options: Any) -> None:
        """Take the recipe, what else to measure at each validation, and `Trainer`'s own options."""
        super().__init__(**options)
        self._weight, self._levelled, self._detect = recipe.attention_weight, recipe.delta_from_list, detect
        self.model_accepts_loss_kwargs = False

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """The validation loss. Other figures go to the log, which each checkpoint keeps."""
        metrics = super().evaluate(*arguments, **options)
        if self._detect:
            self.log(self._detect())
        return metrics

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """One batch's loss."""
        batch = dict(inputs)
        owners, relevant = batch.pop("owners"), batch.pop("relevant")
        output = model(**batch, output_attentions=bool(self._weight), use_cache=False)
        loss = output.loss
        if self._weight:
            rows = zip(output.cross_attentions[-1].mean(dim=1), batch["labels"], owners, relevant, strict=True)
            losses = [
                attention_loss(weights[labels != IGNORED], owned, wanted, self._levelled)
                for weights, labels, owned, wanted in rows
            ]
            loss = loss + self._weight * torch.stack(losses).mean()
        return (loss, output) if return_outputs else loss


def attention_loss(attention: Tensor, owners: Tensor, relevant: Tensor, levelled: bool = False) -> Tensor:
    """Ask each relevant document's r to exceed each distractor's.

    Args:
        attention: Averaged over heads, shape (summary tokens, input tokens).
        owners: The document that owns each input token, or -1.
        relevant: 1, 0 or, for padding, -1 for each document.
        levelled: Whether every document must also fall on its own side of one share of the list's highest r.
    """
    owned = membership(owners.tolist()).to(attention.device)
    relevant = relevant[: len(owned)]
    r = code_scores(
        attention.float() + 1e-9, attention.new_ones(len(attention)), owned, QueryFreeSettings.alpha, 0
    ).log()
    pairs = functional.softplus(2 * (r[relevant == 0] - r[relevant == 1, None]))
    loss = pairs.sum() / max(1, pairs.numel())
    if levelled:
        logits = _STEEPNESS * (r - r.max() - math.log(_SHARE))
        loss = loss + functional.binary_cross_entropy_with_logits(logits, relevant.float())
    return loss


def _finished(base: StoredFilter, checkpoint: Path, settings: QueryFreeSettings, recipe: NoiseRecipe) -> StoredFilter:
    """The filter that a checkpoint makes. An adapter leaves a base's query-focused scorer working."""
    if recipe.lora_rank:
        adapter = Adapter.from_factors(Adapter.read(checkpoint).factors(), base.base_model)
        calibrations = {name: one for name, one in base.calibrations.items() if name != "summary"}
        adapters = {**base.adapters, "summary": adapter}
        return replace(base, method="summary", query_free=settings, adapters=adapters, calibrations=calibrations)
    for path in base.base_folder.glob("*token*.json"):
        shutil.copyfile(path, checkpoint / path.name)
    return StoredFilter(checkpoint, query_free=settings)
