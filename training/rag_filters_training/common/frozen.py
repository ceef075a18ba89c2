"""Frozen linear layers that run in int8 both ways, for training on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from rag_filters.models.int8 import Int8Linear, quantized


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
