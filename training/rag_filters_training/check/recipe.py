"""A checker's recipe, which holds every figure that shapes its weights."""

from dataclasses import dataclass

from rag_filters.checks import check_choice, check_count, check_number

SETS = ("ragtruth", "expertqa", "claims", "helpdesk", "faithful", "twins", "misplaced", "copies")


@dataclass(frozen=True)
class CheckRecipe:
    """What to train on, and for how long.

    Attributes:
        model: The hub id or folder of a T5.
        mixture: How many examples of each of `SETS` an epoch draws, as a multiple of the set's size.
        revision: The model's commit.
        frozen_layers: How many layers lie below the adapter.
        rank: LoRA's.
        learning_rate: AdamW's peak rate, with a short warm-up and linear decay.
        batch_size: Answers in a step.
        epochs: How many times the mixture is drawn.
        seed: Decides the examples, their order and the first weights.
        rejected: The share of true validation sentences that the threshold may reject.
        own_rejected: The same for the threshold that our own generator must meet.
    """

    model: str
    mixture: dict[str, float]
    revision: str | None = None
    frozen_layers: int = 4
    rank: int = 16
    learning_rate: float = 1e-3
    batch_size: int = 8
    epochs: int = 2
    seed: int = 0
    rejected: float = 0.065
    own_rejected: float = 0.15

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        for name in ("frozen_layers", "rank", "batch_size", "epochs"):
            check_count(name, getattr(self, name), 1)
        for name in ("learning_rate", "rejected", "own_rejected"):
            check_number(name, getattr(self, name), 0, 1, ends=False)
        for name, multiple in self.mixture.items():
            check_choice("A set of the mixture", name, *SETS)
            check_number(f"mixture.{name}", multiple, 0)
