"""The settings of one training run, read from a TOML file."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters_training.relevance.generated import GENERATORS

DEFAULT_RECIPE = Path(__file__).parent.parent / "recipes" / "step.toml"


@dataclass(frozen=True)
class Source:
    """Where some of the training lists come from.

    Attributes:
        name: A path below the data folder, or the name of a generator.
        lists: How many lists to draw.
        kind: The file's format, or "generated".
        documents: How many documents each list keeps.
        domain: Sources of one domain are held out together to set the threshold. With none, never held out.
        lends_text: Whether generators may take queries and sentences from this source.
        margin: How much lower than usual its irrelevant documents must score. For sources where they are wholly
            off topic: a threshold low enough for weak evidence must still drop them.
    """

    name: str
    lists: int
    kind: Literal["examples", "summaries", "generated"] = "examples"
    documents: int = 4
    domain: str | None = None
    lends_text: bool = False
    margin: float = 0.0

    def __post_init__(self) -> None:
        """Refuse bad values before any encoding is done."""
        check_choice("kind", self.kind, "examples", "summaries", "generated")
        if self.kind == "generated":
            check_choice("A generated source's name", self.name, *GENERATORS)
        check_count("lists", self.lists, 1)
        check_count("documents", self.documents, 2)
        check_number("margin", self.margin, 0)


@dataclass(frozen=True)
class Recipe:
    """What to train on, and how.

    Attributes:
        sources: The training lists.
        seed: Decides which lists are drawn, the first weights and the order of batches.
        depths: The encoder layers that the step reads, as shares of the encoder's depth.
        heads: How many learned vectors attend over the document, and how many over the query.
        epochs: Passes over the lists.
        batch_lists: Lists in a batch.
        learning_rate: AdamW's peak rate.
        weight_decay: On the attention vectors alone.
        dropout: The share of the states' dimensions that a batch does not see.
        recall: The default target of the saved filter.
        calibration_lists: The most lists that one domain gives the calibration, so that none dominates it.
    """

    sources: tuple[Source, ...]
    seed: int = 0
    depths: Sequence[float] = (0.5, 0.75, 1.0)
    heads: int = 16
    epochs: int = 5
    batch_lists: int = 16
    learning_rate: float = 3e-3
    weight_decay: float = 5.0
    dropout: float = 0.4
    recall: float = 0.95
    calibration_lists: int = 130

    def __post_init__(self) -> None:
        """Refuse bad values before any encoding is done."""
        for name in ("heads", "epochs", "batch_lists", "calibration_lists"):
            check_count(name, getattr(self, name), 1)
        for name in ("learning_rate", "recall"):
            check_number(name, getattr(self, name), 0, 1, ends=False)
        for share in (self.dropout, *self.depths):
            check_number("dropout and each of depths", share, 0, 1)
        check_number("weight_decay", self.weight_decay, 0)
        if any(s.kind == "generated" for s in self.sources) and not any(s.lends_text for s in self.sources):
            raise ValueError("Generated sources need text: set lends_text = true on another source.")

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        """Read a recipe file."""
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return cls(tuple(Source(**source) for source in table.pop("sources", ())), **table)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid recipe: {error}") from error
