"""An encoder's upper layers, run afresh on the cached states of its lower ones."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from rag_filters.filtering.step import CrossAttentionStep, unit_scale
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.encoder.pairs import PairEncoder
from rag_filters_training.common.cache import weights_identity
from rag_filters_training.common.lora import untouched_layers
from rag_filters_training.common.workers import Track, each
from rag_filters_training.filter.encoding import EncodedList, ListEncoder
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Distilling
from rag_filters_training.filter.states import StateCache


class _Joined(torch.autograd.Function):
    """Lays windows' states of shape (layers, tokens, width) end to end, and passes back the gradients that matter."""

    @staticmethod
    def forward(context: Any, sure: float, *windows: Tensor) -> Tensor:
        context.sure, context.lengths = sure, [one.shape[1] for one in windows]
        return torch.cat(windows, dim=1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        parts = gradients[0].split(context.lengths, dim=1)
        return None, *(_by_lot(part, context.sure) for part in parts)


def _by_lot(gradient: Tensor, sure: float) -> Tensor | None:
    """The gradient is the seed too, so that a run repeats on any number of threads."""
    chance = float(gradient.norm()) / sure
    return None if Random(chance).random() >= chance else gradient / min(chance, 1.0)


class UpperLayers:
    """Reads lists for a step while the layers above `frozen` change. A cross-encoder runs whole, with no cache."""

    def __init__(self, stored: StoredFilter, plan: Distilling, cache: Path, device: torch.device, dtype: str) -> None:
        """Models that differ only above the frozen layers have one cache."""
        self._sure_gradient = plan.sure_gradient
        self.lists = ListEncoder(stored, (), cache, device, dtype)
        encoder = self.lists.encoder
        self.frozen = min(max(1, round(plan.frozen_share * encoder.depth)), max(self.lists.settings.layers) - 1)
        plain = untouched_layers(stored.adapters.get("query"), encoder.depth) >= self.frozen
        folder = cache / weights_identity(replace(stored, adapters={}) if plain else stored, "query") / dtype
        below = {self.frozen, *(layer for layer in self.lists.settings.layers if layer < self.frozen)}
        self._cache = StateCache(folder, encoder, below)

    def prepare(self, lists: Sequence[TrainingList], track: Track) -> None:
        """Run the frozen layers on whatever the cache lacks."""
        if isinstance(self.lists.encoder, Encoder):
            batches = list(self._cache.missing(w.ids for one in lists for w in self.lists.cut(one.example)[0]))
            each(self._cache.fill, batches, self.lists.encoder.device, track, "Encoding")

    def read(
        self, one: TrainingList, step: CrossAttentionStep, encoder: Encoder | PairEncoder | None = None
    ) -> EncodedList:
        """A list as the step sees it. `encoder`, if given, runs the upper layers."""
        encoder, wanted = encoder or self.lists.encoder, sorted(self.lists.settings.layers)
        windows, counts = self.lists.cut(one.example)
        if isinstance(encoder, PairEncoder):
            ids = torch.tensor([token for window in windows for token in window.ids], device=encoder.device)
            layers, logits = encoder(ids, Packing([len(window.ids) for window in windows], encoder.device), wanted)
            states = list(map(unit_scale, layers))
        else:
            resumed = (self._resumed(window.ids, encoder) for window in windows)
            states, logits = list(_Joined.apply(self._sure_gradient, *resumed)), None
        return EncodedList(one, step.read(windows, states, self.lists.vocabulary, logits), counts)

    def _resumed(self, ids: list[int], encoder: Encoder) -> Tensor:
        wanted, cached = (
            self.lists.settings.layers,
            [own.to(encoder.device) for own in self._cache.states([ids]).layers],
        )
        below = [states for layer, states in zip(self._cache.layers, cached, strict=True) if layer in wanted]
        above = encoder.resume(cached[-1], self.frozen, Packing([len(ids)], encoder.device), wanted)
        return torch.stack(list(map(unit_scale, below + above)))
