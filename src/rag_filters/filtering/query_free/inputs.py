"""Laying documents end to end as a summarizer's input. Training, tuning and scoring share this layout."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rag_filters.filtering.query_free.settings import QueryFreeSettings
from rag_filters.models.vocabulary import Vocabulary, token_rarity

# The method was trained and measured on four documents an input.
_PIECES_IN_A_GROUP = 4


class Piece(NamedTuple):
    """A whole document or a part of one, as token ids, and where in the document they start."""

    document: int
    ids: Tensor
    start: int = 0


class InputLayout:
    """The prompt, the separators and the closing token of one model's inputs."""

    def __init__(self, vocabulary: Vocabulary, settings: QueryFreeSettings, task_prefix: str, positions: int) -> None:
        """Take the model's own prefix, for settings that have no prompt, and its limit, or 0 if it has none."""
        prompt = task_prefix if settings.prompt is None else settings.prompt
        self._before = vocabulary.opening + vocabulary.encode(prompt)
        self._closing = vocabulary.closing
        self._anchored = settings.anchored
        self.separator = vocabulary.closing if settings.separated else []
        limit = min(settings.input_tokens, positions or settings.input_tokens)
        self.room = limit - len(self._before) - len(self._closing)

    def join(self, documents: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        """The input's token ids, and for each the index of the document that owns it, or -1."""
        ids, owners = list(self._before), [-1] * len(self._before)
        for index, document in enumerate(documents):
            after = self.separator if index + 1 < len(documents) else self._closing
            ids += document + after
            owners += [index] * len(document) + [-1] * len(after)
        return ids, owners

    def written_from(self, ids: list[int], owners: list[int]) -> list[bool]:
        """The tokens that the decoder may see while it writes. It sees all of them when the summary is fed back."""
        if not self._anchored:
            return [True] * len(ids)
        chosen = anchor(ids, owners)
        return [owner in (-1, chosen) for owner in owners]


def anchor(ids: list[int], owners: list[int]) -> int:
    """The document that shares most rare tokens with the others. Cubes let one close tie outweigh many loose ones.

    >>> anchor([700, 700, 900, 900, 950], [0, 1, 1, 2, 3])
    1
    """
    tokens, kinds = torch.tensor(ids).unique(return_inverse=True)
    counts = torch.stack([torch.bincount(kinds[own], minlength=len(tokens)) for own in membership(owners)])
    vectors = torch.nn.functional.normalize(counts.log1p() * torch.tensor(list(map(token_rarity, tokens.tolist()))))
    return int(((vectors @ vectors.T).fill_diagonal_(0) ** 3).sum(dim=1).argmax())


def membership(owners: Sequence[int]) -> Tensor:
    """True where a document owns a token, shape (documents, tokens)."""
    return torch.tensor(owners) == torch.arange(max(owners) + 1)[:, None]


def group_pieces(documents: Sequence[Tensor], room: int, gap: int = 0) -> list[list[Piece]]:
    """Arrange documents into inputs of at most `room` tokens, with `gap` more between each two, losing none.

    A list that fits is one group, in order. Otherwise long documents are cut into pieces, which are dealt
    into groups of about one size: attention sums to 1 in each, so a short group would inflate its scores.
    """
    pieces = [Piece(index, ids) for index, ids in enumerate(documents) if len(ids)]
    if sum(len(piece.ids) + gap for piece in pieces) - gap <= room:
        return [pieces] if pieces else []
    size = room // _PIECES_IN_A_GROUP
    pieces = [
        Piece(index, ids[places], int(places[0]))
        for index, ids, _ in pieces
        for places in torch.arange(len(ids)).tensor_split(-(-len(ids) // size))
    ]
    total = sum(len(piece.ids) + gap for piece in pieces)
    # With this many groups, the emptiest always has room for one more piece.
    groups: list[list[Piece]] = [[] for _ in range(-(-total // (room - size)))]
    loads = [(0, number) for number in range(len(groups))]
    for piece in pieces:
        load, number = loads[0]
        groups[number].append(piece)
        heapq.heapreplace(loads, (load + len(piece.ids) + gap, number))
    return groups
