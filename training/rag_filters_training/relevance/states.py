"""Encoder states of training windows, kept on disk so that each window is encoded once."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rag_filters.filtering.focused.step import unit_scale
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.encoder.packing import Packing


class StateCache:
    """One file for each window and layer. A run that is killed resumes where it stopped."""

    def __init__(self, folder: Path, encoder: Encoder, layers: Sequence[int]) -> None:
        """Use a folder that belongs to this encoder alone."""
        self._folder = folder
        self._encoder = encoder
        self._layers = sorted(layers)
        folder.mkdir(parents=True, exist_ok=True)

    def states(self, ids: list[int]) -> list[Tensor]:
        """One window's states at unit scale, in fp16: a tensor of shape (tokens, width) for each layer."""
        key = hashlib.sha256(np.array(ids, dtype="<i4").tobytes()).hexdigest()[:32]
        paths = [self._folder / f"{key}.{layer}.npy" for layer in self._layers]
        if not all(path.exists() for path in paths):
            for path, states in zip(paths, self._encode(ids), strict=True):
                partial = path.with_suffix(f".partial-{os.getpid()}.npy")
                np.save(partial, states.half().cpu().numpy())
                partial.replace(path)
        return [torch.from_numpy(np.load(path)) for path in paths]

    @torch.inference_mode()
    def _encode(self, ids: list[int]) -> list[Tensor]:
        device = self._encoder.device
        layers = self._encoder(torch.tensor(ids, device=device), Packing([len(ids)], device), self._layers)
        return [unit_scale(states) for states in layers]
