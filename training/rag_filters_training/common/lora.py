"""Low-rank updates to linear layers while they train. On a CPU, the frozen weights run in int8 both ways."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.adapters import Adapter
from rag_filters.models.encoder.layers import BartEncoder, Encoder, is_product
from rag_filters.models.encoder.pairs import PairEncoder
from rag_filters.models.int8 import Int8Linear, quantized

_LAYER = re.compile(r"(?:^|\.)(?:block|layers?)\.(\d+)\.")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Int8Linear, transposed: Int8Linear) -> Tensor:
        context.transposed = transposed
        context.set_materialize_grads(False)
        return layer.times(*quantized(x))

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        return None if gradients[0] is None else context.transposed.times(*quantized(gradients[0].float())), None, None


class FrozenInt8(nn.Module):
    """A layer whose gradient is an int8 product too. It adds nothing to a checkpoint."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """Convert the tensors of a float layer."""
        super().__init__()
        self._both = Int8Linear(weight, bias), Int8Linear(weight.T, None)
        self.weight = self._both[0].weight  # T5 looks at its format.

    def forward(self, x: Tensor) -> Tensor:
        """From shape (..., inputs) to (..., outputs)."""
        y: Tensor = _Product.apply(x.flatten(0, -2).float(), *self._both)
        return y if x.ndim == 2 else y.view(*x.shape[:-1], -1)


def with_frozen_int8(model: nn.Module) -> nn.Module:
    """Replace each linear layer that does not train."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            model.set_submodule(name, FrozenInt8(layer.weight, layer.bias))
    return model


class LowRankLinear(nn.Module):
    """A frozen layer, and an update that starts at zero."""

    def __init__(self, weight: Tensor, bias: Tensor | None, rank: int, int8: bool) -> None:
        """T5's matrices differ in scale a hundredfold, so each update is scaled as its matrix is."""
        super().__init__()
        outputs, inputs = weight.shape
        self.a = nn.Parameter((torch.randn(rank, inputs) / inputs**0.5).to(weight.device))
        self.b = nn.Parameter(weight.new_zeros(outputs, rank))
        self.scale = float(weight.std()) * inputs**0.5
        self._float = weight, bias
        self._int8 = FrozenInt8(weight, bias) if int8 else None

    def forward(self, x: Tensor) -> Tensor:
        """From shape (..., inputs) to (..., outputs)."""
        rows = x.flatten(0, -2).float() if self._int8 else x.flatten(0, -2)
        y: Tensor = self._int8(rows) if self._int8 else functional.linear(rows, *self._float)
        y.add_(rows @ self.a.T @ self.b.T, alpha=self.scale)
        return y if x.ndim == 2 else y.view(*x.shape[:-1], -1)


def attach(encoder: Encoder | PairEncoder, frozen: int, rank: int, int8: bool) -> dict[str, LowRankLinear]:
    """Put an update on each linear layer of a float32 encoder above the frozen ones. Keys are the checkpoint's."""
    if isinstance(encoder, PairEncoder):
        return _attach_modules(encoder.model.transformer, frozen, rank, int8)
    prefix, attached = "model.encoder." if isinstance(encoder, BartEncoder) else "encoder.", {}
    for name, weight in encoder.weights.items():
        if is_product(name) and (found := _LAYER.search(name)) and int(found[1]) >= frozen:
            module = name.removesuffix(".weight")
            layer = LowRankLinear(weight, encoder.weights.get(f"{module}.bias"), rank, int8)
            encoder.linears[module] = attached[prefix + module] = layer
    return attached


def _attach_modules(model: nn.Module, frozen: int, rank: int, int8: bool) -> dict[str, LowRankLinear]:
    attached = {}
    for name, layer in list(model.requires_grad_(False).named_modules()):
        if isinstance(layer, nn.Linear) and (found := _LAYER.search(name)):
            if int(found[1]) >= frozen:
                attached[name] = LowRankLinear(layer.weight, layer.bias, rank, int8)
                model.set_submodule(name, attached[name])
            elif int8:
                model.set_submodule(name, Int8Linear(layer.weight, layer.bias))
    return attached


def as_adapter(layers: dict[str, LowRankLinear], stored: StoredFilter, share: float = 1.0) -> Adapter:
    """A share of the updates, with those of the adapter that the encoder already had. Their ranks add up."""
    factors = {name: (one.a.detach().cpu(), share * one.scale * one.b.detach().cpu()) for name, one in layers.items()}
    for name, (a, b) in stored.adapters["query"].factors().items() if "query" in stored.adapters else ():
        own_a, own_b = factors.get(name, (a[:0], b[:, :0]))
        factors[name] = torch.cat([a, own_a]), torch.cat([b, own_b], dim=1)
    rank = max(len(a) for a, _ in factors.values())
    padded = {
        name: (functional.pad(a, (0, 0, 0, rank - len(a))), functional.pad(b, (0, rank - len(a))))
        for name, (a, b) in factors.items()
    }
    return Adapter.from_factors(padded, stored.base_model, "SEQ_CLS" if stored.cross_encoder else "SEQ_2_SEQ_LM")


def untouched_layers(adapter: Adapter | None, depth: int) -> int:
    """How many of an encoder's layers, from the bottom, an adapter leaves as they are."""
    found = (_LAYER.search(name) for name in (adapter.factors() if adapter else ()))
    return min((int(one[1]) if one else 0 for one in found), default=depth)
