"""Any cross-encoder as the encoder under a head, which reads its states and its own logit."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rag_filters.models.adapters import Adapter
from rag_filters.models.cross_encoders import CrossEncoder, load_cross_encoder
from rag_filters.models.encoder.graphs import GraphedEncoder
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.hub import Hub
from rag_filters.models.vocabulary import Frame

_LONGEST = 512


class Encoded(NamedTuple):
    """Each wanted layer's states, of shape (tokens, width), and a cross-encoder's logit for each sequence."""

    layers: list[Tensor]
    logits: Tensor | None = None


class PairEncoder:
    """Takes token ids that are laid end to end, as our own encoders do.

    Attributes:
        frame: The tokens that the model's own library puts around a pair.
        room: How many tokens a query and a text may have together.
    """

    def __init__(self, model: CrossEncoder) -> None:
        """Take ownership of a model, and find its frame by seeing which token each half of a pair changes."""
        self.model, self.device, self.vocabulary = model, model.device, model.vocabulary
        config = model.transformer.config
        config.output_hidden_states = True
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        plain, *changed = (model.unpadded(pair) for pair in (("a", "a"), ("b", "a"), ("a", "b")))
        ids = plain["input_ids"].tolist()
        if any(one["input_ids"].shape != plain["input_ids"].shape for one in changed):
            raise ValueError("This cross-encoder's tokenizer gives single letters unlike lengths, so it takes no head.")
        query, text = (int((one["input_ids"] != plain["input_ids"]).int().argmax()) for one in changed)
        self.frame = Frame(ids[:query], ids[query + 1 : text], ids[text + 1 :])
        self.room = min(model.longest, _LONGEST) - len(ids) + 2
        types = plain["token_type_ids"].tolist() if "token_type_ids" in plain else []
        self._separator = ids[types.index(1) - 1] if 1 in types else None

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
        """Encode framed pairs. Layers are numbered as Hugging Face's `hidden_states`."""
        if len(packing.lengths) > 1 and not (self.model.pads and self.model.tokenizer.padding_side == "right"):
            alone = [self(own, Packing([len(own)], self.device), layers) for own in ids.split(packing.lengths)]
            states, logits = zip(*alone, strict=True)
            return Encoded(list(map(torch.cat, zip(*states, strict=True))), torch.cat(logits))
        padded = packing.pad(ids).masked_fill(~packing.mask, self.model.tokenizer.pad_token_id or 0)
        features = {"input_ids": padded, "attention_mask": packing.mask.long()}
        if self._separator is not None:
            separators = (padded == self._separator).long()
            features["token_type_ids"] = (separators.cumsum(dim=1) > separators).long()
        own, hidden = self.model.outputs(features)
        return Encoded([packing.unpad(hidden[layer]) for layer in sorted(layers)], own)


AnyEncoder = Encoder | GraphedEncoder | PairEncoder


def encode(encoder: AnyEncoder, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
    """Run any encoder."""
    found = encoder(ids, packing, layers)
    return found if isinstance(found, Encoded) else Encoded(found)


def frame_of(encoder: AnyEncoder) -> Frame | None:
    """A cross-encoder's frame. Our own encoders take a prompt."""
    return encoder.frame if isinstance(encoder, PairEncoder) else None


def load_pair_encoder(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None, code_from: Hub | None = None
) -> PairEncoder:
    """Read a folder, as `load_cross_encoder` does."""
    return PairEncoder(load_cross_encoder(folder, device, dtype, adapter, code_from))
