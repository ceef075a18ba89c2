"""The settings of one training run, read from a TOML file."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.generated import GENERATORS
from rag_filters_training.filter.sources import READERS


@dataclass(frozen=True)
class Source:
    """Where some of the training lists come from.

    Attributes:
        name: A path below the data folder, or the name of a generator.
        lists: How many lists to draw.
        kind: The file's format, or "generated".
        documents: How many documents each list keeps.
        whole: Whether lists stay as they are, with every document and the query's own wording.
        skip: How many of the file's lists to pass over, so that a second source can take later ones.
        hard: Whether a list keeps the distractors that share most words with the query, or random ones.
        soft_labels: Whether the cross-encoder judges the distractors, which nobody else has.
        judged: If false, and there is a teacher, its scores take the labels' place.
        domain: Sources of one domain are held out together to set the threshold. With none, never held out.
        lends_text: Whether generators may take queries and sentences from this source.
        trains: "step", "gate", "both" or, for a source that only sets the threshold, "nothing". The gate is for
            sources whose irrelevant documents are wholly off topic: a threshold low enough for weak evidence must
            still drop them. The relevant documents of the others train it too.
        withheld: Whether a list without its relevant documents has no answer. That holds for questions, and not for
            a search, to which the other hits may still be of use.
        margin: How much lower than usual the step must score its irrelevant documents.
        repeats: How often an encoder that is being trained sees each list.
    """

    name: str
    lists: int
    kind: str = "examples"
    documents: int = 4
    whole: bool = False
    skip: int = 0
    hard: bool = False
    soft_labels: bool = False
    judged: bool = True
    domain: str | None = None
    lends_text: bool = False
    trains: str = "step"
    withheld: bool = False
    margin: float = 0.0
    repeats: int = 1

    def __post_init__(self) -> None:
        """Refuse bad values before any encoding is done."""
        check_choice("kind", self.kind, *READERS, "generated")
        if self.kind == "generated":
            check_choice("A generated source's name", self.name, *GENERATORS)
        check_count("lists", self.lists, 1)
        check_choice("trains", self.trains, "step", "gate", "both", "nothing")
        check_count("repeats", self.repeats, 1)
        check_count("skip", self.skip, 0)
        check_count("documents", self.documents, 2)
        check_number("margin", self.margin, 0)


@dataclass(frozen=True)
class Distilling:
    """How an encoder's adapter learns.

    Attributes:
        tokens: The budget. A run ends sooner if its lists do.
        passes: How often it goes through them.
        seed: Decides the lists, their order and the first weights.
        rank: LoRA's.
        frozen_share: The share of the encoder's layers, from the bottom, that get no adapter.
        sure_gradient: A T5's or BART's window with a smaller gradient gets its backward pass by lot, and then counts
            for more, so the sum is unbiased. On `base`, a third of the tokens go backward by default, and the
            gradient's variance is 1.3 times as large.
        batch_lists: Lists in a step.
        learning_rate: The adapter's peak rate.
        step_learning_rate: The step's.
        dropout: The share of the states' dimensions that the step does not see.
        teacher_weight: Of the Huber loss to the teacher's raw scores and answerability, beside the loss on the labels.
        prompt: If given, a T5 or BART learns to read this one, with {query} and then {text}, in place of its own.
        kept_share: The finished update is multiplied by this. Less than 1 keeps more of what the encoder knew.
    """

    tokens: int = 1_000_000
    passes: int = 1
    seed: int = 0
    rank: int = 8
    frozen_share: float = 0.25
    sure_gradient: float = 0.14
    batch_lists: int = 4
    learning_rate: float = 1.5e-3
    step_learning_rate: float = 3e-4
    dropout: float = 0.1
    teacher_weight: float = 0.5
    prompt: str = ""
    kept_share: float = 1.0

    def __post_init__(self) -> None:
        """Refuse bad values before any encoding is done."""
        for name in ("tokens", "passes", "rank", "batch_lists"):
            check_count(name, getattr(self, name), 1)
        for name in ("frozen_share", "learning_rate", "step_learning_rate", "dropout"):
            check_number(name, getattr(self, name), 0, 0.9)
        check_number("sure_gradient", self.sure_gradient, 0, 100, ends=False)
        check_number("teacher_weight", self.teacher_weight, 0)
        check_number("kept_share", self.kept_share, 0, 1)
        if self.prompt and re.findall(r"\{query\}|\{text\}", self.prompt) != ["{query}", "{text}"]:
            raise ValueError(f"A prompt needs {{query}} and then {{text}}, once each, got {self.prompt!r}.")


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
        relative_weight: The share of a list's best raw score that is taken off each.
        relative_bounds: That best score is first clamped to this range.
        recall: The default target of the saved filter.
        calibration_lists: The most lists that one domain gives the calibration, so that none dominates it.
        distilling: The settings of `finetune` and `distil`.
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
    relative_weight: float = 0.5
    relative_bounds: Sequence[float] = (-1.0, 4.0)
    recall: float = 0.95
    calibration_lists: int = 130
    distilling: Distilling = Distilling()

    def __post_init__(self) -> None:
        """Refuse bad values before any encoding is done."""
        for name in ("heads", "epochs", "batch_lists", "calibration_lists"):
            check_count(name, getattr(self, name), 1)
        for name in ("learning_rate", "recall"):
            check_number(name, getattr(self, name), 0, 1, ends=False)
        for share in (self.dropout, self.relative_weight, *self.depths):
            check_number("dropout, relative_weight and each of depths", share, 0, 1)
        low, high = self.relative_bounds
        check_number("The upper of relative_bounds", high, low)
        check_number("weight_decay", self.weight_decay, 0)
        if any(s.kind == "generated" for s in self.sources) and not any(s.lends_text for s in self.sources):
            raise ValueError("Generated sources need text: set lends_text = true on another source.")

    def scaled(self, share: float) -> "Recipe":
        """A smaller run over the same sources. It makes more passes, so that the step still converges.

        A source that only sets the threshold keeps at least a tenth of its lists, since a recall target needs them.
        """
        check_number("--share", share, 0.01, 1)
        sources = tuple(
            replace(source, lists=math.ceil(source.lists * max(share, 0.1 if source.trains == "nothing" else 0)))
            for source in self.sources
        )
        return replace(self, sources=sources, epochs=round(self.epochs / math.sqrt(share)))

    @classmethod
    def read(cls, name: str | Path) -> "Recipe":
        """Read a shipped recipe by its name, or any other by its path."""

        def build(table: dict[str, Any]) -> "Recipe":
            sources = tuple(Source(**source) for source in table.pop("sources", ()))
            return cls(sources, distilling=Distilling(**table.pop("distilling", {})), **table)

        return read_recipe(name, "step", build)
