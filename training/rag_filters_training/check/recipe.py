"""A checker's recipe, which holds every setting that affects its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number

SETS = "ragtruth expertqa claims helpdesk faithful twins pairs misplaced copies corruptions swaps".split()


@dataclass(frozen=True)
class Stage:
    """One pass over a mixture.

    Attributes:
        learning_rates: AdamW's rate at its start and at its end.
        mixture: How many examples it draws of each of `SETS`, as a multiple of the set's size.
        answers: The files of model-labelled answers that all our other sets are made from.
        paired: The files that "pairs" are made from. A pair is an answer and its twin, in one batch.
    """

    learning_rates: Sequence[float]
    mixture: dict[str, float]
    answers: Sequence[str] = ()
    paired: Sequence[str] = ()

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_choice("The number of learning_rates", len(self.learning_rates), 2)
        for rate in self.learning_rates:
            check_number("A learning rate", rate, 0, 1)
        for name, multiple in self.mixture.items():
            check_choice("A set of the mixture", name, *SETS)
            check_number(f"mixture.{name}", multiple, 0)


@dataclass(frozen=True)
class CheckRecipe:
    """What to train on, and for how long.

    Attributes:
        model: The hub id or folder of a T5.
        stages: In order. Each continues from the weights and the optimizer of the one before.
        revision: The model's commit.
        frozen_layers: How many layers lie below the adapter.
        rank: The LoRA rank.
        batch_size: Answers in a step.
        warm_up_steps: How many steps the learning rate takes to rise from 0.
        seed: Decides the examples, their order and the initial weights.
        rejected: The share of RAGTruth's true validation sentences that the threshold may reject.
        twins_rejected: The same for the true halves of the twins, each of which is the hardest sentence of its answer.
        own_rejected: The share of either that the threshold for our own generator may reject.
    """

    model: str
    stages: Sequence[Stage]
    revision: str | None = None
    frozen_layers: int = 4
    rank: int = 16
    batch_size: int = 8
    warm_up_steps: int = 45
    seed: int = 0
    rejected: float = 0.065
    twins_rejected: float = 0.1
    own_rejected: float = 0.4

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        for name in ("frozen_layers", "rank", "batch_size", "warm_up_steps"):
            check_count(name, getattr(self, name), 1)
        check_count("The number of stages", len(self.stages), 1)
        for name in ("rejected", "twins_rejected", "own_rejected"):
            check_number(name, getattr(self, name), 0, 1, ends=False)

    @classmethod
    def parse(cls, table: dict[str, Any]) -> "CheckRecipe":
        """Read a TOML file's content."""
        stages = [Stage(**stage) for stage in table.pop("stages", ())]
        return cls(stages=stages, **table)
