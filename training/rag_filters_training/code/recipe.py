"""The settings of noise training, tuning and the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters_training.common.recipes import Schedule, read_recipe

CORPORA = ("cnndm", "samsum", "delve", "s2orc")


@dataclass(frozen=True)
class NoiseRecipe(Schedule):
    """How to train and evaluate a query-free detector. It adds keys to `Schedule`. The defaults are the paper's.

    Attributes:
        samples: How many training samples to build. With 0, one for each record.
        validation_samples: The most samples that the validation loss is measured on.
        distractors: How many each training sample has. 0 is the paper's ablation.
        most_documents: If not 0, a training or tuning sample has from 3 to this many documents, of which up to half are
            distractors. Not in the paper, whose samples have two relevant documents and `distractors` others.
        attention_weight: The weight of a loss that ranks relevant documents above distractors by r. Not in the paper.
        anchored: Whether summaries are written from the best-connected document alone. Not in the paper.
        int8: Whether, with LoRA on a CPU, the frozen products run in int8 to save time.
        train_tokens: The longest input in training, which the documents share.
        input_tokens: The longest input in tuning and in use.
        summary_tokens: The longest summary.
        detection_samples: The most samples in the tuning set, and in each test set.
        delta_from_list: Whether delta is a share of each list's highest r, so that it suits lists of any length. The
            loss on r then also pushes each document to the correct side of a fixed share.
        recall: The saved filter's default target. With 0, delta is the default cut-off.
        baseline_seeds: How many times each trained baseline runs.
        frozen_rates: The learning rates that the Frozen baseline chooses from.
        frozen_widths: The layers of both baselines' MLP, as multiples of its input's width.
        frozen_epochs: The Frozen baseline's epochs.
        ft_all_epochs: The FT-ALL baseline's epochs.
        ft_all_batch_size: The FT-ALL baseline's batch size, in samples.
    """

    samples: int = 0
    validation_samples: int = 5000
    distractors: int = 2
    most_documents: int = 0
    attention_weight: float = 0.0
    anchored: bool = False
    int8: bool = False
    train_tokens: int = 1024
    input_tokens: int = 1024
    summary_tokens: int = 128
    detection_samples: int = 2000
    delta_from_list: bool = False
    recall: float = 0.0
    baseline_seeds: int = 3
    frozen_rates: Sequence[float] = (1e-6, 1e-5, 1e-4, 1e-3)
    frozen_widths: Sequence[int] = (4, 2, 1)
    frozen_epochs: int = 40
    ft_all_epochs: int = 10
    ft_all_batch_size: int = 8

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        super().__post_init__()
        self._check_counts(0, "samples", "distractors")
        self._check_counts(1, "validation_samples", "summary_tokens", "detection_samples", "baseline_seeds")
        self._check_counts(1, "frozen_epochs", "ft_all_epochs", "ft_all_batch_size")
        self._check_counts(32, "train_tokens", "input_tokens")
        if self.most_documents:
            self._check_counts(3, "most_documents")
        for rate in self.frozen_rates:
            check_number("Each of frozen_rates", rate, 0, 1, ends=False)
        for width in self.frozen_widths:
            check_count("Each of frozen_widths", width, 1)
        check_number("attention_weight", self.attention_weight, 0)
        if self.recall:
            check_number("recall", self.recall, 0, 1, ends=False)
        for name in ("anchored", "int8", "delta_from_list"):
            check_choice(name, getattr(self, name), True, False)
        if self.attention_weight and not self.distractors:
            raise ValueError("attention_weight needs distractors.")

    @classmethod
    def read(cls, name: str | Path, corpus: str | None = None) -> "NoiseRecipe":
        """Read a recipe. A table named after the corpus overrides the keys above it."""

        def build(table: dict[str, Any]) -> "NoiseRecipe":
            overrides = {known: table.pop(known, {}) for known in CORPORA}
            return cls(**table | overrides.get(corpus or "", {}))

        return read_recipe(name, "noise", build)
