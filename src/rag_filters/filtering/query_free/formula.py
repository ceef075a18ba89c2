"""The formula of query-free CODE."""

from collections.abc import Mapping, Sequence

from torch import Tensor


def code_scores(attention: Tensor, frequencies: Tensor, membership: Tensor, alpha: float, beta: float) -> Tensor:
    """Compute r = mean over y of p(y)^-beta * mean over x of A(y, x)^alpha, for each document.

    Args:
        attention: Cross-attention averaged over heads, shape (summary tokens, input tokens).
        frequencies: p(y), shape (summary tokens,).
        membership: True where a document owns a token, shape (documents, input tokens).
        alpha: The power of each weight.
        beta: The power of each summary token's rarity.

    Returns:
        Shape (documents,).

    >>> import torch
    >>> owned = torch.tensor([[True, True, False], [False, False, True]])
    >>> code_scores(torch.tensor([[0.36, 0.0, 0.64]]), torch.tensor([0.25]), owned, alpha=0.5, beta=0.5)
    tensor([0.6000, 1.6000])
    """
    return (token_scores(attention, frequencies, alpha, beta) * membership).sum(dim=1) / membership.sum(dim=1)


def token_scores(attention: Tensor, frequencies: Tensor, alpha: float, beta: float) -> Tensor:
    """What each input token adds to r, shape (input tokens,)."""
    return (frequencies[:, None] ** -beta * attention**alpha).mean(dim=0)


def ngram_keys(summary: Sequence[int], ngram: int) -> list[str]:
    """Name the n-gram that ends at each summary token. The first token's predecessor is written `^`.

    >>> ngram_keys([7, 9], 1), ngram_keys([7, 9], 2)
    (['7', '9'], ['^ 7', '7 9'])
    """
    names = ["^", *map(str, summary)]
    return [" ".join(names[end - ngram : end]) for end in range(2, len(names) + 1)]


class Frequencies:
    """p(y), with add-one smoothing in which all unseen n-grams are one more kind. With no counts it is 1.

    >>> Frequencies({"7": 3, "9": 2, "7 9": 2}, ngram=1).of([7, 8])
    [0.5, 0.125]
    """

    def __init__(self, counts: Mapping[str, int], ngram: int) -> None:
        """Take the n-grams of one length from counts that may hold both."""
        self._ngram = ngram
        self._counts = {key: count for key, count in counts.items() if key.count(" ") == ngram - 1}
        self._total = sum(self._counts.values()) + len(self._counts) + 1

    def of(self, summary: Sequence[int]) -> list[float]:
        """The frequency of each token of a summary."""
        return [(self._counts.get(key, 0) + 1) / self._total for key in ngram_keys(summary, self._ngram)]
