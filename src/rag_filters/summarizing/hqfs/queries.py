"""Reading a query: its masked form, what it is about, and how long an answer it wants."""

import re
from dataclasses import dataclass
from functools import cached_property

from rag_filters.text.words import stems

# The paper's Unified Masked Representation: text that has a mask between each two of these parts.
Guidance = tuple[str, ...]
LONE_MASK: Guidance = ("", "")

FACT_TOKENS = 30
PARAGRAPH_TOKENS = 90

_QUESTION_WORD = re.compile(r"\b(?:what|which|who|whom|whose|when|where|why|how)\b", re.IGNORECASE)
# Words that ask for a summary, or name the sources themselves.
_REQUEST = frozenset(
    stems(
        """summarize summarise summary overview recap outline gist tldr tl dr describe explain tell give write provide
        brief briefly short general overall whole entire main key point topic idea content plot happen say said talk
        discuss discussion meeting document doc text paper article story report passage source transcript file note
        conversation page"""
    )
)
# Words that name a part of any text, which it need not spell out.
_ASPECT = frozenset(
    stems(
        """challenge problem motivation goal aim purpose approach method outcome result finding conclusion conclude
        contribution limitation setting theme character decision decide takeaway highlight action item next step team
        group author"""
    )
)
_DESCRIPTION = re.compile(r"\b(?:describe|plot|in detail|relationship|significance|what happens|setting of)\b")
_PARAGRAPH = re.compile(
    r"\b(?:summar\w+|overview|explain|discuss\w*|compare|outline|tell me about|happened|differences?|pros and cons"
    r"|opinions?|views?|thoughts?|decisions?|conclusions?|impact|what kinds)\b|^list\b|\bwhy\b"
    r"|^(?:who|what|which)\b.*\band (?:what|how)\b"
    r"|\bhow (?:to|do|does|did|can|could|should|would|will|is|are|was|were|has|have)\b"
    r"|\bwhat\b.*\b(?:think|say|said|decided?|agreed?|proposed?|suggest(?:ed)?|recommend(?:ed)?|concluded?|about)\b"
)
_DEFINITION = re.compile(
    r"^what (?:are|were|causes?|should|can|is (?!the\b)|is the .*\b(?:policy|process|procedure|plan|role|purpose)\b)"
)
_YES_OR_NO = re.compile(r"^(?:is|are|was|were|do|does|did|can|could|has|have|will|should|may|must)\b")


def mask_query(query: str) -> Guidance:
    """The paper's UMR of a query: its question words are masked.

    >>> "[MASK]".join(mask_query("How is the model trained?"))
    '[MASK] is the model trained?'
    """
    return tuple(_QUESTION_WORD.split(query))


@dataclass(frozen=True)
class Query:
    """A cleaned query, which is empty for a general summary."""

    text: str

    def guidance(self, masked: bool) -> Guidance:
        """What a model is told of the query."""
        if not self.text:
            return LONE_MASK
        return mask_query(self.text) if masked else (self.text,)

    @cached_property
    def topic(self) -> list[str]:
        """The stems of what it is about."""
        return [word for word in stems(self.text) if word not in _REQUEST]

    @property
    def general(self) -> bool:
        """Whether it asks about the sources as a whole, so that any sources answer it.

        >>> [Query(text).general for text in ("", "Summarize the main findings", "Summarize the budget", "When?")]
        [True, True, False, False]
        """
        return _ASPECT.issuperset(self.topic) and (not self.text or bool(stems(self.text)) or "about" in self.text)

    @property
    def yes_or_no(self) -> bool:
        """Whether it asks if something is so."""
        return bool(_YES_OR_NO.match(self.text.lower())) and not _QUESTION_WORD.search(self.text)

    @property
    def pointed(self) -> bool:
        """Whether it is a question on one point, which a source either answers or does not.

        >>> [Query(text).pointed for text in ("Why do pots crack?", "kiln", "What is the plot?", "What happens to Al?")]
        [True, False, False, False]
        """
        return bool(_QUESTION_WORD.search(self.text)) and not self.general and self.length <= PARAGRAPH_TOKENS

    @property
    def fact(self) -> bool:
        """Whether a few words answer it."""
        return self.length == FACT_TOKENS

    def wants_fact(self, length: int) -> bool:
        """Whether a few words answer it, and the caller has asked for no more."""
        return self.fact and length <= FACT_TOKENS

    @cached_property
    def length(self) -> int:
        """How many tokens an answer should have.

        >>> [Query(text).length for text in ("When is it fired?", "What is a kiln?", "Why fire it twice?", "")]
        [30, 60, 90, 120]
        """
        text = self.text.lower()
        if _DESCRIPTION.search(text):
            return 180
        if self.general:
            return 60 if self.topic else 120
        if _PARAGRAPH.search(text):
            return PARAGRAPH_TOKENS
        asks = _QUESTION_WORD.search(text) or self.yes_or_no
        return FACT_TOKENS if asks and not _DEFINITION.match(text) else 60
