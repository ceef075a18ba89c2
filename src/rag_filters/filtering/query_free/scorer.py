"""Query-free CODE: summarize the documents together, and see which of them the summary attends to."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rag_filters.filtering.attention import token_ends
from rag_filters.filtering.query_free.formula import Frequencies, token_scores
from rag_filters.filtering.query_free.inputs import InputLayout, Piece, group_pieces, membership
from rag_filters.filtering.query_free.settings import QueryFreeSettings
from rag_filters.filtering.scorer import Document, Reading, Request
from rag_filters.filtering.scores import query_free_scores
from rag_filters.models.process import forward_pass
from rag_filters.models.seq2seq import Seq2Seq
from rag_filters.models.vocabulary import Vocabulary


class QueryFreeScorer:
    """Scores each document by the paper's r."""

    def __init__(self, summarizer: Seq2Seq, vocabulary: Vocabulary, settings: QueryFreeSettings) -> None:
        """Check the settings against the model."""
        summarizer.check_layer(settings.layer)
        self.vocabulary = vocabulary
        self.settings = settings
        self.batch_tokens = 1  # Lists share no forward pass.
        self._summarizer = summarizer
        self._frequencies = Frequencies(settings.counts, settings.ngram)
        self._layout = InputLayout(vocabulary, settings, summarizer.task_prefix, summarizer.positions)

    def notes(self, request: Request) -> list[str]:
        """Nothing is ever left out."""
        return []

    def read(self, requests: Sequence[Request], check: Callable[[], None] = lambda: None) -> list[list[Reading]]:
        """The r of every document of every list."""
        return [self._read(request.documents, check) if request.documents else [] for request in requests]

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's r to [0, 1]. It always depends on the list."""
        return query_free_scores(raw, self.settings)

    def _read(self, documents: Sequence[Document], check: Callable[[], None]) -> list[Reading]:
        texts = [f"{heading}: {text}" if heading else text for heading, text in documents]
        tokens = [torch.tensor(self.vocabulary.encode(text), dtype=torch.int32) for text in texts]
        groups = group_pieces(tokens, self._layout.room, len(self._layout.separator))
        scores = torch.cat([self._score_group(group, check) for group in groups]).cpu()
        pieces = [piece for group in groups for piece in group]
        weights = [torch.zeros(len(own)) for own in tokens]
        for piece, some in zip(pieces, scores.split([len(piece.ids) for piece in pieces]), strict=True):
            weights[piece.document][piece.start : piece.start + len(some)] = some
        return [
            Reading(own.mean().item(), token_ends(self.vocabulary.letters(text), document.text), own.numpy())
            for document, text, own in zip(documents, texts, weights, strict=True)
        ]

    def _score_group(self, group: Sequence[Piece], check: Callable[[], None]) -> Tensor:
        """The score of each token of the pieces."""
        check()
        settings = self.settings
        ids, owners = self._layout.join([piece.ids.tolist() for piece in group])
        visible = self._layout.written_from(ids, owners)
        with forward_pass(self._summarizer.device.type):
            summary, layers = self._summarizer.attend(
                ids, visible, settings.summary_tokens, self.vocabulary.control_ids
            )
            frequencies = torch.tensor(self._frequencies.of(summary), device=layers.device)
            owned = membership(owners).any(dim=0).nonzero()[:, 0].to(layers.device)
            return token_scores(layers[settings.layer], frequencies, settings.alpha, settings.beta)[owned]
