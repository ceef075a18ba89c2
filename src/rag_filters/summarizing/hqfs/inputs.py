"""A query, its masked form, and the token ids that the ranker and the generator read, in training and in use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.hqfs.settings import FIELD, GeneratorSettings, RankerSettings, length_bin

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
    """The name of a bin's token in a model that has been given some."""
    return f"<len{number:02}>"


def _guidance_ids(guidance: Guidance, vocabulary: Vocabulary, most: int, mask: str | None = None) -> list[int]:
    """An overlong query keeps both its ends, since that is where people put the question."""
    ids = vocabulary.encode(guidance[0])
    for part in guidance[1:]:
        ids += [vocabulary.control(*([mask] if mask else _MASKS)), *vocabulary.encode(part)]
    return ids if len(ids) <= most else ids[: most - most // 2] + ids[len(ids) - most // 2 :]


@dataclass(frozen=True)
class Pair:
    """One input of the ranker, and where its second segment starts."""

    ids: list[int]
    second: int


def ranker_input(guidance: Guidance, sentence: Sentence, vocabulary: Vocabulary, settings: RankerSettings) -> Pair:
    """`[CLS] G [SEP] title [SEP]*n lead-in sentence [SEP]`. If sections are not numbered, a colon ends the title."""
    eighth, separator = settings.input_tokens // 8, vocabulary.closing
    title = vocabulary.encode(sentence.label)[-eighth:]
    mark = separator * min(sentence.section, eighth) if settings.numbered else vocabulary.encode(":" if title else "")
    room = settings.input_tokens - len(vocabulary.opening) - 2 * len(separator)
    lead_in = vocabulary.encode(sentence.lead_in)[-eighth:]
    second = (title + mark + lead_in + vocabulary.encode(sentence.text))[: room - eighth]
    first = vocabulary.opening + _guidance_ids(guidance, vocabulary, room - len(second)) + separator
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
    vocabulary: Vocabulary,
    settings: GeneratorSettings,
) -> Prompt:
    """Fill in a prompt with whole sentences. Where they overflow it, the worst are left out.

    Args:
        guidance: The query, or a UMR.
        length: The tokens wanted.
        sentences: All there are, in source order.
        ranked: Those worth reading, best first.
        vocabulary: The generator's.
        settings: The prompt and the layout.
    """
    template, most = settings.prompt, settings.input_tokens
    number = length_bin(length)

    def field(name: str) -> list[int]:
        if name == "length":
            return [vocabulary.control(length_token(number), f"<extra_id_{_FIRST_LENGTH_SENTINEL + number}>")]
        return (
            _guidance_ids(guidance, vocabulary, most // 3, settings.mask) if name == "guidance" else vocabulary.closing
        )

    before, after = (
        [token for i, part in enumerate(FIELD.split(half)) for token in (field if i % 2 else vocabulary.encode)(part)]
        for half in template.split("{source}")
    )
    before, after = vocabulary.opening + before, after + vocabulary.closing
    room = max(most - len(before) - len(after), 1)
    front, _, order = settings.layout.partition("-")
    # The leading sections leave a quarter of the room to what was ranked.
    leading = _fitting([], _leading(front, sentences), 3 * room // 4, vocabulary)
    rest = [one for one in ranked if one not in leading][: settings.top_k if order == "top" else None]
    chosen = _fitting(leading, rest, room, vocabulary, in_order=order == "top") or [ranked[0]]
    source = vocabulary.encode(_joined(chosen))[:room]
    return Prompt(before + source + after, chosen, len(source))


def _leading(front: str, sentences: Sequence[Sentence]) -> list[Sentence]:
    def section(name: str) -> list[Sentence]:
        return [one for one in sentences if any(name in heading.lower() for heading in one.headings)]

    if front == "R":
        return []
    introduction = {"AR": [], "AIR": section("introduction"), "ALiR": section("introduction")[-_LAST_OF_INTRODUCTION:]}
    return list(dict.fromkeys(section("abstract") + introduction[front]))


def _fitting(
    leading: list[Sentence], candidates: Sequence[Sentence], room: int, vocabulary: Vocabulary, in_order: bool = False
) -> list[Sentence]:
    """The leading sentences, and as many of the first candidates as fit behind them."""

    def arranged(count: int) -> list[Sentence]:
        some = candidates[:count]
        return leading + (sorted(some, key=lambda one: one.citation) if in_order else list(some))

    low, high = 0, min(len(candidates), room)
    while low < high:
        middle = (low + high + 1) // 2
        fits = len(vocabulary.encode(_joined(arranged(middle)))) <= room
        low, high = (middle, high) if fits else (low, middle - 1)
    return arranged(low)


def _joined(sentences: Sequence[Sentence]) -> str:
    """A heading, a speaker or a lead-in is given where it changes, unless the lead-in is there in its own right."""
    parts, heading, speaker, led = [], "", "", ""
    for one in sentences:
        names = (one.heading if one.heading != heading else "", one.speaker if one.speaker != speaker else "")
        parts += [f"{name}:" for name in names if name]
        parts.append(one.text if one.speaker or one.lead_in in led else one.led)
        heading, speaker, led = one.heading, one.speaker, one.led
    return " ".join(parts)
