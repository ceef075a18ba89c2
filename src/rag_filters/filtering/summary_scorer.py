"""Query-free CODE: summarize the documents together, and see which of them the summary attends to."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rag_filters.filtering.code import Frequencies, code_scores
from rag_filters.filtering.scoring import Document, Request
from rag_filters.filtering.settings import SummarySettings
from rag_filters.filtering.summary_inputs import InputLayout, Piece, group_pieces, membership
from rag_filters.models.process import forward_pass
from rag_filters.models.summarizer import Summarizer
from rag_filters.models.vocabulary import Vocabulary


class SummaryScorer:
    """Scores each document by the paper's r."""

    def __init__(self, summarizer: Summarizer, vocabulary: Vocabulary, settings: SummarySettings) -> None:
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

    def raw_scores(self, requests: Sequence[Request], check: Callable[[], None] = lambda: None) -> list[list[float]]:
        """The r of every document of every list."""
        return [self._score(request.documents, check) if request.documents else [] for request in requests]

    def _score(self, documents: Sequence[Document], check: Callable[[], None]) -> list[float]:
        texts = (f"{heading}: {text}" if heading else text for heading, text in documents)
        tokens = [torch.tensor(self.vocabulary.encode(text), dtype=torch.int32) for text in texts]
        groups = group_pieces(tokens, self._layout.room, len(self._layout.separator))
        scores = torch.cat([self._score_group(group, check) for group in groups]).tolist()
        # r is a mean over a document's tokens, so its pieces count by their length.
        totals = [0.0] * len(documents)
        for piece, score in zip((piece for group in groups for piece in group), scores, strict=True):
            totals[piece.document] += score * len(piece.ids) / len(tokens[piece.document])
        return totals

    def _score_group(self, group: Sequence[Piece], check: Callable[[], None]) -> Tensor:
        check()
        settings = self.settings
        ids, owners = self._layout.join([piece.ids.tolist() for piece in group])
        visible = self._layout.written_from(ids, owners)
        with forward_pass(self._summarizer.device.type):
            summary, layers = self._summarizer.attend(
                ids, visible, settings.summary_tokens, self.vocabulary.control_ids
            )
            frequencies = torch.tensor(self._frequencies.of(summary), device=layers.device)
            owned = membership(owners).to(layers.device)
            return code_scores(layers[settings.layer], frequencies, owned, settings.alpha, settings.beta)
