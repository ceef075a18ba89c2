"""The heads of filter formats 1 to 3, which also read word overlap and state matches, and may have a gate."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.filtering.head import AttentionHead, HeadInput, locate
from rag_filters.filtering.windows import Window
from rag_filters.models.tokenizer import Tokenizer, token_rarity

_STEM_LETTERS = 5
_MAX_WORD_LETTERS = 20
_SUFFIX = re.compile(r"(?<=...)(?:ings?|ed|es|e|s)$")
_MAX_RARITY = 6.0


def load_head(data: bytes) -> AttentionHead:
    """Read a head of any format from a safetensors file's content."""
    weights = safetensors.torch.load(data)
    return MatchingHead(weights) if len(weights["match_weights"]) > 1 else AttentionHead(weights)


class MatchingHead(AttentionHead):
    """A head with match features. Its gate, if any, is a second head that lowers only wholly off-topic scores."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        """The gate's tensors are under `gate.`."""
        super().__init__({name: tensor for name, tensor in weights.items() if not name.startswith("gate.")})
        gate = {name.removeprefix("gate."): tensor for name, tensor in weights.items() if name.startswith("gate.")}
        self.gate = AttentionHead(gate) if gate else None

    def read(
        self, windows: Sequence[Window], states: Sequence[Tensor], tokenizer: Tokenizer, logits: Tensor | None = None
    ) -> HeadInput:
        """Add match features. A cross-encoder's logit replaces overlap and rarity, which suit only some tokenizers."""
        batch, device = super().read(windows, states, tokenizer, logits), self.mean.device
        texts, queries = batch.text_packing, batch.query_packing
        if logits is None:
            rarities = [token_rarity(token) for window in windows for token in window.ids[window.query]]
            rarity = queries.pad(torch.tensor(rarities, device=device))
            matches = [torch.tensor(word_overlap(windows, tokenizer), device=device)]
        else:
            rarity, matches = queries.mask.float(), [batch.matches]
        rarity = functional.normalize(rarity, p=1)
        text_rows, _ = locate(windows, [window.text for window in windows], device)
        query_rows, _ = locate(windows, [window.query for window in windows], device)
        for layer, mean, deviation in zip(states, self.mean, self.deviation, strict=True):
            text, query = ((layer.index_select(0, rows) - mean) / deviation for rows in (text_rows, query_rows))
            matches.append(match_states(queries.pad(query), rarity, texts.pad(text), texts.mask))
        return replace(batch, matches=torch.cat(matches, dim=1))

    def forward(self, batch: HeadInput) -> Tensor:
        """One logit for each window."""
        logit = super().forward(batch)
        return logit if self.gate is None else logit + 2 * functional.logsigmoid(self.gate(batch))


def word_overlap(windows: Sequence[Window], tokenizer: Tokenizer) -> list[list[float]]:
    """Five features for each window, with rare query words counting most.

    They are the share of the query that is found exactly, loosely and as word pairs, and the amount that
    is found and that is missing.
    """
    queries: dict[tuple[int, ...], tuple[list[str], list[float]]] = {}
    rows = []
    for window in windows:
        ids = tuple(window.ids[window.query])
        if ids not in queries:
            words = _words(tokenizer.decode(ids))
            rarities = [min(sum(map(token_rarity, tokenizer.encode(word))) / _MAX_RARITY, 1) for word in words]
            queries[ids] = words, rarities
        rows.append(_overlap(*queries[ids], _words(tokenizer.decode(window.ids[window.text]))))
    return rows


def _overlap(query: list[str], rarities: list[float], text: list[str]) -> list[float]:
    words, pairs = set(text), set(pairwise(text))
    forms = set().union(*map(_forms, words))
    exact = sum(rarity for word, rarity in zip(query, rarities, strict=True) if word in words)
    loose = sum(rarity for word, rarity in zip(query, rarities, strict=True) if not forms.isdisjoint(_forms(word)))
    pair_rarities = list(map(min, pairwise(rarities)))
    paired = sum(rarity for pair, rarity in zip(pairwise(query), pair_rarities, strict=True) if pair in pairs)
    total = sum(rarities) or 1.0
    shares = [exact / total, loose / total, paired / (sum(pair_rarities) + 1)]
    return [*shares, math.log1p(loose) / 2, math.log1p(total - loose) / 2]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _forms(word: str) -> set[str]:
    """Keys that a word shares with its inflections and misspellings. Anything with a digit must match exactly.

    >>> [bool(_forms("fired") & _forms(other)) for other in ("fierd", "firing", "fird", "otter")]
    [True, True, True, False]
    """
    if len(word) < 4 or not word.isalpha():
        return {word}
    word = word[:_MAX_WORD_LETTERS]
    return {word, _SUFFIX.sub("", word)[:_STEM_LETTERS], *(word[:i] + word[i + 1 :] for i in range(1, len(word)))}


def match_states(query: Tensor, rarity: Tensor, text: Tensor, real: Tensor) -> Tensor:
    """Compare a query with a document by cosine: token by token, and as a whole.

    Args:
        query: Shape (windows, query tokens, width).
        rarity: Each query token's weight, summing to 1 and 0 on padding: shape (windows, query tokens).
        text: Zero on padding, shape (windows, text tokens, width).
        real: True on the document's real tokens, shape (windows, text tokens).

    Returns:
        The weighted mean of each query token's best cosine, and the cosine of the two means: shape (windows, 2).

    >>> query, text = torch.eye(2)[None], torch.tensor([[[2.0, 0.0]]])
    >>> match_states(query, torch.tensor([[3 / 7, 4 / 7]]), text, torch.tensor([[True]]))
    tensor([[0.4286, 0.6000]])
    """
    query, text = functional.normalize(query, dim=-1), functional.normalize(text, dim=-1)
    best = (query @ text.mT).masked_fill(~real[:, None], -1).amax(dim=-1)
    whole = torch.cosine_similarity((query * rarity[..., None]).sum(dim=1), text.sum(dim=1), dim=-1)
    return torch.stack([(best * rarity).sum(dim=1), whole], dim=1)
