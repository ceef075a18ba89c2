"""The settings of noise training, tuning and the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters_training.recipe_files import read_recipe

CORPORA = ("cnndm", "samsum", "delve", "s2orc")


@dataclass(frozen=True)
class NoiseRecipe:
    """How to make and judge a query-free detector. The defaults are the paper's.

    Attributes:
        model: The BART or T5 to start from.
        learning_rate: AdamW's peak rate, with linear decay.
        batch_size: Samples in a batch, on each device.
        accumulation: Batches in a step.
        epochs: Passes over the samples. The one with the lowest validation loss is kept.
        warm_up_steps: Capped at a tenth of the run.
        samples: How many training samples to build. With 0, one for each record.
        validation_samples: The most samples that the validation loss is measured on.
        distractors: In each training sample. 0 is the paper's ablation.
        seed: Decides the samples, their order and the first weights.
        lora_rank: With 0, every weight trains.
        lora_modules: A regular expression for the modules that LoRA adapts. By default, every linear layer.
        attention_weight: The weight of a loss that asks r itself to separate the documents. Not in the paper.
        anchored: Whether summaries are written from the best-connected document alone. Not in the paper.
        dropout: Whether the model's own dropout is on.
        save_steps: How often a checkpoint is written.
        train_tokens: The longest input in training, which the documents share.
        input_tokens: The longest input in tuning and in use.
        summary_tokens: The longest summary.
        detection_samples: The most samples to tune on, and in each test set.
        delta_from_list: Whether delta is a share of each list's highest r, so that it suits lists of any length.
        recall: The saved filter's default target. With 0, delta is the default cut-off.
        baseline_seeds: How many times each trained baseline runs.
        frozen_rates: The learning rates that Frozen chooses from.
        frozen_epochs: Frozen's passes.
        ft_all_epochs: FT-ALL's passes.
        ft_all_batch_size: FT-ALL's samples in a step.
    """

    model: str
    learning_rate: float
    batch_size: int
    accumulation: int = 1
    epochs: int = 15
    warm_up_steps: int = 200
    samples: int = 0
    validation_samples: int = 5000
    distractors: int = 2
    seed: int = 0
    lora_rank: int = 0
    lora_modules: str = "all-linear"
    attention_weight: float = 0.0
    anchored: bool = False
    dropout: bool = True
    save_steps: int = 500
    train_tokens: int = 1024
    input_tokens: int = 1024
    summary_tokens: int = 128
    detection_samples: int = 2000
    delta_from_list: bool = False
    recall: float = 0.0
    baseline_seeds: int = 3
    frozen_rates: Sequence[float] = (1e-6, 1e-5, 1e-4, 1e-3)
    frozen_epochs: int = 40
    ft_all_epochs: int = 10
    ft_all_batch_size: int = 8

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        least = {
            0: ("warm_up_steps", "samples", "distractors", "seed", "lora_rank"),
            1: ("batch_size", "accumulation", "epochs", "validation_samples", "save_steps", "summary_tokens"),
            32: ("train_tokens", "input_tokens"),
        }
        least[1] += ("detection_samples", "baseline_seeds", "frozen_epochs", "ft_all_epochs", "ft_all_batch_size")
        for bound, names in least.items():
            for name in names:
                check_count(name, getattr(self, name), bound)
        for rate in (self.learning_rate, *self.frozen_rates):
            check_number("Each learning rate", rate, 0, 1, ends=False)
        check_number("attention_weight", self.attention_weight, 0)
        if self.recall:
            check_number("recall", self.recall, 0, 1, ends=False)
        for name in ("anchored", "dropout", "delta_from_list"):
            check_choice(name, getattr(self, name), True, False)
        if self.attention_weight and not self.distractors:
            raise ValueError("attention_weight needs distractors.")

    @classmethod
    def read(cls, name: str | Path, corpus: str | None = None) -> "NoiseRecipe":
        """Read a recipe. A table named after the corpus overrides the keys above it."""

        def build(table: dict[str, Any]) -> "NoiseRecipe":
            overrides = {one: table.pop(one, {}) for one in CORPORA}
            return cls(**table | overrides.get(corpus or "", {}))

        return read_recipe(name, "noise", build)
