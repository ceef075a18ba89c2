"""LoRA layers for training. On a CPU, the frozen weights run in int8 in both the forward and the backward pass."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.models.adapters import Adapter
from rag_filters.models.cross_encoders import PairEncoder
from rag_filters.models.encoder import BartEncoder, Encoder, Packing, is_product
from rag_filters.models.int8 import Int8Linear, padded_rows, quantized

_LAYER = re.compile(r"(?:^|\.)(?:block|layers?)\.(\d+)\.")


class _Int8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Int8Linear, transposed: Int8Linear) -> Tensor:
        context.transposed = transposed
        context.set_materialize_grads(False)
        return layer.times(*quantized(x))

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        return None if gradients[0] is None else context.transposed.times(*quantized(gradients[0].float())), None, None


class FrozenInt8(nn.Module):
    """A frozen linear layer whose backward pass runs in int8 too. It adds nothing to a checkpoint."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """Convert the tensors of a float layer."""
        super().__init__()
        self._layer_and_transpose = Int8Linear(weight, bias), Int8Linear(weight.T, None)
        self.weight = self._layer_and_transpose[0].weight  # T5 checks its dtype.

    def forward(self, x: Tensor) -> Tensor:
        """From shape (..., inputs) to (..., outputs)."""
        y: Tensor = _Int8Matmul.apply(x.flatten(0, -2).float(), *self._layer_and_transpose)
        return y if x.ndim == 2 else y.view(*x.shape[:-1], -1)


def with_frozen_int8(model: nn.Module) -> nn.Module:
    """Replace each linear layer that does not train."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            model.set_submodule(name, FrozenInt8(layer.weight, layer.bias))
    return model


class Bfloat16Packing(Packing):
    """Runs attention as bfloat16 products, which on a CPU that has them takes half of the time.

    Each sequence is padded to one of few lengths, since oneDNN compiles kernels for each new shape.
    """

    def __init__(self, lengths: Sequence[int], device: torch.device, real: Sequence[int] = ()) -> None:
        """If the sequences are padded already, `real` gives their lengths without the padding."""
        super().__init__(lengths, device)
        self._real_lengths, self._masks = real or lengths, list[Tensor]()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        """Attend within each sequence. The masks are built once, since every layer has the same bias."""
        self._masks = self._masks or [self._mask(real, bias, query.shape[1]) for real in self._real_lengths]
        outputs = []
        for mask, *parts in zip(self._masks, *(x.split(self.lengths) for x in (query, key, value)), strict=True):
            length = len(parts[0])
            q, k, v = (functional.pad(x.bfloat16().transpose(0, 1), (0, 0, 0, mask.shape[1] - length)) for x in parts)
            attended = mask.baddbmm(q.contiguous(), k.contiguous().mT, alpha=scale).softmax(dim=-1) @ v.contiguous()
            outputs.append(attended[:, :length].transpose(0, 1).flatten(1))
        return torch.cat(outputs).float()

    def _mask(self, real: int, bias: Tensor | None, heads: int) -> Tensor:
        mask = torch.zeros(heads, padded_rows(real), padded_rows(real), dtype=torch.bfloat16, device=self.device)
        mask[:, :real, :real] = 0 if bias is None else bias[0, :, :real, :real]
        mask[..., real:] = -torch.inf
        return mask


class LowRankLinear(nn.Module):
    """A frozen layer, and an update that starts at zero."""

    def __init__(self, weight: Tensor, bias: Tensor | None, rank: int, int8: bool) -> None:
        """T5's matrices differ in scale a hundredfold, so each update is scaled as its matrix is."""
        super().__init__()
        outputs, inputs = weight.shape
        self.a = nn.Parameter((torch.randn(rank, inputs) / inputs**0.5).to(weight.device))
        self.b = nn.Parameter(weight.new_zeros(outputs, rank))
        self.scale = float(weight.std()) * inputs**0.5
        self._weight_and_bias = weight, bias
        self._int8 = FrozenInt8(weight, bias) if int8 else None

    def forward(self, x: Tensor) -> Tensor:
        """From shape (..., inputs) to (..., outputs)."""
        rows = x.flatten(0, -2).float() if self._int8 else x.flatten(0, -2)
        y: Tensor = self._int8(rows) if self._int8 else functional.linear(rows, *self._weight_and_bias)
        if torch.is_autocast_enabled(x.device.type):
            y.add_(rows @ self.a.T @ self.b.T, alpha=self.scale)
        else:
            y.addmm_(rows @ self.a.T, self.b.T, alpha=self.scale)
        return y if x.ndim == 2 else y.view(*x.shape[:-1], -1)


def attach(encoder: Encoder | PairEncoder, frozen: int, rank: int, int8: bool) -> dict[str, LowRankLinear]:
    """Add LoRA to a float32 encoder's linear layers above the frozen ones. Returns them by checkpoint name."""
    if isinstance(encoder, PairEncoder):
        return _attach_modules(encoder.model.transformer, frozen, rank, int8)
    prefix, attached = "model.encoder." if isinstance(encoder, BartEncoder) else "encoder.", {}
    for name, weight in encoder.weights.items():
        if is_product(name) and (match := _LAYER.search(name)) and int(match[1]) >= frozen:
            module = name.removesuffix(".weight")
            layer = LowRankLinear(weight, encoder.weights.get(f"{module}.bias"), rank, int8)
            encoder.linears[module] = attached[prefix + module] = layer
    return attached


def _attach_modules(model: nn.Module, frozen: int, rank: int, int8: bool) -> dict[str, LowRankLinear]:
    attached = {}
    for name, layer in list(model.requires_grad_(False).named_modules()):
        if isinstance(layer, nn.Linear) and (match := _LAYER.search(name)):
            if int(match[1]) >= frozen:
                attached[name] = LowRankLinear(layer.weight, layer.bias, rank, int8)
                model.set_submodule(name, attached[name])
            elif int8:
                model.set_submodule(name, Int8Linear(layer.weight, layer.bias))
    return attached


def as_adapter(layers: dict[str, LowRankLinear], base_model: str | None, task: str = "SEQ_2_SEQ_LM") -> Adapter:
    """An adapter from the low-rank updates as they stand."""
    factors = {name: (layer.a, layer.scale * layer.b) for name, layer in layers.items()}
    return Adapter.from_factors(factors, base_model, task)
