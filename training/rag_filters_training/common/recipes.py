"""Finding and reading recipes, which are TOML files, and the keys that every run of the Trainer has."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.data.textfiles import read_text

T = TypeVar("T")

_SHIPPED_FOLDER = Path(__file__).parent.parent / "recipes"


def read_recipe(name: str | Path, kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Read a shipped recipe of one kind by its name, or any other by its path."""
    shipped = {path.stem: path for path in sorted((_SHIPPED_FOLDER / kind).glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise FileNotFoundError(f"There is no recipe at {name}. The shipped ones are {', '.join(shipped)}.")
    try:
        return build(tomllib.loads(read_text(path)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid recipe: {error}") from error


@dataclass(frozen=True)
class Schedule:
    """What to train, and for how long.

    Attributes:
        model: The hub id or folder to start from.
        learning_rate: AdamW's peak rate, with linear decay.
        batch_size: Samples in a batch, on each device.
        accumulation: Batches in a step.
        epochs: Passes over the samples. The one that does best on validation is kept.
        warm_up_steps: Capped at a tenth of the run.
        seed: Decides the samples, their order and the first weights.
        lora_rank: With 0, every weight trains.
        lora_modules: A regular expression for the modules that LoRA adapts. By default, every linear layer.
        dropout: Whether the model's own dropout is on.
        mixed_precision: Whether training multiplies in bfloat16 where the hardware has it. Weights stay float32.
        save_steps: How often a checkpoint is written.
    """

    model: str
    learning_rate: float
    batch_size: int
    accumulation: int = 1
    epochs: int = 15
    warm_up_steps: int = 200
    seed: int = 0
    lora_rank: int = 0
    lora_modules: str = "all-linear"
    dropout: bool = True
    mixed_precision: bool = False
    save_steps: int = 500

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        self._check_counts(0, "warm_up_steps", "seed", "lora_rank")
        self._check_counts(1, "batch_size", "accumulation", "epochs", "save_steps")
        check_number("learning_rate", self.learning_rate, 0, 1, ends=False)
        for name in ("dropout", "mixed_precision"):
            check_choice(name, getattr(self, name), True, False)

    def _check_counts(self, minimum: int, *names: str) -> None:
        for name in names:
            check_count(name, getattr(self, name), minimum)
