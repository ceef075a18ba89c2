"""Teaching a step's attention to point at the evidence, which pruning and the heat map read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.data.examples import Example
from rag_filters.filtering.attention import token_ends, token_words
from rag_filters.filtering.focused.step import CrossAttentionStep, StepInput
from rag_filters.text.cleaning import clean
from rag_filters.text.lines import Span
from rag_filters.text.segments import split
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.encoding import ListEncoder
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.marked import Marked
from rag_filters_training.relevance.recipe import Source

_HEADS = 4
_EPOCHS = 5
_BATCH = 16
_DROPOUT, _RATE, _DECAY = 0.3, 3e-3, 1.0


class _Sample(NamedTuple):
    """A document of one window.

    Attributes:
        seen: Its states.
        members: True where a segment owns a token, shape (segments, tokens).
        shares: Each segment's share of the evidence's tokens, shape (segments,).
    """

    seen: StepInput
    members: Tensor
    shares: Tensor


def fit_evidence(
    step: CrossAttentionStep, encoder: ListEncoder, documents: Sequence[Marked], track: Track
) -> CrossAttentionStep:
    """The same step with evidence probes. Attention is asked to cover all of the evidence, evenly by its length."""
    samples = [one for document in track(documents, "Encoding") if (one := _sample(document, step, encoder))]
    if not samples:
        raise ValueError("No relevant document holds one of its row's answers, so there is no evidence to learn.")
    return _descend(step, samples, track)


def _descend(step: CrossAttentionStep, samples: Sequence[_Sample], track: Track) -> CrossAttentionStep:
    torch.manual_seed(0)
    probes = 0.01 * torch.randn(step.text_probes.shape[0], _HEADS)
    taught = CrossAttentionStep(step.state_dict() | {"evidence_probes": probes})
    optimizer = torch.optim.AdamW([taught.get_parameter("evidence_probes")], lr=_RATE, weight_decay=_DECAY)
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(samples)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in track(batches, "Fitting"):
        for seen, members, shares in (samples[i] for i in batch):
            noisy = replace(seen, text=seen.text * functional.dropout(torch.ones(seen.text.shape[1]), _DROPOUT))
            (-shares @ taught.attention(noisy).masked_fill(~members, -1e4).logsumexp(dim=1)).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return taught


def _sample(document: Marked, step: CrossAttentionStep, encoder: ListEncoder) -> _Sample | None:
    example, text = Example(document.query, (document.passage,), (True,)), document.passage.text
    (window, *more), _ = encoder.cut(example)
    ends = token_ends(encoder.vocabulary.letters(window.ids[window.text]), clean(text))
    starts, owners = token_words(text, ends)
    places = torch.tensor(np.where(ends > 0, np.array(starts)[owners], -1))

    def inside(spans: Iterable[Span]) -> Tensor:
        return torch.stack([(start <= places) & (places < end) for start, end in spans])

    members = inside((one.start, one.end) for one in split(text))
    counts = (members & inside(document.spans).any(dim=0)).sum(dim=1)
    if more or not counts.any():
        return None
    return _Sample(
        encoder.read(TrainingList(example, Source("evidence", 1)), step).windows, members, counts / counts.sum()
    )
