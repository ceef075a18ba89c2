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

_THRESHOLD_SHARE, _STEEPNESS = 0.4, 4.0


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
        _to_filter(base, best, settings, recipe).save(run.out)
        if points := curve(trainer.state.log_history):
            (run.out / "curve.json").write_text(json.dumps(points), encoding="utf-8")
            plot_curve(points, run.out / "curve.png")

    return train_and_keep_best(trainer, finish)


class Collator:
    """Pads samples into a batch for teacher forcing."""

    def __init__(self, start: list[int], closing: list[int], pad: int) -> None:
        """Take the token ids that start the decoder's input, those that close a summary, and the padding id."""
        self._start, self._closing, self._pad = start, closing, pad

    def __call__(self, samples: Sequence[EncodedSample]) -> dict[str, Tensor]:
        """Every tensor has the samples on its first axis. `relevant` is -1 where a sample has no such document."""
        ignored = [IGNORED] * (len(self._start) - 1)
        return {
            "input_ids": padded([sample.ids for sample in samples], self._pad),
            "attention_mask": padded([[1] * len(sample.ids) for sample in samples], 0),
            "decoder_input_ids": padded([self._start + sample.summary for sample in samples], self._pad),
            "labels": padded([ignored + sample.summary + self._closing for sample in samples], IGNORED),
            "owners": padded([sample.owners for sample in samples], -1),
            "relevant": padded([list(map(int, sample.relevant)) for sample in samples], -1),
        }


class NoiseTrainer(Trainer):
    """The summary's cross-entropy, and a loss on the attention if the recipe asks for one."""

    def __init__(self, recipe: NoiseRecipe, detect: Callable[[], dict[str, float]] | None, **options: Any) -> None:
        """Take the recipe, a function that measures detection at each validation, and `Trainer`'s options."""
        super().__init__(**options)
        self._attention_weight, self._levelled, self._detect = recipe.attention_weight, recipe.delta_from_list, detect
        self.model_accepts_loss_kwargs = False

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """Return the validation loss. Detection figures go to the log, which each checkpoint keeps."""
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
        output = model(**batch, output_attentions=bool(self._attention_weight), use_cache=False)
        loss = output.loss
        if self._attention_weight:
            rows = zip(output.cross_attentions[-1].mean(dim=1), batch["labels"], owners, relevant, strict=True)
            losses = [
                attention_loss(weights[labels != IGNORED], row_owners, row_relevant, self._levelled)
                for weights, labels, row_owners, row_relevant in rows
            ]
            loss = loss + self._attention_weight * torch.stack(losses).mean()
        return (loss, output) if return_outputs else loss


def attention_loss(attention: Tensor, owners: Tensor, relevant: Tensor, levelled: bool = False) -> Tensor:
    """A pairwise loss that pushes each relevant document's r above each distractor's.

    Args:
        attention: Averaged over heads, shape (summary tokens, input tokens).
        owners: The document that owns each input token, or -1.
        relevant: For each document, 1 if it is relevant, 0 if it is a distractor, or -1 for padding.
        levelled: Whether to also push each r to the correct side of a threshold, a fixed share of the list's highest r.
    """
    mask = membership(owners.tolist()).to(attention.device)
    relevant = relevant[: len(mask)]
    log_r = code_scores(
        attention.float() + 1e-9, attention.new_ones(len(attention)), mask, QueryFreeSettings.alpha, 0
    ).log()
    pairs = functional.softplus(2 * (log_r[relevant == 0] - log_r[relevant == 1, None]))
    loss = pairs.sum() / max(1, pairs.numel())
    if levelled:
        logits = _STEEPNESS * (log_r - log_r.max() - math.log(_THRESHOLD_SHARE))
        loss = loss + functional.binary_cross_entropy_with_logits(logits, relevant.float())
    return loss


def _to_filter(base: StoredFilter, checkpoint: Path, settings: QueryFreeSettings, recipe: NoiseRecipe) -> StoredFilter:
    """Make a filter from a checkpoint. With LoRA, the base's query-focused scorer keeps working."""
    if recipe.lora_rank:
        adapter = Adapter.from_factors(Adapter.read(checkpoint).factors(), base.base_model)
        calibrations = {name: calibration for name, calibration in base.calibrations.items() if name != "summary"}
        adapters = {**base.adapters, "summary": adapter}
        return replace(base, method="summary", query_free=settings, adapters=adapters, calibrations=calibrations)
    for path in base.base_folder.glob("*token*.json"):
        shutil.copyfile(path, checkpoint / path.name)
    return StoredFilter(checkpoint, query_free=settings)
