"""Query-free CODE: summarize the documents together, and see which of them the summary attends to."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rag_filters.filtering.code import Frequencies, code_scores
from rag_filters.filtering.scoring import Document, Request
from rag_filters.filtering.settings import SummarySettings
from rag_filters.models.process import forward_pass
from rag_filters.models.summarizer import Summarizer
from rag_filters.models.vocabulary import Vocabulary

# The method was trained and measured on four documents an input.
_PIECES_IN_A_GROUP = 4


class Piece(NamedTuple):
    """A whole document or a part of one, as token ids."""

    document: int
    ids: Tensor


class SummaryScorer:
    """Scores each document by the paper's r."""

    def __init__(self, summarizer: Summarizer, vocabulary: Vocabulary, settings: SummarySettings) -> None:
        """Check the settings against the model."""
        if not -summarizer.depth <= settings.layer < summarizer.depth:
            raise ValueError(f"layer={settings.layer} does not exist: the decoder has {summarizer.depth} layers.")
        self.vocabulary = vocabulary
        self.settings = settings
        self._summarizer = summarizer
        self._frequencies = Frequencies(settings.counts, settings.ngram)
        prompt = summarizer.task_prefix if settings.prompt is None else settings.prompt
        self._before = vocabulary.opening + vocabulary.encode(prompt)
        limit = min(settings.input_tokens, summarizer.positions or settings.input_tokens)
        self._room = limit - len(self._before) - len(vocabulary.closing)

    def raw_scores(self, requests: Sequence[Request]) -> list[list[float]]:
        """The r of every document of every list."""
        return [self._score(request.documents) if request.documents else [] for request in requests]

    def _score(self, documents: Sequence[Document]) -> list[float]:
        texts = (f"{heading}: {text}" if heading else text for heading, text in documents)
        tokens = [torch.tensor(self.vocabulary.encode(text), dtype=torch.int32) for text in texts]
        groups = group_pieces(tokens, self._room)
        scores = torch.cat([self._score_group(group) for group in groups]).tolist()
        # r is a mean over a document's tokens, so its pieces count by their length.
        totals = [0.0] * len(documents)
        for piece, score in zip((piece for group in groups for piece in group), scores, strict=True):
            totals[piece.document] += score * len(piece.ids) / len(tokens[piece.document])
        return totals

    def _score_group(self, group: Sequence[Piece]) -> Tensor:
        settings, closing = self.settings, self.vocabulary.closing
        ids = self._before + [token for piece in group for token in piece.ids.tolist()] + closing
        owners = [-1] * len(self._before) + [i for i, piece in enumerate(group) for _ in range(len(piece.ids))]
        membership = torch.tensor(owners + [-1] * len(closing)) == torch.arange(len(group))[:, None]
        with forward_pass(self._summarizer.device.type):
            summary, attention = self._summarizer.attend(
                ids, settings.layer, settings.summary_tokens, self.vocabulary.control_ids
            )
            frequencies = torch.tensor(self._frequencies.of(summary), device=attention.device)
            return code_scores(attention, frequencies, membership.to(attention.device), settings.alpha, settings.beta)


def group_pieces(documents: Sequence[Tensor], room: int) -> list[list[Piece]]:
    """Arrange documents into inputs of at most `room` tokens, losing none.

    A list that fits is one group, in order. Otherwise long documents are cut into pieces, which are dealt
    into groups of about one size: attention sums to 1 in each, so a short group would inflate its scores.
    """
    total = sum(map(len, documents))
    pieces = [Piece(index, ids) for index, ids in enumerate(documents) if len(ids)]
    if total <= room:
        return [pieces] if pieces else []
    size = room // _PIECES_IN_A_GROUP
    pieces = [Piece(index, part) for index, ids in pieces for part in ids.tensor_split(-(-len(ids) // size))]
    # With this many groups, the emptiest always has room for one more piece.
    groups: list[list[Piece]] = [[] for _ in range(-(-total // (room - size)))]
    loads = [(0, number) for number in range(len(groups))]
    for piece in pieces:
        load, number = loads[0]
        groups[number].append(piece)
        heapq.heapreplace(loads, (load + len(piece.ids), number))
    return groups
