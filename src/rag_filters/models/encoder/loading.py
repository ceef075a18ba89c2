"""Reading an encoder from a Hugging Face folder."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rag_filters.models.adapters import Adapter
from rag_filters.models.encoder.layers import BartEncoder, Encoder, T5Encoder, short_name
from rag_filters.models.files import read_json
from rag_filters.models.hub import read_model_type

ENCODERS: dict[str, type[Encoder]] = {"t5": T5Encoder, "bart": BartEncoder}


def load_encoder(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Encoder:
    """Read the encoder's tensors, and no others, from a Hugging Face folder, and merge an adapter into them."""
    kind, config = ENCODERS[read_model_type(folder, str(folder))], read_json(folder / "config.json")
    weights: dict[str, Tensor] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        try:
            with safe_open(path, framework="pt") as file:
                names = file.keys()
                weights |= {name: file.get_tensor(name) for name in names if short_name(name)}
        except SafetensorError as error:
            raise OSError(f"{path} is damaged ({error}). Delete it and download the model again.") from error
    if adapter:
        weights |= adapter.merged(weights, ignored=("decoder.", "lm_head"))
    if dtype == torch.int8 and config.get("feed_forward_proj") == "gated-gelu":
        from rag_filters.models.encoder.fused import FusedT5Encoder

        kind = FusedT5Encoder
    return kind(config, weights, device, dtype)
