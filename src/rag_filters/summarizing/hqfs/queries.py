"""A query as the two models get it, and its masked form."""

import re
from dataclasses import dataclass

# The paper's Unified Masked Representation: text that has a mask between each two of these parts.
Guidance = tuple[str, ...]
LONE_MASK: Guidance = ("", "")

FACT_TOKENS = 30
PARAGRAPH_TOKENS = 90

_QUESTION_WORD = re.compile(r"\b(?:what|which|who|whom|whose|when|where|why|how)\b", re.IGNORECASE)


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
