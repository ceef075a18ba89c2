"""Finding the parts of the sources that a sentence rests on."""

from collections.abc import Collection, Mapping

_MOST_CITED = 3


def choose_citations(
    claim: Collection[str], shared: Mapping[int, set[str]], likeness: Mapping[int, float]
) -> list[int]:
    """The part that is closest to a sentence, and then each that has two more of its words.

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
    while len(cited) < _MOST_CITED:
        missing = set(claim).difference(*(shared[part] for part in cited))
        best = max(shared, key=lambda part: (len(shared[part] & missing), likeness.get(part, 0)))
        if len(shared[best] & missing) < 2:
            break
        cited.append(best)
    return sorted(cited)
