"""The inputs of the ranker and the generator: a query, its masked form, the settings and the token ids."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.sentences import Sentence

# What goes in front of the ranked sentences (nothing, the abstract, the introduction too, or its last five
# sentences), and whether those are the top k in source order or all of them best first.
LAYOUTS = tuple(f"{front}-{order}" for front in ("R", "AR", "AIR", "ALiR") for order in ("top", "ranked"))
LENGTH_BINS = 10
FIELD = re.compile(r"\{(length|guidance|source|separator)\}")

_BIN_TOKENS = 30

# The paper's Unified Masked Representation: text that has a mask between each two of these parts.
Guidance = tuple[str, ...]
LONE_MASK: Guidance = ("", "")

FACT_TOKENS = 30
PARAGRAPH_TOKENS = 90

_QUESTION_WORD = re.compile(r"\b(?:what|which|who|whom|whose|when|where|why|how)\b", re.IGNORECASE)

_LAST_OF_INTRODUCTION = 5
_MASKS = ("[MASK]", "<mask>", "<extra_id_0>")
# T5's first sentinel is the mask, and ten of its last are the length tokens.
_FIRST_LENGTH_SENTINEL = 89


def length_bin(tokens: int) -> int:
    """The paper's bin for a summary of this many tokens.

    >>> [length_bin(tokens) for tokens in (1, 30, 91, 120, 271, 900)]
    [1, 1, 4, 4, 10, 10]
    """
    return min(LENGTH_BINS, max(1, math.ceil(tokens / _BIN_TOKENS)))


def countdown(length: int, written: int) -> int:
    """The zero-based bin of the length that is left to write, after `written` tokens of a summary.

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
        no_repeat: No run of this many tokens is written twice.
        mask: The token that stands for a mask, if not the tokenizer's own. bart-large-cnn has no embedding for that.
        least_log_probability: A sentence whose tokens have a lower mean log probability is replaced by its source.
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
        for name, minimum in {"top_k": 1, "input_tokens": 128, "beams": 1, "no_repeat": 2}.items():
            check_count(name, getattr(self, name), minimum)


def mask_query(query: str) -> Guidance:
    """The paper's UMR of a query: its question words are masked.

    >>> "[MASK]".join(mask_query("How is the model trained?"))
    '[MASK] is the model trained?'
    """
    return tuple(_QUESTION_WORD.split(query))


@dataclass(frozen=True)
class Query:
    """A cleaned query, which is empty for a general summary, with what it asks for.

    Attributes:
        topic: The stems of what it is about.
        length: How many tokens an answer should have.
        question: Whether it asks for something that a source states, and not for a summary.
        general: Whether it asks about the sources as a whole, so that any sources answer it.
        figure: Whether a number or a date answers it.
    """

    text: str
    topic: tuple[str, ...] = ()
    length: int = PARAGRAPH_TOKENS
    question: bool = False
    general: bool = False
    figure: bool = False

    def guidance(self, masked: bool) -> Guidance:
        """What a model is told of the query."""
        if not self.text:
            return LONE_MASK
        return mask_query(self.text) if masked else (self.text,)

    @property
    def fact(self) -> bool:
        """Whether a few words answer it."""
        return self.length == FACT_TOKENS

    def wants_fact(self, length: int) -> bool:
        """Whether a few words answer it, and the caller has asked for no more."""
        return self.fact and length <= FACT_TOKENS


def length_token(number: int) -> str:
    """The name of a bin's token in a model that has had length tokens added."""
    return f"<len{number:02}>"


def _guidance_ids(guidance: Guidance, tokenizer: Tokenizer, limit: int, mask: str | None = None) -> list[int]:
    """Encode the guidance. An overlong query keeps both its ends, since that is where people put the question."""
    ids = tokenizer.encode(guidance[0])
    for part in guidance[1:]:
        ids += [tokenizer.control(*([mask] if mask else _MASKS)), *tokenizer.encode(part)]
    return ids if len(ids) <= limit else ids[: limit - limit // 2] + ids[len(ids) - limit // 2 :]


@dataclass(frozen=True)
class Pair:
    """One input of the ranker, and where its second segment starts."""

    ids: list[int]
    second: int


def ranker_input(guidance: Guidance, sentence: Sentence, tokenizer: Tokenizer, settings: RankerSettings) -> Pair:
    """`[CLS] G [SEP] title [SEP]*n lead-in sentence [SEP]`. If sections are not numbered, a colon ends the title."""
    eighth, separator = settings.input_tokens // 8, tokenizer.closing
    title = tokenizer.encode(sentence.label)[-eighth:]
    mark = separator * min(sentence.section, eighth) if settings.numbered else tokenizer.encode(":" if title else "")
    room = settings.input_tokens - len(tokenizer.opening) - 2 * len(separator)
    lead_in = tokenizer.encode(sentence.lead_in)[-eighth:]
    second = (title + mark + lead_in + tokenizer.encode(sentence.text))[: room - eighth]
    first = tokenizer.opening + _guidance_ids(guidance, tokenizer, room - len(second)) + separator
    return Pair(first + second + separator, len(first))


@dataclass(frozen=True)
class Prompt:
    """One input of the generator, the sentences that it holds, and how many tokens those take."""

    ids: list[int]
    sentences: list[Sentence]
    source_tokens: int


def generator_input(
    guidance: Guidance,
    length: int,
    sentences: Sequence[Sentence],
    ranked: Sequence[Sentence],
    tokenizer: Tokenizer,
    settings: GeneratorSettings,
) -> Prompt:
    """Fill in a prompt with whole sentences. Where they overflow it, the worst are left out.

    Args:
        guidance: The query, or a UMR.
        length: The tokens wanted.
        sentences: Every sentence of the sources, in source order.
        ranked: Those worth reading, best first.
        tokenizer: The generator's.
        settings: The prompt and the layout.
    """
    template, cap = settings.prompt, settings.input_tokens
    bin_number = length_bin(length)

    def field(name: str) -> list[int]:
        if name == "length":
            return [tokenizer.control(length_token(bin_number), f"<extra_id_{_FIRST_LENGTH_SENTINEL + bin_number}>")]
        return _guidance_ids(guidance, tokenizer, cap // 3, settings.mask) if name == "guidance" else tokenizer.closing

    before, after = (
        [token for i, part in enumerate(FIELD.split(half)) for token in (field if i % 2 else tokenizer.encode)(part)]
        for half in template.split("{source}")
    )
    before, after = tokenizer.opening + before, after + tokenizer.closing
    room = max(cap - len(before) - len(after), 1)
    front, _, order = settings.layout.partition("-")
    # The leading sections leave a quarter of the room for the ranked sentences.
    leading = _fitting([], _leading(front, sentences), 3 * room // 4, tokenizer)
    rest = [sentence for sentence in ranked if sentence not in leading][: settings.top_k if order == "top" else None]
    selected = _fitting(leading, rest, room, tokenizer, in_order=order == "top") or [ranked[0]]
    source = tokenizer.encode(_joined(selected))[:room]
    return Prompt(before + source + after, selected, len(source))


def _leading(front: str, sentences: Sequence[Sentence]) -> list[Sentence]:
    def section(name: str) -> list[Sentence]:
        return [s for s in sentences if any(name in heading.lower() for heading in s.headings)]

    if front == "R":
        return []
    introduction = {"AR": [], "AIR": section("introduction"), "ALiR": section("introduction")[-_LAST_OF_INTRODUCTION:]}
    return list(dict.fromkeys(section("abstract") + introduction[front]))


def _fitting(
    leading: list[Sentence], candidates: Sequence[Sentence], room: int, tokenizer: Tokenizer, in_order: bool = False
) -> list[Sentence]:
    """The leading sentences, and as many of the first candidates as fit after them."""

    def arranged(count: int) -> list[Sentence]:
        first = candidates[:count]
        return leading + (sorted(first, key=lambda sentence: sentence.citation) if in_order else list(first))

    low, high = 0, min(len(candidates), room)
    while low < high:
        middle = (low + high + 1) // 2
        fits = len(tokenizer.encode(_joined(arranged(middle)))) <= room
        low, high = (middle, high) if fits else (low, middle - 1)
    return arranged(low)


def _joined(sentences: Sequence[Sentence]) -> str:
    """Join sentences, giving a heading, speaker or lead-in where it changes. A lead-in just given is not repeated."""
    parts, heading, speaker, previous = [], "", "", ""
    for s in sentences:
        names = (s.heading if s.heading != heading else "", s.speaker if s.speaker != speaker else "")
        parts += [f"{name}:" for name in names if name]
        parts.append(s.text if s.speaker or s.lead_in in previous else s.led)
        heading, speaker, previous = s.heading, s.speaker, s.led
    return " ".join(parts)
