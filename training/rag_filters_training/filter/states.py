"""Encoder states of training windows, kept on disk so that each window is encoded once."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from rag_filters.filtering.step import unit_scale
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.encoder.pairs import AnyEncoder, Encoded, encode

_BATCH_TOKENS = 800


class StateCache:
    """One file for each window. A run that is killed resumes where it stopped."""

    def __init__(self, folder: Path, encoder: AnyEncoder, layers: Iterable[int]) -> None:
        """Use a folder that belongs to this encoder alone."""
        self.layers = sorted(layers)
        self._folder = folder / "-".join(map(str, self.layers))
        self._encoder = encoder
        self._folder.mkdir(parents=True, exist_ok=True)

    def states(self, windows: Iterable[list[int]]) -> Encoded:
        """Some windows' states, end to end, with the lowest layer first."""
        saved = []
        for ids in windows:
            if not self._path(ids).exists():
                self.fill([ids])
            saved.append(safetensors.torch.load(self._path(ids).read_bytes()))
        layers = torch.cat([one["unit"] * one["size"] for one in saved], dim=1)
        return Encoded(list(layers), torch.cat([one["logit"] for one in saved]) if "logit" in saved[0] else None)

    def missing(self, windows: Iterable[list[int]]) -> Iterator[list[list[int]]]:
        """The windows that have no file yet, in batches."""
        batch: list[list[int]] = []
        for path, ids in {self._path(ids): ids for ids in windows}.items():
            batch += [] if path.exists() else [ids]
            if sum(map(len, batch)) >= _BATCH_TOKENS:
                yield batch
                batch = []
        if batch:
            yield batch

    @torch.inference_mode()
    def fill(self, batch: Sequence[list[int]]) -> None:
        """Encode some windows. T5's states overflow fp16, so each token's size is kept apart."""
        device, lengths = self._encoder.device, list(map(len, batch))
        tokens = torch.tensor([token for ids in batch for token in ids], device=device)
        layers, logits = encode(self._encoder, tokens, Packing(lengths, device), self.layers)
        for at, (ids, own) in enumerate(zip(batch, torch.stack(layers).float().cpu().split(lengths, 1), strict=True)):
            size = own.norm(dim=-1, keepdim=True) / own.shape[-1] ** 0.5
            saved = {"unit": unit_scale(own).half().contiguous(), "size": size}
            partial = self._folder / f"{uuid.uuid4()}.partial"
            safetensors.torch.save_file(saved | ({} if logits is None else {"logit": logits[[at]].cpu()}), partial)
            partial.replace(self._path(ids))

    def _path(self, ids: list[int]) -> Path:
        return self._folder / f"{hashlib.sha256(np.array(ids, dtype='<i4').tobytes()).hexdigest()[:32]}.safetensors"
