"""Query-free CODE, the paper's method: summarize the documents together, and read the cross-attention on each."""

import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rag_filters.filtering.attention import token_ends
from rag_filters.filtering.scoring import Document, QueryFreeSettings, Reading, ScoringRequest, query_free_scores
from rag_filters.models.adapters import Adapter
from rag_filters.models.hub import read_model_type
from rag_filters.models.int8 import float_format
from rag_filters.models.loading import decoder_start, load_writer
from rag_filters.models.process import forward_pass
from rag_filters.models.tokenizer import Tokenizer, token_rarity

# The method was trained and measured on four documents an input.
_PIECES_PER_GROUP = 4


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
    """p(y), with add-one smoothing in which all unseen n-grams count as one extra type. With no counts it is 1.

    >>> Frequencies({"7": 3, "9": 2, "7 9": 2}, ngram=1).of([7, 8])
    [0.5, 0.125]
    """

    def __init__(self, counts: Mapping[str, int], ngram: int) -> None:
        """Keep the n-grams of one length. `counts` may hold both unigrams and bigrams."""
        self._ngram = ngram
        self._counts = {key: count for key, count in counts.items() if key.count(" ") == ngram - 1}
        self._total = sum(self._counts.values()) + len(self._counts) + 1

    def of(self, summary: Sequence[int]) -> list[float]:
        """The frequency of each token of a summary."""
        return [(self._counts.get(key, 0) + 1) / self._total for key in ngram_keys(summary, self._ngram)]


class Piece(NamedTuple):
    """A whole document or a part of one, as token ids, and where in the document they start."""

    document: int
    ids: Tensor
    start: int = 0


class InputLayout:
    """The prompt, the separators and the closing token of one model's inputs."""

    def __init__(self, tokenizer: Tokenizer, settings: QueryFreeSettings, task_prefix: str, positions: int) -> None:
        """`task_prefix` is used if the settings have no prompt. `positions` is the model's input limit, or 0."""
        prompt = task_prefix if settings.prompt is None else settings.prompt
        self._before = tokenizer.opening + tokenizer.encode(prompt)
        self._closing = tokenizer.closing
        self._anchored = settings.anchored
        self.separator = tokenizer.closing if settings.separated else []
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
        anchor_index = anchor(ids, owners)
        return [owner in (-1, anchor_index) for owner in owners]


def anchor(ids: list[int], owners: list[int]) -> int:
    """The document that shares the most rare tokens with the others.

    Similarities are cubed, so that one close match outweighs many loose ones.

    >>> anchor([700, 700, 900, 900, 950], [0, 1, 1, 2, 3])
    1
    """
    tokens, inverse = torch.tensor(ids).unique(return_inverse=True)
    counts = torch.stack([torch.bincount(inverse[mask], minlength=len(tokens)) for mask in membership(owners)])
    vectors = torch.nn.functional.normalize(counts.log1p() * torch.tensor(list(map(token_rarity, tokens.tolist()))))
    return int(((vectors @ vectors.T).fill_diagonal_(0) ** 3).sum(dim=1).argmax())


def membership(owners: Sequence[int]) -> Tensor:
    """True where a document owns a token, shape (documents, tokens)."""
    return torch.tensor(owners) == torch.arange(max(owners) + 1)[:, None]


def group_pieces(documents: Sequence[Tensor], room: int, gap: int = 0) -> list[list[Piece]]:
    """Arrange documents into inputs of at most `room` tokens, with `gap` more between each two, losing none.

    A list that fits is one group, in order. Otherwise long documents are cut into pieces, which are spread over
    groups of similar size: attention sums to 1 in each, so a short group would inflate its scores.
    """
    pieces = [Piece(index, ids) for index, ids in enumerate(documents) if len(ids)]
    if sum(len(piece.ids) + gap for piece in pieces) - gap <= room:
        return [pieces] if pieces else []
    size = room // _PIECES_PER_GROUP
    pieces = [
        Piece(index, ids[positions], int(positions[0]))
        for index, ids, _ in pieces
        for positions in torch.arange(len(ids)).tensor_split(-(-len(ids) // size))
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


class Seq2Seq:
    """Wraps a Hugging Face sequence-to-sequence model. Threads may share it."""

    def __init__(self, model: Any) -> None:
        """Take ownership of a model. Only its decoder needs the slow attention that returns weights."""
        self.model = model.eval()
        self.start = decoder_start(model)
        is_t5 = model.config.model_type == "t5"
        self.depth: int = model.config.num_decoder_layers if is_t5 else model.config.decoder_layers
        self.positions: int = 0 if is_t5 else model.config.max_position_embeddings
        self.task_prefix = "summarize:" if is_t5 else ""
        self.device: torch.device = model.device
        decoder = model.get_decoder()
        decoder.config = type(decoder.config).from_dict(decoder.config.to_dict(), attn_implementation="eager")
        for module in decoder.modules():
            if hasattr(module, "config"):
                module.config = decoder.config

    def check_layer(self, layer: int) -> None:
        """Require a decoder layer that exists."""
        if not -self.depth <= layer < self.depth:
            raise ValueError(f"layer={layer} does not exist: the decoder has {self.depth} layers.")

    def attend(
        self, ids: list[int], visible: list[bool], longest: int, controls: Collection[int]
    ) -> tuple[list[int], Tensor]:
        """Summarize greedily, then feed the summary back once.

        Args:
            ids: The encoder's input.
            visible: Which of its tokens the summary is written from.
            longest: The most tokens to write.
            controls: Control tokens, which are no part of a summary.

        Returns:
            The summary's tokens, and the attention with which each was written, averaged over heads:
            shape (layers, summary tokens, input tokens).
        """
        model = self.model
        encoded = model.get_encoder()(input_ids=torch.tensor([ids], device=model.device))
        end = model.config.eos_token_id
        written = model.generate(
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor([self.start], device=model.device),
            attention_mask=torch.tensor([visible], dtype=torch.long, device=model.device),
            do_sample=False,
            num_beams=1,
            min_length=len(self.start) + 1,
            max_length=len(self.start) + longest,
            suppress_tokens=[token for token in controls if token != end],
        )
        summary = [token for token in written[0, len(self.start) :].tolist() if token != end]
        output = model.get_decoder()(
            input_ids=written[:, : len(self.start) + len(summary) - 1],
            encoder_hidden_states=encoded.last_hidden_state,
            output_attentions=True,
            use_cache=False,
        )
        layers = [layer[0, :, len(self.start) - 1 :].float().mean(dim=0) for layer in output.cross_attentions]
        return summary, torch.stack(layers)


def load_seq2seq(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Seq2Seq:
    """Read a Hugging Face folder, and merge an adapter into it. Attention is read in floats, never in int8."""
    read_model_type(folder, str(folder))
    return Seq2Seq(load_writer(folder, device, float_format(dtype), adapter))


class QueryFreeScorer:
    """Scores each document by the paper's r."""

    def __init__(self, summarizer: Seq2Seq, tokenizer: Tokenizer, settings: QueryFreeSettings) -> None:
        """Check the settings against the model."""
        summarizer.check_layer(settings.layer)
        self.tokenizer = tokenizer
        self.settings = settings
        self.batch_tokens = 1  # Lists share no forward pass.
        self._summarizer = summarizer
        self._frequencies = Frequencies(settings.counts, settings.ngram)
        self._layout = InputLayout(tokenizer, settings, summarizer.task_prefix, summarizer.positions)

    def notes(self, request: ScoringRequest) -> list[str]:
        """No warnings, because this scorer never truncates its input."""
        return []

    def read(self, requests: Sequence[ScoringRequest], check: Callable[[], None] = lambda: None) -> list[list[Reading]]:
        """The r of every document of every list."""
        return [self._read(request.documents, check) if request.documents else [] for request in requests]

    def scores(self, raw: Sequence[float], relative: bool) -> list[float]:
        """Map one list's r to [0, 1]. It always depends on the list."""
        return query_free_scores(raw, self.settings)

    def _read(self, documents: Sequence[Document], check: Callable[[], None]) -> list[Reading]:
        texts = [f"{heading}: {text}" if heading else text for heading, text in documents]
        tokens = [torch.tensor(self.tokenizer.encode(text), dtype=torch.int32) for text in texts]
        groups = group_pieces(tokens, self._layout.room, len(self._layout.separator))
        scores = torch.cat([self._score_group(group, check) for group in groups]).cpu()
        pieces = [piece for group in groups for piece in group]
        weights = [torch.zeros(len(ids)) for ids in tokens]
        for piece, piece_scores in zip(pieces, scores.split([len(piece.ids) for piece in pieces]), strict=True):
            weights[piece.document][piece.start : piece.start + len(piece_scores)] = piece_scores
        return [
            Reading(values.mean().item(), token_ends(self.tokenizer.letters(text), document.text), values.numpy())
            for document, text, values in zip(documents, texts, weights, strict=True)
        ]

    def _score_group(self, group: Sequence[Piece], check: Callable[[], None]) -> Tensor:
        """The score of each token of the pieces."""
        check()
        settings = self.settings
        ids, owners = self._layout.join([piece.ids.tolist() for piece in group])
        visible = self._layout.written_from(ids, owners)
        with forward_pass(self._summarizer.device.type):
            summary, layers = self._summarizer.attend(ids, visible, settings.summary_tokens, self.tokenizer.control_ids)
            frequencies = torch.tensor(self._frequencies.of(summary), device=layers.device)
            in_pieces = membership(owners).any(dim=0).nonzero()[:, 0].to(layers.device)
            return token_scores(layers[settings.layer], frequencies, settings.alpha, settings.beta)[in_pieces]
