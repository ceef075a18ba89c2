"""The trained cross-attention step, which takes the decoder's place in query-focused CODE."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.filtering.windows import Window
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.vocabulary import Vocabulary, token_rarity

OVERLAP_FEATURES = 5

_STEM_LETTERS = 5
_LONGEST_WORD = 20
_ENDING = re.compile(r"(?<=...)(?:ings?|ed|es|e|s)$")
_RAREST_WORD = 6.0

# A logit further from zero than this says no more about answerability.
_SURE = 8.0
# A cross-encoder's logit is divided by this, to vary about as much as the other match features.
_LOGIT_RANGE = 5.0


def word_overlap(windows: Sequence[Window], vocabulary: Vocabulary) -> list[list[float]]:
    """Five figures for each window, with rare query words counting most.

    They are the share of the query that is found exactly, loosely and as word pairs, and the amount that
    is found and that is missing.
    """
    queries: dict[tuple[int, ...], tuple[list[str], list[float]]] = {}
    rows = []
    for window in windows:
        ids = tuple(window.ids[window.query])
        if ids not in queries:
            words = _words(vocabulary.decode(ids))
            rarities = [min(sum(map(token_rarity, vocabulary.encode(word))) / _RAREST_WORD, 1) for word in words]
            queries[ids] = words, rarities
        rows.append(_overlap(*queries[ids], _words(vocabulary.decode(window.ids[window.text]))))
    return rows


def _overlap(query: list[str], rarities: list[float], text: list[str]) -> list[float]:
    words, pairs = set(text), set(pairwise(text))
    forms = set().union(*map(_forms, words))
    exact = sum(rarity for word, rarity in zip(query, rarities, strict=True) if word in words)
    found = sum(rarity for word, rarity in zip(query, rarities, strict=True) if not forms.isdisjoint(_forms(word)))
    pair_rarities = list(map(min, pairwise(rarities)))
    paired = sum(rarity for pair, rarity in zip(pairwise(query), pair_rarities, strict=True) if pair in pairs)
    total = sum(rarities) or 1.0
    shares = [exact / total, found / total, paired / (sum(pair_rarities) + 1)]
    return [*shares, math.log1p(found) / 2, math.log1p(total - found) / 2]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _forms(word: str) -> set[str]:
    """Keys that a word shares with its inflections and misspellings. Anything with a digit must match exactly.

    >>> [bool(_forms("fired") & _forms(other)) for other in ("fierd", "firing", "fird", "otter")]
    [True, True, True, False]
    """
    if len(word) < 4 or not word.isalpha():
        return {word}
    word = word[:_LONGEST_WORD]
    return {word, _ENDING.sub("", word)[:_STEM_LETTERS], *(word[:i] + word[i + 1 :] for i in range(1, len(word)))}


def unit_scale(states: Tensor) -> Tensor:
    """Give each token's state a root mean square of 1, in fp32. Shape (tokens, width)."""
    return functional.rms_norm(states.float(), states.shape[-1:], eps=1e-7)


@dataclass(frozen=True)
class StepInput:
    """All that the learned weights see of a batch of windows.

    Attributes:
        text: Standardised last states of the documents' tokens, end to end: shape (text tokens, width).
        text_packing: Where each window's lie.
        query: The same for the queries' tokens: shape (query tokens, width).
        query_packing: Where each window's lie.
        matches: How well the query's words and states match the document's: shape (windows, features).
    """

    text: Tensor
    text_packing: Packing
    query: Tensor
    query_packing: Packing
    matches: Tensor


class CrossAttentionStep(nn.Module):
    """Turns the encoder's states of a (query, window) pair into one logit.

    Learned vectors attend over the document's tokens, and each gives log mean exp(logit): CODE's inner mean
    before normalisation, with alpha folded in. Others attend over the query's tokens and read a value. The
    query's own tokens also attend to the document, weighted by rarity as beta weights a summary's. One
    linear layer joins the three.

    A gate is a second such step, which tells wholly off-topic text from the rest and lowers only that. Teaching
    the first step to do so as well would cost it accuracy on the documents that retrievers really return.

    Further vectors, `evidence_probes`, may attend to where in the document the answer is. They change no score.

    `answer_weights` may judge whether the window shows that the query has an answer. They read the logit, what the
    score attended to, and the query's own states, which tell a question from a search that no sentence answers.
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
        """Take the tensors that `initial` describes, and those of a gate under `gate.`."""
        super().__init__()
        for name, tensor in sorted(weights.items()):  # safetensors loads them in no fixed order.
            if not name.startswith("gate."):
                self.register_parameter(name, nn.Parameter(tensor, requires_grad=name not in ("mean", "deviation")))
        gate = {name.removeprefix("gate."): tensor for name, tensor in weights.items() if name.startswith("gate.")}
        self.gate = CrossAttentionStep(gate) if gate else None

    @classmethod
    def initial(cls, mean: Tensor, deviation: Tensor, heads: int, own_logit: bool = False) -> "CrossAttentionStep":
        """An untrained step, for states with this mean and standard deviation, each of shape (layers, width).

        With `own_logit` it is for a cross-encoder, and starts by following that model's logit.
        """
        layers, width = mean.shape
        probes = {name: 0.01 * torch.randn(width, heads) for name in ("text_probes", "query_probes", "query_values")}
        leading = torch.tensor([_LOGIT_RANGE / 2]) if own_logit else torch.zeros(OVERLAP_FEATURES)
        joining = {
            "head_weights": (2 * torch.rand(2 * heads) - 1) / (2 * heads) ** 0.5,
            "match_weights": functional.pad(leading, (0, 2 * layers)),
            "bias": torch.zeros(1),
        }
        return cls({"mean": mean, "deviation": deviation, **probes, **joining})

    @classmethod
    def from_bytes(cls, data: bytes) -> "CrossAttentionStep":
        """Read a safetensors file's content."""
        return cls(safetensors.torch.load(data))

    def to_bytes(self) -> bytes:
        """The content of a safetensors file."""
        return safetensors.torch.save(self.state_dict())

    def read(
        self, windows: Sequence[Window], states: Sequence[Tensor], vocabulary: Vocabulary, logits: Tensor | None = None
    ) -> StepInput:
        """Do the part that training does not change.

        Args:
            windows: The batch.
            states: For each layer, lowest first, the windows' states at `unit_scale`: shape (tokens, width).
            vocabulary: The encoder's tokenizer.
            logits: A cross-encoder's own. They take the place of word overlap and of rarity by token id, both of
                which suit only some languages and tokenizers.
        """
        device = self.mean.device
        text_at, text_packing = _locate(windows, [window.text for window in windows], device)
        query_at, query_packing = _locate(windows, [window.query for window in windows], device)
        if logits is None:
            rarities = [token_rarity(token) for window in windows for token in window.ids[window.query]]
            rarity = query_packing.pad(torch.tensor(rarities, device=device))
            matches = [torch.tensor(word_overlap(windows, vocabulary), device=device)]
        else:
            rarity, matches = query_packing.mask.float(), [logits[:, None] / _LOGIT_RANGE]
        rarity = functional.normalize(rarity, p=1)
        for layer, mean, deviation in zip(states, self.mean, self.deviation, strict=True):
            text, query = ((layer.index_select(0, at) - mean) / deviation for at in (text_at, query_at))
            matches.append(match_states(query_packing.pad(query), rarity, text_packing.pad(text), text_packing.mask))
        return StepInput(text, text_packing, query, query_packing, torch.cat(matches, dim=1))

    def forward(self, batch: StepInput, dropout: float = 0.0) -> Tensor:
        """One logit for each window, shape (windows,). `dropout` hides that share of the states' dimensions."""

        def project(states: Tensor, packing: Packing, vectors: Tensor) -> Tensor:
            return packing.pad(states @ functional.dropout1d(vectors, dropout))

        real = batch.text_packing.mask[..., None]
        logits = project(batch.text, batch.text_packing, self.text_probes).masked_fill(~real, -torch.inf)
        attended = logits.logsumexp(dim=1) - real.sum(dim=1).log()

        both = torch.cat([self.query_probes, self.query_values], dim=1)
        logits, values = project(batch.query, batch.query_packing, both).chunk(2, dim=-1)
        attention = logits.masked_fill(~batch.query_packing.mask[..., None], -torch.inf).softmax(dim=1)
        heads = torch.cat([attended, (attention * values).sum(dim=1)], dim=1)
        logit = heads @ self.head_weights + (batch.matches - 0.4) @ self.match_weights + self.bias
        return logit if self.gate is None else logit + 2 * functional.logsigmoid(self.gate(batch, dropout))

    def attention(self, batch: StepInput) -> Tensor:
        """The log of each document token's share of its window's attention: shape (windows, longest).

        A step with no evidence probes gives the attention that makes its score.
        """
        probes = getattr(self, "evidence_probes", None)
        return (
            self._score_attention(batch) if probes is None else _mixed(batch, probes, probes.new_ones(probes.shape[1]))
        )

    def answers(self, batch: StepInput, logits: Tensor) -> Tensor | None:
        """For windows with these logits, the log odds that the query has an answer. None if it never learned that."""
        weights = getattr(self, "answer_weights", None)
        return None if weights is None else self.answer_features(batch, logits) @ weights

    def answer_features(self, batch: StepInput, logits: Tensor) -> Tensor:
        """A constant, the logit, how narrow the attention is, and two mean states: shape (windows, 3 + 2 * width)."""
        logs = self._score_attention(batch)
        narrowness = (logs.exp() * logs).sum(dim=1) + batch.text_packing.mask.sum(dim=1).log()
        attended = (logs.exp()[:, None] @ batch.text_packing.pad(batch.text))[:, 0]
        query = batch.query_packing.pad(batch.query).sum(dim=1) / batch.query_packing.mask.sum(dim=1, keepdim=True)
        figures = torch.stack([torch.ones_like(logits), logits.clamp(-_SURE, _SURE), narrowness], dim=1)
        return torch.cat([figures, attended, query], dim=1)

    def _score_attention(self, batch: StepInput) -> Tensor:
        """That of the heads which raise the score."""
        return _mixed(batch, self.text_probes, self.head_weights[: self.text_probes.shape[1]].clamp(min=1e-6))


def _mixed(batch: StepInput, probes: Tensor, weights: Tensor) -> Tensor:
    logits = batch.text_packing.pad(batch.text @ probes).masked_fill(~batch.text_packing.mask[..., None], -1e4)
    return (logits.log_softmax(dim=1) + (weights / weights.sum()).log()).logsumexp(dim=-1)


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


def _locate(windows: Sequence[Window], parts: Sequence[slice], device: torch.device) -> tuple[Tensor, Packing]:
    """Where one part of each window lies among the batch's tokens."""
    positions = torch.arange(sum(len(window.ids) for window in windows)).split([len(w.ids) for w in windows])
    chosen = [own[part] for own, part in zip(positions, parts, strict=True)]
    return torch.cat(chosen).to(device), Packing([len(own) for own in chosen], device)
