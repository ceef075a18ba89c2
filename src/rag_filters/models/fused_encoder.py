"""Flan-T5's encoder in int8, with one fused kernel between matrix products. `T5Encoder` is its reference."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rag_filters.models import kernels
from rag_filters.models.encoder import Packing, T5Encoder
from rag_filters.models.int8 import Int8Linear, quantized


class FusedLayer(NamedTuple):
    """A block's linear layers: Q, K and V joined, attention's output, both gate inputs joined, the gate's output."""

    heads_in: Int8Linear
    heads_out: Int8Linear
    gate_in: Int8Linear
    gate_out: Int8Linear


class FusedT5Encoder(T5Encoder):
    """A T5 encoder with a gated GELU."""

    def _quantize(self, read: Callable[[str], Tensor]) -> None:
        def joined(module: str, *parts: str) -> Int8Linear:
            return Int8Linear(torch.cat([read(f"{module}.{part}.weight") for part in parts]), None)

        self.blocks = []
        for i in range(self.depth):
            heads, gate = f"block.{i}.layer.0.SelfAttention", f"block.{i}.layer.1.DenseReluDense"
            products = joined(heads, *"qkv"), joined(heads, "o"), joined(gate, "wi_0", "wi_1"), joined(gate, "wo")
            self.blocks.append(FusedLayer(*products))

    def _layers(self, x: Tensor, first_layer: int, packing: Packing) -> Iterator[Tensor]:
        bias = self._position_bias(packing.longest)
        gated = torch.empty(len(x), self.config["d_ff"], dtype=torch.int8)
        for i, block in enumerate(self.blocks[first_layer:], first_layer):
            x = x.clone()  # The kernels add in place, and the caller may keep the last layer's states.
            heads = block.heads_in.times(*self._normed(f"block.{i}.layer.0.layer_norm", x))
            q, k, v = heads.view(len(x), 3, self.heads, -1).unbind(dim=1)
            _add_product(x, block.heads_out, *quantized(packing.attend(q, k, v, bias, scale=1.0)))
            integers, scales = self._normed(f"block.{i}.layer.1.layer_norm", x)
            sums = block.gate_in.sums(integers)
            kernels.gate_and_quantize(sums.numpy(), scales.numpy(), block.gate_in.scale.numpy(), gated.numpy())
            _add_product(x, block.gate_out, gated, scales)
            yield x if i + 1 < self.depth else self._norm("final_layer_norm", x)

    def _normed(self, name: str, x: Tensor) -> tuple[Tensor, Tensor]:
        integers, scales = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x))
        weight, epsilon = self.weights[f"{name}.weight"], self.config.get("layer_norm_epsilon", 1e-6)
        kernels.norm_and_quantize(x.numpy(), weight.numpy(), epsilon, integers.numpy(), scales.numpy())
        return integers, scales


def _add_product(x: Tensor, layer: Int8Linear, integers: Tensor, scales: Tensor) -> None:
    kernels.add_product(x.numpy(), layer.sums(integers).numpy(), scales.numpy(), layer.scale.numpy())
