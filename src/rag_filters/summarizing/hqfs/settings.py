"""The settings that a summarizer is stored with. The defaults are the paper's."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number

# What goes in front of the ranked sentences (nothing, the abstract, the introduction too, or its last five
# sentences), and whether those are the top k in source order or all of them best first.
LAYOUTS = tuple(f"{front}-{order}" for front in ("R", "AR", "AIR", "ALiR") for order in ("top", "ranked"))
LENGTH_BINS = 10
FIELD = re.compile(r"\{(length|guidance|source|separator)\}")

_BIN_TOKENS = 30


def length_bin(tokens: int) -> int:
    """The paper's bin for a summary of so many tokens.

    >>> [length_bin(tokens) for tokens in (1, 30, 91, 120, 271, 900)]
    [1, 1, 4, 4, 10, 10]
    """
    return min(LENGTH_BINS, max(1, math.ceil(tokens / _BIN_TOKENS)))


def countdown(length: int, written: int) -> int:
    """The bin of what is left to write, from 0, once some tokens of a summary are written.

    >>> [countdown(80, written) for written in (0, 29, 30, 60, 200)]
    [2, 2, 1, 0, 0]
    """
    return length_bin(_BIN_TOKENS * math.ceil(length / _BIN_TOKENS) - written) - 1


@dataclass(frozen=True)
class RankerSettings:
    """How the ranker reads a sentence.

    Attributes:
        masked: Whether it gets the query's UMR, or the query as it is.
        numbered: Whether separators after the section's title spell out its number.
        input_tokens: The longest input. The guidance is shortened before the sentence is.
        shortlist: With a blend, how many sentences the model reads. Word cues choose them from all.
        spread: With a blend, a sentence that scores this far below the best stays out of the answer.
    """

    masked: bool = True
    numbered: bool = True
    input_tokens: int = 512
    shortlist: int = 192
    spread: float = 4.0

    def __post_init__(self) -> None:
        """Refuse bad values."""
        for name in ("masked", "numbered"):
            check_choice(name, getattr(self, name), True, False)
        check_count("input_tokens", self.input_tokens, 32)
        check_count("shortlist", self.shortlist, 1)
        check_number("spread", self.spread, 0)


@dataclass(frozen=True)
class GeneratorSettings:
    """How the generator's input is laid out, and how it writes.

    Attributes:
        prompt: Leaving out {length} or {guidance} gives the paper's ablations.
        masked: Whether `prompt` gets the query's UMR, or the query as it is.
        layout: One of `LAYOUTS`.
        top_k: How many sentences the "top" layouts take, room permitting.
        input_tokens: The longest input.
        beams: With 1, sentences stream as they are written.
        no_repeat: No run of so many tokens is written twice.
        mask: The token that stands for a mask, if not the tokenizer's own. bart-large-cnn has no embedding for that.
        least_log_probability: A sentence whose tokens have a lower mean log probability gives way to its source.
        in_speech: Other values of `no_repeat` and `least_log_probability` for a transcript, of which little is copied.
    """

    prompt: str = "{length}{separator}{guidance}{separator}{source}"
    masked: bool = True
    layout: str = "R-ranked"
    top_k: int = 10
    input_tokens: int = 1024
    beams: int = 4
    no_repeat: int = 3
    mask: str | None = None
    least_log_probability: float | None = None
    in_speech: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Refuse bad values."""
        if FIELD.findall(self.prompt).count("source") != 1:
            raise ValueError(f"A prompt needs {{source}} once, got {self.prompt!r}.")
        check_choice("masked", self.masked, True, False)
        for name in self.in_speech:
            check_choice("A key of in_speech", name, "no_repeat", "least_log_probability")
        check_choice("layout", self.layout, *LAYOUTS)
        for name, least in {"top_k": 1, "input_tokens": 128, "beams": 1, "no_repeat": 2}.items():
            check_count(name, getattr(self, name), least)
