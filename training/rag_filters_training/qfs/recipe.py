"""The settings of H-QFS training. The defaults are the paper's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.summarizing.hqfs.settings import GeneratorSettings, RankerSettings
from rag_filters_training.common.recipe_files import read_recipe
from rag_filters_training.common.schedule import Schedule


@dataclass(frozen=True)
class Source:
    """One file below `--data`, and how many of its tasks each stage takes.

    Attributes:
        name: Its path.
        kind: "conversations" for help-desk turns, and "tasks" for any other format.
        validation: The path of its held-out rows. Without it, a tenth of its documents are held out.
        ranker: Tasks for the ranker's model.
        blend: Tasks for the blend. They are other documents than the model's, as far as the file has enough.
        generator: Tasks for the generator.
        held_out: The most tasks to validate on.
        withheld: The share of the blend's lists that it also sees without their relevant documents.
    """

    name: str
    validation: str | None = None
    ranker: int = 0
    blend: int = 0
    generator: int = 0
    held_out: int = 30
    withheld: float = 0.0
    kind: str = "tasks"

    def __post_init__(self) -> None:
        """Refuse bad values."""
        for name in ("ranker", "blend", "generator", "held_out"):
            check_count(name, getattr(self, name), 0)
        check_choice("kind", self.kind, "tasks", "conversations")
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
        grounding: A target's sentence is left out if the input holds a smaller share of its content words, since
            learning it teaches the model to invent. Not in the paper.
        bfloat16: With LoRA, whether the frozen weights are bfloat16 where the hardware has it.
        int8: With LoRA on a CPU, whether their products are int8 instead.
        shortlist: If not 0, the ranker's model reads only so many sentences of a training task, which saves time.
        settings: The table [generator.settings].
    """

    train_tokens: int = 1024
    summary_tokens: int = 512
    validation_samples: int = 500
    grounding: float = 0.0
    bfloat16: bool = False
    int8: bool = False
    shortlist: int = 0
    settings: GeneratorSettings = field(default_factory=GeneratorSettings)

    def __post_init__(self) -> None:
        """Refuse bad values."""
        super().__post_init__()
        self._check_counts(1, "summary_tokens", "validation_samples")
        self._check_counts(128, "train_tokens")
        check_number("grounding", self.grounding, 0, 1)
        self._check_counts(0, "shortlist")
        for name in ("bfloat16", "int8"):
            check_choice(name, getattr(self, name), True, False)


@dataclass(frozen=True)
class QFSRecipe:
    """How to make a summarizer.

    Attributes:
        ranker: Read by the `ranker` command.
        generator: Read by the `generator` command.
        sources: With none, `--data` is one file and every stage takes all of it.
        tasks: What a summary with no query trains: "qfs" with its masked form as the query, "gs" with a lone mask,
            or "both".
        entities: The spaCy pipeline that finds the spans to mask.
    """

    ranker: RankerRecipe
    generator: GeneratorRecipe
    sources: tuple[Source, ...] = ()
    tasks: str = "both"
    entities: str = "en_core_web_sm"

    def __post_init__(self) -> None:
        """Refuse bad values."""
        check_choice("tasks", self.tasks, "both", "qfs", "gs")

    @classmethod
    def read(cls, name: str | Path) -> "QFSRecipe":
        """Read a shipped recipe by its name, or any other by its path."""

        def build(table: dict[str, Any]) -> "QFSRecipe":
            ranker, generator = table.pop("ranker", {}), table.pop("generator", {})
            return cls(
                RankerRecipe(**ranker | {"settings": RankerSettings(**ranker.get("settings", {}))}),
                GeneratorRecipe(**generator | {"settings": GeneratorSettings(**generator.get("settings", {}))}),
                tuple(Source(**source) for source in table.pop("sources", ())),
                **table,
            )

        return read_recipe(name, "qfs", build)
