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
from rag_filters.filtering.step import CrossAttentionStep, StepInput
from rag_filters.text.cleaning import clean
from rag_filters.text.lines import Span
from rag_filters.text.segments import split
from rag_filters_training.common.workers import Track
from rag_filters_training.filter.encoding import ListEncoder
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.marked import Marked
from rag_filters_training.filter.recipe import Source

_HEADS = 4
_EPOCHS = 5
_BATCH = 16
_DROPOUT, _RATE, _DECAY = 0.3, 3e-3, 1.0


class EvidenceTarget(NamedTuple):
    """Where attention should go in a document of one window: over all of the evidence, evenly by its length.

    Attributes:
        members: True where a segment owns a token, shape (segments, tokens).
        shares: Each segment's share of the evidence's tokens, shape (segments,).
    """

    members: Tensor
    shares: Tensor

    def loss(self, attention: Tensor) -> Tensor:
        """Cross-entropy over the segments, from the window's log attention, which may be padded."""
        members, shares = (part.to(attention.device) for part in self)
        return -shares @ attention[: members.shape[1]].masked_fill(~members, -1e4).logsumexp(dim=1)


def evidence_targets(one: TrainingList, encoder: ListEncoder) -> dict[int, EvidenceTarget]:
    """Those of a list's documents that have marked evidence, by index."""
    places = {passage: at for at, passage in enumerate(one.example.passages)}
    targets = ((places[own.passage], _target(own, encoder)) for own in one.marked if own.passage in places)
    return {at: target for at, target in targets if target}


def with_evidence_probes(step: CrossAttentionStep) -> CrossAttentionStep:
    """The same step with evidence probes, which are random if it had none."""
    return CrossAttentionStep({"evidence_probes": _random_probes(step)} | step.state_dict())


def fit_evidence(
    step: CrossAttentionStep, encoder: ListEncoder, documents: Sequence[Marked], track: Track
) -> CrossAttentionStep:
    """The same step with new evidence probes."""
    found = [(_alone(document), target) for document in documents if (target := _target(document, encoder))]
    if not found:
        raise ValueError("No relevant document holds one of its row's answers, so there is no evidence to learn.")
    encoder.prepare([one for one, _ in found], track)
    return _descend(step, [(encoder.read(one, step).windows, target) for one, target in found], track)


def sharpened(step: CrossAttentionStep, factor: float) -> CrossAttentionStep:
    """The same step with its evidence logits multiplied. Above 1, attention is narrower and pruning removes more."""
    weights = step.state_dict()
    return CrossAttentionStep(weights | {"evidence_probes": weights["evidence_probes"] * factor})


def _random_probes(step: CrossAttentionStep) -> Tensor:
    return 0.01 * torch.randn(step.text_probes.shape[0], _HEADS)


def _descend(
    step: CrossAttentionStep, samples: Sequence[tuple[StepInput, EvidenceTarget]], track: Track
) -> CrossAttentionStep:
    torch.manual_seed(0)
    taught = CrossAttentionStep(step.state_dict() | {"evidence_probes": _random_probes(step)})
    optimizer = torch.optim.AdamW([taught.get_parameter("evidence_probes")], lr=_RATE, weight_decay=_DECAY)
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(samples)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in track(batches, "Fitting"):
        for seen, target in (samples[i] for i in batch):
            noisy = replace(seen, text=seen.text * functional.dropout(torch.ones(seen.text.shape[1]), _DROPOUT))
            target.loss(taught.attention(noisy)[0]).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return taught


def _alone(document: Marked) -> TrainingList:
    return TrainingList(Example(document.query, (document.passage,), (True,)), Source("evidence", 1))


def _target(document: Marked, encoder: ListEncoder) -> EvidenceTarget | None:
    (window, *more), _ = encoder.cut(_alone(document).example)
    if more:
        return None
    text = document.passage.text
    letters = encoder.vocabulary.letters(encoder.cutter.parts(clean(document.passage.heading), clean(text))[1])
    letters = np.pad(letters, (window.heading, 0))
    ends = token_ends(letters, clean(text))
    starts, owners = token_words(text, ends)
    places = torch.tensor(np.where(ends > 0, np.array(starts)[owners], -1))

    def inside(spans: Iterable[Span]) -> Tensor:
        return torch.stack([(start <= places) & (places < end) for start, end in spans])

    members = inside((one.start, one.end) for one in split(text))
    counts = (members & inside(document.spans).any(dim=0)).sum(dim=1)
    return EvidenceTarget(members, counts / counts.sum()) if counts.any() else None
