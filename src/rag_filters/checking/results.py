"""What the checker says of each sentence."""

from dataclasses import dataclass

from rag_filters.passages import Citation
from rag_filters.text.lines import Span


@dataclass(frozen=True)
class Verdict:
    """The verdict on the characters `start:end` of an answer: a sentence, item, row, heading or block of code.

    Attributes:
        start: Its first character.
        end: One past its last.
        supported: Whether the sources bear it out, or it claims nothing.
        score: The chance of that. It is 0 where code or an identifier differs from the sources'.
        citations: What it rests on or, if it is not supported, the closest text there is.
        doubted: The words that count against it, as spans of the answer.
        refusal: Whether it says that the sources do not answer.
    """

    start: int
    end: int
    supported: bool = True
    score: float = 1.0
    citations: tuple[Citation, ...] = ()
    doubted: tuple[Span, ...] = ()
    refusal: bool = False
