"""Reading an encoder from a Hugging Face folder."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rag_filters.models.adapters import Adapter
from rag_filters.models.encoder.layers import BartEncoder, Encoder, T5Encoder, short_name
from rag_filters.models.files import read_json
from rag_filters.models.hub import read_model_type

ENCODERS: dict[str, type[Encoder]] = {"t5": T5Encoder, "bart": BartEncoder}


class _Checkpoint(Mapping[str, Tensor]):
    """An encoder's tensors, each read and merged when it is asked for, so that few are in memory at once.

    Mapping a tensor touches its first page, which stays resident with up to 2 MiB of its neighbours. So where the
    products are converted, only the table of embeddings is mapped.
    """

    def __init__(self, folder: Path, adapter: Adapter | None, converted: bool) -> None:
        self._converted = converted
        self._files: dict[str, tuple[Any, Any]] = {}
        shapes = {}
        for path in sorted(folder.glob("model*.safetensors")):
            try:
                mapped, plain = (safe_open(path, framework="pt", backend=backend) for backend in ("mmap", "pread"))
                for name in filter(short_name, mapped.keys()):
                    self._files[name], shapes[name] = (mapped, plain), plain.get_slice(name).get_shape()
            except SafetensorError as error:
                raise OSError(f"{path} is damaged ({error}). Delete it and download the model again.") from error
        self._updates = adapter.updates(shapes, ignored=("decoder.", "lm_head")) if adapter else {}

    def __getitem__(self, name: str) -> Tensor:
        mapped, plain = self._files[name]
        copied = name in self._updates or (self._converted and short_name(name) != "embed_tokens.weight")
        weight: Tensor = (plain if copied else mapped).get_tensor(name)
        return weight.float().addmm_(*self._updates[name]) if name in self._updates else weight

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def load_encoder(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Encoder:
    """Read the encoder's tensors, and no others, from a Hugging Face folder, and merge an adapter into them."""
    kind, config = read_model_type(folder, str(folder)), read_json(folder / "config.json")
    weights = _Checkpoint(folder, adapter, dtype != torch.float32 or device.type != "cpu")
    return encoder_class(kind, config, dtype)(config, weights, device, dtype)


def encoder_class(kind: str, config: Mapping[str, Any], dtype: torch.dtype) -> type[Encoder]:
    """The fastest one for a model in this number format."""
    if dtype == torch.int8 and config.get("feed_forward_proj") == "gated-gelu":
        from rag_filters.models.encoder.fused import FusedT5Encoder

        return FusedT5Encoder
    return ENCODERS[kind]
