"""What the checker says of each sentence, and which parts of the sources it cites."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rag_filters.passages import Citation
from rag_filters.text.lines import Span

_MAX_CITATIONS = 3


@dataclass(frozen=True)
class SentenceVerdict:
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


def choose_citations(
    claim: Collection[str], shared: Mapping[int, set[str]], likeness: Mapping[int, float]
) -> list[int]:
    """Cite the part that is closest to a sentence, and then parts that cover at least two more of its words.

    Args:
        claim: The stems of the sentence.
        shared: Those of them that each candidate has.
        likeness: How alike the encoder finds each candidate, from -1 to 1. This finds paraphrases.

    >>> choose_citations({"kiln", "fire", "fee", "40"}, {0: {"kiln"}, 1: {"kiln", "fire"}, 2: {"fee", "40"}}, {1: 0.5})
    [1, 2]
    """
    if not shared:
        return []
    cited = [max(shared, key=lambda part: len(shared[part]) / max(len(claim), 1) + likeness.get(part, 0))]
    while len(cited) < _MAX_CITATIONS:
        missing = set(claim).difference(*(shared[part] for part in cited))
        best = max(shared, key=lambda part: (len(shared[part] & missing), likeness.get(part, 0)))
        if len(shared[best] & missing) < 2:
            break
        cited.append(best)
    return sorted(cited)
