"""A filter's recipe, which holds every setting that affects its weights."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.generated import GENERATORS
from rag_filters_training.filter.sources import READERS


@dataclass(frozen=True)
class ListSource:
    """Where some lists come from.

    Attributes:
        name: A path below the data folder, "labelled/SET.SPLIT" for the package's own lists, or a generator's name.
        lists: The most lists to draw.
        kind: How the file's rows become lists (see sources.py), or "generated".
        skip: How many lists to pass over, so that a second source can take later ones.
        documents: The most documents that a list keeps. With 0, all.
        hard: Whether it keeps the distractors that share most words with the query, or random ones.
        reworded: Whether about half of the queries become keywords, typos or requests.
        retitled: The share of lists that lose their titles, file names and headings, or get a name if they have none.
        soft_labels: Whether the MiniLM cross-encoder labels the distractors, which nobody has judged.
        lends_text: Whether generators may take queries and sentences from this source.
        withheld: Whether a list without its relevant documents has no answer. That holds for questions, and not for
            a search, to which the other hits may still be of use.
        margin: How much lower than usual its irrelevant documents must score.
        taught: Whether the recipe's teacher, if it has one, scores these lists.
    """

    name: str
    lists: int
    kind: str = "examples"
    skip: int = 0
    documents: int = 0
    hard: bool = False
    reworded: bool = False
    retitled: float = 0.0
    soft_labels: bool = False
    lends_text: bool = False
    withheld: bool = False
    margin: float = 0.0
    taught: bool = True

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        check_choice("kind", self.kind, *READERS, "generated")
        if self.kind == "generated":
            check_choice("A generated source's name", self.name, *GENERATORS)
        check_count("lists", self.lists, 1)
        check_count("skip", self.skip, 0)
        check_count("documents", self.documents, 2 if self.documents else 0)
        check_number("retitled", self.retitled, 0, 1)
        check_number("margin", self.margin, 0)


@dataclass(frozen=True)
class FilterRecipe:
    """What to train on, and how.

    A recipe's `mixture` names another TOML file, which gives the keys that it lacks. `left_out` names sources to skip,
    and `added` lists more of them.

    Attributes:
        model: The hub id or folder of a T5, a BART or a cross-encoder.
        sources: The training lists.
        validation: The lists that set the cut-offs, by domain. Training must see nothing of these domains.
        revision: The model's commit.
        share: Draw this share of each source's lists.
        passes: How often training goes through them.
        seed: Decides the lists, their order and the first weights.
        rank: The LoRA rank. With 0, only the head trains.
        frozen_layers: How many layers lie below the adapter.
        probes: How many learned vectors attend over the document, and how many over the query.
        prompt: For a T5 or BART, one with {query} and then {text}, in place of the usual one.
        batch_size: Lists in a step.
        warm_up_steps: The steps over which the rates rise from 0. They then decay linearly to 0.
        learning_rate: The adapter's peak rate.
        head_learning_rate: The head's peak rate.
        answer_learning_rate: The peak rate of the head's answerability weights, which see one window of each list.
        dropout: The share of the states' dimensions that the head does not see.
        evidence_weight: How much the loss on where the evidence lies counts, beside 1 for the loss on scores.
        sure_gradient: For a T5 or BART, windows with a gradient norm below this are skipped at random, and those kept
            are scaled up, so the sum is unbiased. Most windows are easy, so this saves most of the backward passes.
        teacher: A filter whose raw scores and answerability are learned beside the labels.
        recall: The default target of the saved filter.
        needed_kept: Of the validation answers that the filter keeps, the share that must also survive pruning.
        query_free: The noise recipe for an optional adapter that runs when there is no query.
        query_free_data: The names of the sources that it takes its passages from.
        card: What the model card says of the model's limits and licence.
        credits: What it says of the data.
    """

    model: str
    sources: Sequence[ListSource]
    validation: Mapping[str, Sequence[ListSource]]
    revision: str | None = None
    share: float = 1.0
    passes: int = 1
    seed: int = 0
    rank: int = 16
    frozen_layers: int = 4
    probes: int = 16
    prompt: str = ""
    batch_size: int = 12
    warm_up_steps: int = 30
    learning_rate: float = 8e-4
    head_learning_rate: float = 5e-4
    answer_learning_rate: float = 1.5e-4
    dropout: float = 0.1
    evidence_weight: float = 0.3
    sure_gradient: float = 0.14
    teacher: str | None = None
    recall: float = 0.95
    needed_kept: float = 0.97
    query_free: str | None = None
    query_free_data: Sequence[str] = ()
    card: str = field(default="", repr=False)
    credits: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        for name in ("passes", "frozen_layers", "probes", "batch_size", "warm_up_steps"):
            check_count(name, getattr(self, name), 1)
        check_count("rank", self.rank, 0)
        check_count("The number of sources", len(self.sources), 1)
        check_count("The number of validation domains", len(self.validation), 1)
        for name in ("learning_rate", "head_learning_rate", "answer_learning_rate", "recall"):
            check_number(name, getattr(self, name), 0, 1, ends=False)
        for name in ("share", "needed_kept"):
            check_number(name, getattr(self, name), 0.001, 1)
        check_number("dropout", self.dropout, 0, 0.9)
        check_number("evidence_weight", self.evidence_weight, 0)
        check_number("sure_gradient", self.sure_gradient, 0, 100, ends=False)
        if self.prompt and re.findall(r"\{query\}|\{text\}", self.prompt) != ["{query}", "{text}"]:
            raise ValueError(f"A prompt needs {{query}} and then {{text}}, once each, got {self.prompt!r}.")
        if any(s.kind == "generated" for s in self.sources) and not any(s.lends_text for s in self.sources):
            raise ValueError("Generated sources need text: set lends_text = true on another source.")
        trained = {source.name for source in self.sources}
        if both := trained.intersection(source.name for group in self.validation.values() for source in group):
            raise ValueError(f"{min(both)} is both trained on and validated on. Hold whole domains out.")
        if self.query_free and not self.query_free_data:
            raise ValueError("query_free needs query_free_data.")

    @property
    def scaled_sources(self) -> list[ListSource]:
        """The sources at `share` of their size."""
        return [replace(source, lists=math.ceil(source.lists * self.share)) for source in self.sources]

    @classmethod
    def parse(cls, table: dict[str, Any]) -> "FilterRecipe":
        """Read a TOML file's content."""
        check_choice("kind", table.pop("kind", "filter"), "filter")
        table = (read_recipe(table.pop("mixture"), "mixtures", dict) if "mixture" in table else {}) | table
        left_out, listed = table.pop("left_out", ()), (*table.pop("sources", ()), *table.pop("added", ()))
        sources = [ListSource(**source) for source in listed if source.get("name") not in left_out]
        validation = {name: [ListSource(**s) for s in group] for name, group in table.pop("validation", {}).items()}
        return cls(sources=sources, validation=validation, **table)


@dataclass(frozen=True)
class AdaptRecipe:
    """A few gentle passes over a user's examples, from a trained head.

    Attributes:
        epochs: Passes over the lists.
        batch_lists: Lists in a step.
        learning_rate: AdamW's peak rate.
        dropout: The share of the states' dimensions that the head does not see.
        recall: The default target of the saved filter.
        seed: Decides the folds and the order of batches.
    """

    epochs: int = 6
    batch_lists: int = 4
    learning_rate: float = 6e-4
    dropout: float = 0.4
    recall: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        for name in ("epochs", "batch_lists"):
            check_count(name, getattr(self, name), 1)
        for name in ("learning_rate", "recall"):
            check_number(name, getattr(self, name), 0, 1, ends=False)
        check_number("dropout", self.dropout, 0, 0.9)
