"""A filter's adapter and head while they train: how they read a list, and their loss."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from random import Random
from typing import Any, cast
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.data.examples import Example
from rag_filters.filtering.attention import token_ends, token_words
from rag_filters.filtering.head import AttentionHead, HeadInput, unit_scale
from rag_filters.filtering.scoring import FocusedSettings, Windowing
from rag_filters.filtering.stored import StoredFilter
from rag_filters.filtering.windows import Window, WindowCutter
from rag_filters.models.cross_encoders import PairEncoder, encode, frame_of, load_pair_encoder
from rag_filters.models.devices import choose_dtype, fastest_float
from rag_filters.models.encoder import Encoder, Packing, load_encoder
from rag_filters.models.files import read_json
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.lines import Span
from rag_filters.text.segments import split
from rag_filters_training.common.lora import Bfloat16Packing, as_adapter, attach
from rag_filters_training.filter.lists import TrainingList, with_documents
from rag_filters_training.filter.recipe import FilterRecipe

_ANSWER_WEIGHT = 0.5
# A list that was made by withholding its answer is less like a real one, and counts for less.
_WITHHELD_WEIGHT = 0.3
# A teacher's scores below this are far under any threshold, so the loss treats them all alike.
_TEACHER_FLOOR = -8.0
_STATS_LISTS = 60


@dataclass(frozen=True)
class EncodedList:
    """A list, every window of its documents as the head sees them, and how many windows each document has."""

    drawn: TrainingList
    windows: HeadInput
    counts: Sequence[int]


class ListReader:
    """Cuts lists into windows as inference does, and encodes them with no gradient."""

    def __init__(self, stored: StoredFilter, device: torch.device, prompt: str = "") -> None:
        """Load the encoder in the dtype that inference uses. A model with no head gets settings for a new one."""
        kind = read_json(stored.base_folder / "config.json")["model_type"]
        self.int8 = choose_dtype(None, device, kind, under_head=True) == torch.int8
        self.encoder = load_any_encoder(stored, device, torch.int8 if self.int8 else torch.float32)
        self.tokenizer: Tokenizer
        if isinstance(self.encoder, PairEncoder):
            self.tokenizer, windowing = self.encoder.tokenizer, Windowing.within(self.encoder.room)
        else:
            self.tokenizer, windowing = Tokenizer.load(stored.base_folder), Windowing(prompt or Windowing.prompt)
        self.settings = stored.query or FocusedSettings([self.encoder.depth], windowing, relative_bounds=(-2.0, 3.0))
        self.cutter = WindowCutter(self.tokenizer, self.settings.windowing, frame_of(self.encoder))

    def scorable(self, lists: Sequence[TrainingList]) -> list[TrainingList]:
        """The lists without the documents that inference would not score, with a warning if there are any."""
        kept, lost = [], []
        for drawn in lists:
            readable = self.tokenizer.legible(drawn.example.query, drawn.example.passages).has_words
            lost += [drawn.example.query] * readable.count(False)
            if indices := list(compress(range(len(readable)), readable)):
                soft = tuple(compress(drawn.soft_labels, readable))
                kept.append(replace(drawn, example=with_documents(drawn.example, indices), soft_labels=soft))
        if lost:
            message = f"Left out {len(lost)} empty or unreadable documents, the first under the query {lost[0]!r}."
            warnings.warn(message, stacklevel=2)
        return kept

    def cut(self, example: Example) -> tuple[list[Window], list[int]]:
        """Every window of every document, and how many each document has."""
        query = self.cutter.fit_query(self.tokenizer.encode(clean(example.query)))
        documents = [list(self.cutter.cut(query, clean(p.heading), clean(p.text))) for p in example.passages]
        return [window for document in documents for window in document], list(map(len, documents))

    @torch.no_grad()
    def states(self, windows: Sequence[Window]) -> tuple[list[Tensor], Tensor | None]:
        """The states that the head reads, and a cross-encoder's logits."""
        layers, logits = encode(self.encoder, *packed(windows, self.encoder.device), self.settings.layers)
        return list(map(unit_scale, layers)), logits

    def read(self, drawn: TrainingList, head: AttentionHead) -> EncodedList:
        """Encode a list as the input of this head, or of any head that is trained from it."""
        windows, counts = self.cut(drawn.example)
        states, logits = self.states(windows)
        return EncodedList(drawn, head.read(windows, states, self.tokenizer, logits), counts)

    def evidence_loss(self, passage: Passage, spans: Sequence[Span], window: Window, attention: Tensor) -> Tensor:
        """Cross-entropy between a one-window document's attention over its sentences and their shares of evidence."""
        text = passage.text
        letters = self.tokenizer.letters(self.cutter.parts(clean(passage.heading), clean(text))[1])
        ends = token_ends(np.pad(letters, (window.heading, 0)), clean(text))
        starts, word_ids = token_words(text, ends)
        offsets = torch.tensor(np.where(ends > 0, np.array(starts)[word_ids], -1), device=attention.device)

        def inside(ranges: Iterable[Span]) -> Tensor:
            return torch.stack([(start <= offsets) & (offsets < end) for start, end in ranges])

        members = inside((part.start, part.end) for part in split(text))
        shares = functional.normalize((members & inside(spans).any(dim=0)).sum(dim=1).float(), p=1, dim=0)
        return -shares @ attention[: len(offsets)].masked_fill(~members, -1e4).logsumexp(dim=1)


def load_any_encoder(stored: StoredFilter, device: torch.device, dtype: torch.dtype) -> Encoder | PairEncoder:
    """A copy of a filter's encoder that nothing else uses."""
    load = load_pair_encoder if stored.cross_encoder else load_encoder
    return load(stored.base_folder, device, dtype, stored.adapters.get("query"))


def packed(windows: Sequence[Window], device: torch.device) -> tuple[Tensor, Packing]:
    """The windows' token ids, concatenated, and where each window lies."""
    ids = torch.tensor([token for window in windows for token in window.ids], device=device)
    return ids, Packing([len(window.ids) for window in windows], device)


class _SkipSmallGradients(torch.autograd.Function):
    """Concatenates windows' states. Small gradients are skipped at random, and those that are kept are scaled up."""

    @staticmethod
    def forward(context: Any, sure: float, *windows: Tensor) -> Tensor:
        context.sure, context.lengths = sure, list(map(len, windows))
        return torch.cat(windows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # The gradient's norm also seeds the draw, so that a run is reproducible on any number of threads.
        chances = [(grad, float(grad.norm()) / context.sure) for grad in gradients[0].split(context.lengths)]
        return None, *(grad / min(chance, 1) if Random(chance).random() < chance else None for grad, chance in chances)


class FilterLearner:
    """The encoder with its LoRA updates, and a new head. If inference runs in int8, so do the frozen weights."""

    def __init__(
        self, stock: StoredFilter, reader: ListReader, recipe: FilterRecipe, lists: Sequence[TrainingList]
    ) -> None:
        """The head standardises its input by the mean and deviation of the states of the first few `lists`."""
        self._stock, self._reader, self._recipe, self.device = stock, reader, recipe, reader.encoder.device
        if recipe.rank and recipe.frozen_layers >= reader.encoder.depth:
            raise ValueError(f"frozen_layers must be under the model's {reader.encoder.depth} layers, or rank be 0.")
        states = torch.cat([reader.states(reader.cut(item.example)[0])[0][-1] for item in lists[:_STATS_LISTS]]).cpu()
        torch.manual_seed(recipe.seed)
        moments = states.mean(dim=0, keepdim=True), states.std(dim=0, keepdim=True).clamp(min=1e-4)
        self.head = AttentionHead.initial(*moments, recipe.probes, bool(stock.cross_encoder)).to(self.device)
        self._encoder = load_any_encoder(stock, self.device, torch.float32) if recipe.rank else reader.encoder
        self._layers = attach(self._encoder, recipe.frozen_layers, recipe.rank, reader.int8) if recipe.rank else {}
        self._packing = Bfloat16Packing if reader.int8 and fastest_float(self.device) == torch.bfloat16 else Packing
        rates = {
            weight: recipe.answer_learning_rate if name == "answer_weights" else recipe.head_learning_rate
            for name, weight in self.head.named_parameters()
            if weight.requires_grad
        }
        rates |= {factor: recipe.learning_rate for layer in self._layers.values() for factor in (layer.a, layer.b)}
        self.parameters, self.rates = list(rates), list(rates.values())

    def stored(self) -> StoredFilter:
        """The filter with its current weights, and no calibration."""
        adapters = dict(self._stock.adapters)
        if self._layers:
            task = "SEQ_CLS" if self._stock.cross_encoder else "SEQ_2_SEQ_LM"
            adapters["query"] = as_adapter(self._layers, self._stock.base_model, task)
        head = AttentionHead({name: weight.cpu() for name, weight in self.head.state_dict().items()}).to_bytes()
        return replace(self._stock, method="query", query=self._reader.settings, head=head, adapters=adapters)

    def cost(self, drawn: TrainingList) -> int:
        """The number of characters in a list's documents."""
        return sum(len(passage.text) for passage in drawn.example.passages)

    def window_states(self, windows: Sequence[Window]) -> list[Tensor]:
        """A T5's or BART's states. Each window has a graph of its own, so that its backward pass can be left out."""
        encoder, lower = cast("Encoder", self._encoder), cast("Encoder", self._reader.encoder)
        (ids, packing), frozen = packed(windows, self.device), self._recipe.frozen_layers
        with torch.no_grad():
            (below,) = lower(ids, self._packing(packing.lengths, self.device), [frozen])
        return [
            unit_scale(encoder.resume(x, frozen, self._packing([len(x)], self.device), [encoder.depth])[0])
            for x in below.split(packing.lengths)
        ]

    def read(self, drawn: TrainingList) -> tuple[EncodedList, list[Window]]:
        """A list as the head sees it, with gradients, and its windows."""
        windows, counts = self._reader.cut(drawn.example)
        if self._layers and not self._stock.cross_encoder:
            states, logits = _SkipSmallGradients.apply(self._recipe.sure_gradient, *self.window_states(windows)), None
        else:
            (last,), logits = encode(self._encoder, *packed(windows, self.device), [self._encoder.depth])
            states = unit_scale(last)
        return EncodedList(drawn, self.head.read(windows, [states], self._reader.tokenizer, logits), counts), windows

    def gradients(self, drawn: TrainingList) -> tuple[float, int, Sequence[Tensor]]:
        """A list's loss on scores, answerability and evidence, the tokens read for it, and its gradients."""
        read, windows = self.read(drawn)
        inputs = dropped_out(read.windows, self._recipe.dropout, crc32(ascii(drawn.example).encode()))
        logits, penalty = self.head(inputs), self._reader.settings.window_penalty
        raw = best_windows(logits, read.counts, penalty)
        answers = self.head.answer_features(inputs, logits) @ self.head.get_parameter("answer_weights")
        loss = list_loss(raw, drawn) + _ANSWER_WEIGHT * _answer_loss(read, logits, answers)
        if drawn.taught:
            *scores, answer = raw.new_tensor(drawn.taught)
            answer_logit = best_windows(answers, read.counts, penalty).max()
            loss = loss + teacher_loss(raw, torch.stack(scores)) + _ANSWER_WEIGHT * teacher_loss(answer_logit, answer)
        places = zip(drawn.example.passages, drawn.example.evidence, accumulate(read.counts), read.counts, strict=True)
        if marked := [(passage, spans, end - 1) for passage, spans, end, count in places if spans and count == 1]:
            attention = self.head.attention(inputs)
            losses = [self._reader.evidence_loss(p, spans, windows[i], attention[i]) for p, spans, i in marked]
            loss = loss + self._recipe.evidence_weight * torch.stack(losses).mean()
        tokens = sum(len(window.ids) for window in windows)
        return loss.item(), tokens, torch.autograd.grad(loss, self.parameters, materialize_grads=True)


def dropped_out(seen: HeadInput, share: float, seed: int) -> HeadInput:
    """The windows with that share of their states' dimensions hidden."""
    shown = torch.rand(seen.text.shape[1], generator=torch.Generator().manual_seed(seed)) >= share
    mask = (shown / (1 - share)).to(seen.text.device)
    return replace(seen, text=seen.text * mask, query=seen.query * mask)


def best_windows(logits: Tensor, counts: Sequence[int], window_penalty: float) -> Tensor:
    """Each document's best logit less its window penalty: from shape (windows,) to (documents,)."""
    documents = Packing(counts, logits.device)
    padded = documents.pad(logits).masked_fill(~documents.mask, -torch.inf)
    return padded.amax(dim=1) - window_penalty * documents.mask.sum(dim=1).log()


def list_loss(raw: Tensor, drawn: TrainingList) -> Tensor:
    """Binary loss on a list's raw scores, which sets their scale, plus listwise loss, which orders them."""
    targets = raw.new_tensor(drawn.targets)
    raw = raw + raw.new_tensor([0.0 if label else drawn.source.margin for label in drawn.example.relevant])
    listwise = -raw.log_softmax(dim=0) @ functional.normalize(targets, p=1, dim=0)
    return functional.binary_cross_entropy_with_logits(raw, targets) + listwise


def teacher_loss(raw: Tensor, wanted: Tensor) -> Tensor:
    """Huber loss between log odds.

    >>> teacher_loss(torch.tensor([1.0, -10.0]), torch.tensor([2.0, -30.0]))
    tensor(0.2500)
    """
    raw = torch.where(wanted < _TEACHER_FLOOR, raw.clamp(min=_TEACHER_FLOOR), raw)
    return functional.huber_loss(raw, wanted.clamp(min=_TEACHER_FLOOR), delta=2)


def _answer_loss(read: EncodedList, logits: Tensor, answers: Tensor) -> Tensor:
    """The answerability loss on the list's best window, and on its best one with the relevant documents withheld."""
    relevant = torch.tensor(read.drawn.example.relevant).repeat_interleave(torch.tensor(read.counts)).to(logits.device)
    loss = functional.binary_cross_entropy_with_logits(answers[logits.argmax()], relevant.any().float())
    if read.drawn.source.withheld and relevant.any() and not relevant.all():
        loss = loss + _WITHHELD_WEIGHT * functional.softplus(answers[logits.masked_fill(relevant, -torch.inf).argmax()])
    return loss
