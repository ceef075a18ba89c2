"""Linear layers in 8-bit integers, for CPUs. Numba is imported only when one is needed."""

import torch
from torch import Tensor, nn


def cpu_has(feature: str) -> bool:
    """Whether the processor has "avx2", "vnni" or "avx512_bf16". This uses a private torch API, which may go."""
    return bool(getattr(torch.cpu, f"_is_{feature}_supported", bool)())


def _lacks_vnni() -> bool:
    return cpu_has("avx2") and not cpu_has("vnni")


def int8_works() -> bool:
    """Whether torch still has the private operators that these layers call, and Numba may compile."""
    import numba

    owner, names = (
        (torch.ops.onednn, ("qlinear_prepack", "qlinear_pointwise")) if _lacks_vnni() else (torch, ("_int_mm",))
    )
    return all(hasattr(owner, name) for name in names) and not getattr(numba.config, "DISABLE_JIT", False)


def float_format(dtype: torch.dtype) -> torch.dtype:
    """The format of everything but the int8 layers."""
    return torch.float32 if dtype == torch.int8 else dtype


def quantized(rows: Tensor, most: int = 127) -> tuple[Tensor, Tensor]:
    """Quantize each row to integers within ±`most`. Return them, and the scale that restores each row.

    >>> quantized(torch.tensor([[254.0, -2.0], [0.0, 127.0]]))
    (tensor([[127,  -1],
            [  0, 127]], dtype=torch.int8), tensor([2., 1.]))
    """
    from rag_filters.models import kernels

    integers, scales = torch.empty(rows.shape, dtype=torch.int8), torch.empty(len(rows), dtype=torch.float32)
    kernels.quantize(rows.detach().contiguous().numpy(), most, integers.numpy(), scales.numpy())
    return integers, scales


def padded_rows(rows: int) -> int:
    """Round a row count up to one of a few sizes. Each new size costs oneDNN milliseconds and megabytes for a kernel.

    >>> [padded_rows(rows) for rows in (1, 3, 20, 33, 1000)]
    [1, 4, 32, 64, 1024]
    """
    return -(-rows // 32) * 32 if rows > 32 else 1 << max(rows - 1, 0).bit_length()


class Int8Linear(nn.Module):
    """A linear layer in int8, with a scale for each output and each token.

    One scale for a whole batch would let T5's few huge activations wipe out the rest, and would make a score
    depend on the other texts in its batch.
    """

    weight: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """Convert the tensors of a float layer."""
        super().__init__()
        # Without VNNI torch's int8 matmul is a plain loop, so oneDNN's is used. On such CPUs it adds pairs of
        # products in 16 bits, which cannot overflow if the weights have 7 bits.
        self._7_bit = _lacks_vnni()
        integers, scale = quantized(weight.detach().float(), 63 if self._7_bit else 127)
        self.register_buffer("weight", torch.ops.onednn.qlinear_prepack(integers, None) if self._7_bit else integers)
        self.register_buffer("scale", scale)
        self.register_buffer("bias", torch.zeros_like(scale) if bias is None else bias.detach().float())

    def forward(self, x: Tensor) -> Tensor:
        """From float32 of shape (..., inputs) to float32 of shape (..., outputs)."""
        return self.times(*quantized(x.flatten(0, -2))).view(*x.shape[:-1], -1)

    def times(self, integers: Tensor, scales: Tensor) -> Tensor:
        """Like `forward`, but from rows that are already `quantized`, which several layers may share."""
        from rag_filters.models import kernels

        sums = self.sums(integers)
        out = torch.empty_like(sums, dtype=torch.float32)
        kernels.rescale(*(tensor.numpy() for tensor in (out, sums, scales, self.scale, self.bias)))
        return out

    def sums(self, integers: Tensor) -> Tensor:
        """The integer matrix product, before the scales and the bias are applied."""
        if not self._7_bit:
            return torch._int_mm(integers, self.weight.T)
        rows, ones = len(integers), torch.ones_like(self.scale)
        unsigned = torch.empty(padded_rows(rows), integers.shape[1], dtype=torch.uint8)
        torch.bitwise_xor(integers.view(torch.uint8), 128, out=unsigned[:rows])
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.weight, ones, (ones - 1).long(), None, 1.0, 0, torch.float32, "none", [], ""
        )
        return sums[:rows]


def with_int8_layers(model: nn.Module) -> nn.Module:
    """Replace every linear layer of a model with an `Int8Linear`, in place."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear):
            model.set_submodule(name, Int8Linear(layer.weight, layer.bias))
    return model
