"""The trained cross-attention head, which takes the decoder's place in query-focused CODE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.filtering.windows import Window
from rag_filters.models.encoder import Packing
from rag_filters.models.tokenizer import Tokenizer

# A logit further from zero than this says no more about answerability.
_MAX_LOGIT = 8.0
# A cross-encoder's logit is divided by this, to vary about as much as the attention's outputs.
_LOGIT_RANGE = 5.0
_EVIDENCE_PROBES = 4


def unit_scale(states: Tensor) -> Tensor:
    """Give each token's state a root mean square of 1, in fp32. Shape (tokens, width)."""
    return functional.rms_norm(states.float(), states.shape[-1:], eps=1e-7)


@dataclass(frozen=True)
class HeadInput:
    """The head's input for a batch of windows.

    Attributes:
        text: Standardised last states of the documents' tokens, end to end: shape (text tokens, width).
        text_packing: Which rows of `text` belong to each window.
        query: The same for the queries' tokens: shape (query tokens, width).
        query_packing: Which rows of `query` belong to each window.
        matches: Further features, shape (windows, features): a cross-encoder's own logit, or else none.
    """

    text: Tensor
    text_packing: Packing
    query: Tensor
    query_packing: Packing
    matches: Tensor


class AttentionHead(nn.Module):
    """Turns the encoder's states of a (query, window) pair into one logit.

    Learned vectors, the probes, attend over the document's tokens, and each gives log mean exp(logit): CODE's inner
    mean before normalisation, with alpha folded in. Others attend over the query's tokens, which have read the
    document, and give a value. One linear layer joins them.

    `evidence_probes` attend to where in the document the answer is. They change no score.

    `answer_weights` judge whether the window shows that the query has an answer. They read the logit, the states that
    the score attended to, and the query's states, which tell a question from a search that no sentence answers.

    An older head may lack `evidence_probes` or `answer_weights`.
    """

    mean: Tensor
    deviation: Tensor
    text_probes: Tensor
    query_probes: Tensor
    query_values: Tensor
    head_weights: Tensor
    match_weights: Tensor
    bias: Tensor

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        """Take the tensors that `initial` describes."""
        super().__init__()
        for name, tensor in sorted(weights.items()):  # safetensors loads them in no fixed order.
            self.register_parameter(name, nn.Parameter(tensor, requires_grad=name not in ("mean", "deviation")))

    @classmethod
    def initial(cls, mean: Tensor, deviation: Tensor, probes: int, own_logit: bool = False) -> "AttentionHead":
        """An untrained head, for states with this mean and standard deviation, each of shape (1, width).

        With `own_logit` it is for a cross-encoder, and starts by following that model's logit. Answerability starts as
        the score.
        """
        width = mean.shape[1]
        counts = dict.fromkeys(("text_probes", "query_probes", "query_values"), probes)
        vectors = {n: 0.01 * torch.randn(width, k) for n, k in (counts | {"evidence_probes": _EVIDENCE_PROBES}).items()}
        joining = {
            "head_weights": (2 * torch.rand(2 * probes) - 1) / (2 * probes) ** 0.5,
            "match_weights": torch.full((int(own_logit),), _LOGIT_RANGE / 2),
            "bias": torch.zeros(1),
            "answer_weights": functional.pad(torch.ones(1), (1, 1 + 2 * width)),
        }
        return cls({"mean": mean, "deviation": deviation, **vectors, **joining})

    def to_bytes(self) -> bytes:
        """The content of a safetensors file."""
        return safetensors.torch.save(self.state_dict())

    def read(
        self, windows: Sequence[Window], states: Sequence[Tensor], tokenizer: Tokenizer, logits: Tensor | None = None
    ) -> HeadInput:
        """Split the states into the document's and the query's, and standardise them.

        Args:
            windows: The batch.
            states: For each layer, lowest first, the windows' states at `unit_scale`: shape (tokens, width).
            tokenizer: The encoder's tokenizer.
            logits: The encoder's own logit for each window, if it is a cross-encoder.
        """
        device = self.mean.device
        text_rows, text_packing = locate(windows, [window.text for window in windows], device)
        query_rows, query_packing = locate(windows, [window.query for window in windows], device)
        text, query = (
            (states[-1].index_select(0, rows) - self.mean[-1]) / self.deviation[-1] for rows in (text_rows, query_rows)
        )
        matches = text.new_zeros(len(windows), 0) if logits is None else logits[:, None] / _LOGIT_RANGE
        return HeadInput(text, text_packing, query, query_packing, matches)

    def forward(self, batch: HeadInput) -> Tensor:
        """One logit for each window, shape (windows,)."""
        mask = batch.text_packing.mask[..., None]
        logits = batch.text_packing.pad(batch.text @ self.text_probes).masked_fill(~mask, -torch.inf)
        attended = logits.logsumexp(dim=1) - mask.sum(dim=1).log()

        projection = torch.cat([self.query_probes, self.query_values], dim=1)
        logits, values = batch.query_packing.pad(batch.query @ projection).chunk(2, dim=-1)
        attention = logits.masked_fill(~batch.query_packing.mask[..., None], -torch.inf).softmax(dim=1)
        heads = torch.cat([attended, (attention * values).sum(dim=1)], dim=1)
        return heads @ self.head_weights + (batch.matches - 0.4) @ self.match_weights + self.bias

    def attention(self, batch: HeadInput) -> Tensor:
        """The log of each document token's share of its window's attention: shape (windows, longest).

        A head with no evidence probes gives the attention that makes its score.
        """
        probes = getattr(self, "evidence_probes", None)
        return (
            self._score_attention(batch)
            if probes is None
            else _mix_probes(batch, probes, probes.new_ones(probes.shape[1]))
        )

    def answers(self, batch: HeadInput, logits: Tensor) -> Tensor | None:
        """For windows with these logits, the log odds that the query has an answer. None if it never learned that."""
        weights = getattr(self, "answer_weights", None)
        return None if weights is None else self.answer_features(batch, logits) @ weights

    def answer_features(self, batch: HeadInput, logits: Tensor) -> Tensor:
        """A constant, the logit, how narrow the attention is, and two mean states: shape (windows, 3 + 2 * width)."""
        log_attention = self._score_attention(batch)
        narrowness = (log_attention.exp() * log_attention).sum(dim=1) + batch.text_packing.mask.sum(dim=1).log()
        attended = (log_attention.exp()[:, None] @ batch.text_packing.pad(batch.text))[:, 0]
        query = batch.query_packing.pad(batch.query).sum(dim=1) / batch.query_packing.mask.sum(dim=1, keepdim=True)
        scalars = torch.stack([torch.ones_like(logits), logits.clamp(-_MAX_LOGIT, _MAX_LOGIT), narrowness], dim=1)
        return torch.cat([scalars, attended, query], dim=1)

    def _score_attention(self, batch: HeadInput) -> Tensor:
        """The log attention of the text probes, mixed by their weights. Only those that raise the score count."""
        return _mix_probes(batch, self.text_probes, self.head_weights[: self.text_probes.shape[1]].clamp(min=1e-6))


def _mix_probes(batch: HeadInput, probes: Tensor, weights: Tensor) -> Tensor:
    """The log of the weighted mean of the probes' attention over the document's tokens."""
    logits = batch.text_packing.pad(batch.text @ probes).masked_fill(~batch.text_packing.mask[..., None], -1e4)
    return (logits.log_softmax(dim=1) + (weights / weights.sum()).log()).logsumexp(dim=-1)


def locate(windows: Sequence[Window], parts: Sequence[slice], device: torch.device) -> tuple[Tensor, Packing]:
    """Where one part of each window lies among the batch's tokens."""
    positions = torch.arange(sum(len(window.ids) for window in windows)).split([len(w.ids) for w in windows])
    selected = [indices[part] for indices, part in zip(positions, parts, strict=True)]
    return torch.cat(selected).to(device), Packing([len(indices) for indices in selected], device)
