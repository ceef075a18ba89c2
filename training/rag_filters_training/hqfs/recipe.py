"""The settings of H-QFS training. The defaults are the paper's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings, RankerSettings
from rag_filters_training.common.recipes import Schedule, read_recipe

T = TypeVar("T")


@dataclass(frozen=True)
class TaskSource:
    """One file below `--data`, and how many of its tasks each stage takes.

    Attributes:
        name: Its path.
        kind: "conversations" for help-desk turns, "labelled" for our model-labelled summaries, whose name is their
            split's, and "tasks" for any other format.
        validation: The path of its held-out rows. Without it, a tenth of its documents are held out.
        ranker: Tasks for the ranker's model.
        blend: Tasks for the blend. They come from other documents than the ranker's, if the file has enough.
        generator: Tasks for the generator.
        held_out: The most tasks to validate on.
        withheld: The share of the blend's lists that are repeated without their relevant documents.
        weight: For `build`, the weight of its references in the generator's loss.
        passes: For `build`, how often the generator sees each task.
        judged: For `build`, how many tasks have their references scored by the checker. The rest get the mean score.
    """

    name: str
    validation: str | None = None
    ranker: int = 0
    blend: int = 0
    generator: int = 0
    held_out: int = 30
    withheld: float = 0.0
    kind: str = "tasks"
    weight: float = 1.0
    passes: int = 1
    judged: int = 10**6

    def __post_init__(self) -> None:
        """Refuse bad values."""
        for name in ("ranker", "blend", "generator", "held_out", "judged"):
            check_count(name, getattr(self, name), 0)
        check_count("passes", self.passes, 1)
        check_choice("kind", self.kind, "tasks", "conversations", "labelled")
        check_number("weight", self.weight, 0)
        check_number("withheld", self.withheld, 0, 1)


@dataclass(frozen=True)
class RankerRecipe(Schedule):
    """The table [ranker], beside the keys of `Schedule`.

    Attributes:
        loss: "regression" on the ROUGE targets, or "pairwise" or "listwise" within a group. With "none", the model
            stays as it is.
        group: Sentences of one task in a sample, for the last two losses.
        groups: Samples from each task, for those losses.
        low_share: For regression, the share of the sentences with a target below 0.05 that is kept.
        validation_sentences: The most sentences of a task that Kendall's tau is measured on.
        blend: Whether to fit a blend and its gates around the model. Not in the paper.
        fact_refusals: The share of answerable questions of fact that the gate may refuse.
        topic_refusals: The same for other queries.
        settings: The table [ranker.settings].
    """

    loss: str = "regression"
    group: int = 8
    groups: int = 2
    low_share: float = 0.1
    validation_sentences: int = 1000
    blend: bool = False
    fact_refusals: float = 0.06
    topic_refusals: float = 0.02
    settings: RankerSettings = field(default_factory=RankerSettings)

    def __post_init__(self) -> None:
        """Refuse bad values."""
        super().__post_init__()
        check_choice("loss", self.loss, "regression", "pairwise", "listwise", "none")
        check_choice("blend", self.blend, True, False)
        self._check_counts(1, "groups")
        self._check_counts(2, "group", "validation_sentences")
        for name in ("low_share", "fact_refusals", "topic_refusals"):
            check_number(name, getattr(self, name), 0, 1)


@dataclass(frozen=True)
class GeneratorRecipe(Schedule):
    """The table [generator], beside the keys of `Schedule`.

    Attributes:
        train_tokens: The longest input in training.
        summary_tokens: The longest target.
        validation_samples: How many summaries are written to choose the epoch.
        settings: The table [generator.settings].
    """

    train_tokens: int = 1024
    summary_tokens: int = 512
    validation_samples: int = 500
    settings: GeneratorSettings = field(default_factory=GeneratorSettings)

    def __post_init__(self) -> None:
        """Refuse bad values."""
        super().__post_init__()
        self._check_counts(1, "summary_tokens", "validation_samples")
        self._check_counts(128, "train_tokens")


@dataclass(frozen=True)
class QFSRecipe:
    """How to make a summarizer.

    Attributes:
        ranker: Read by the `ranker` command.
        generator: Read by the `generator` command.
        sources: With none, `--data` is one file and every stage takes all of it.
        tasks: How to train on a summary with no query: "qfs" uses the masked summary as the query, "gs" (general
            summarization) uses a lone mask, and "both" does both.
        entities: The spaCy pipeline that finds the spans to mask.
    """

    ranker: RankerRecipe
    generator: GeneratorRecipe
    sources: tuple[TaskSource, ...] = ()
    tasks: str = "both"
    entities: str = "en_core_web_sm"

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_choice("tasks", self.tasks, "both", "qfs", "gs")

    @classmethod
    def read(cls, name: str | Path) -> "QFSRecipe":
        """Read a shipped recipe by its name, or any other by its path."""
        return read_recipe(name, "qfs", lambda table: cls(*_pop_tables(table, GeneratorRecipe), **table))


@dataclass(frozen=True)
class AdapterRecipe:
    """The table [generator] of a recipe for `build`: LoRA on a BART, with length tokens for its decoder.

    Attributes:
        model: The hub id or folder of a BART.
        revision: Its commit.
        frozen_layers: How many of the encoder's layers lie below the adapter. All of the decoder's are adapted.
        rank: The LoRA rank.
        learning_rate: AdamW's peak rate, with linear decay.
        batch_size: Inputs in a step, each with all of its references.
        warm_up_steps: The steps over which the rate rises from 0.
        summary_tokens: The longest target.
        unsupported_weight: The loss weight of a reference sentence that the checker is sure the input does not support.
        masked_share: The share of the queries that are given in masked form (the paper's UMR).
        settings: The table [generator.settings].
    """

    model: str
    settings: GeneratorSettings
    revision: str | None = None
    frozen_layers: int = 8
    rank: int = 16
    learning_rate: float = 5e-4
    batch_size: int = 8
    warm_up_steps: int = 20
    summary_tokens: int = 300
    unsupported_weight: float = 0.3
    masked_share: float = 0.3

    def __post_init__(self) -> None:
        """Refuse bad values before any work is done."""
        check_count("frozen_layers", self.frozen_layers, 0)
        for name in ("rank", "batch_size", "warm_up_steps", "summary_tokens"):
            check_count(name, getattr(self, name), 1)
        for name in ("learning_rate", "unsupported_weight", "masked_share"):
            check_number(name, getattr(self, name), 0, 1)
        check_choice("beams", self.settings.beams, 1)
        if "{length}" in self.settings.prompt:
            raise ValueError("The decoder reads the length tokens, so the prompt may not hold {length}.")


@dataclass(frozen=True)
class BuildRecipe:
    """How `build` makes a summarizer. Its ranker's seed decides the generator's examples too."""

    ranker: RankerRecipe
    generator: AdapterRecipe
    sources: tuple[TaskSource, ...]
    # Real queries teach the focused task, so no summary is masked to stand in for one.
    tasks: ClassVar[str] = "gs"
    entities: ClassVar[str] = ""

    @classmethod
    def parse(cls, table: dict[str, Any]) -> "BuildRecipe":
        """Read a TOML file's content."""
        return cls(*_pop_tables(table, AdapterRecipe), **table)


def _pop_tables(table: dict[str, Any], build: Callable[..., T]) -> tuple[RankerRecipe, T, tuple[TaskSource, ...]]:
    """Take the ranker's, the generator's and the sources' tables out of a recipe."""
    ranker, generator = table.pop("ranker", {}), table.pop("generator", {})
    return (
        RankerRecipe(**ranker | {"settings": RankerSettings(**ranker.get("settings", {}))}),
        build(**generator | {"settings": GeneratorSettings(**generator.get("settings", {}))}),
        tuple(TaskSource(**source) for source in table.pop("sources", ())),
    )
