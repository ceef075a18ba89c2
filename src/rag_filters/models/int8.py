"""Linear layers in 8-bit integers, for CPUs."""

import torch
from torch import Tensor, nn


def float_format(dtype: torch.dtype) -> torch.dtype:
    """The format of everything but the int8 layers."""
    return torch.float32 if dtype == torch.int8 else dtype


def quantized(rows: Tensor, most: int = 127) -> tuple[Tensor, Tensor]:
    """Integers, and the scale of each row that restores them.

    >>> quantized(torch.tensor([[254.0, -2.0], [0.0, 127.0]]))
    (tensor([[127,  -1],
            [  0, 127]], dtype=torch.int8), tensor([[2.],
            [1.]]))
    """
    largest = torch.maximum(rows.amax(dim=-1, keepdim=True), -rows.amin(dim=-1, keepdim=True))
    scale = (largest / most).clamp_(min=1e-20)
    return (rows / scale).round_().to(torch.int8), scale


class Int8Linear(nn.Module):
    """Has a scale for each output and each token.

    One scale for a whole batch would let T5's few huge activations wipe out the rest, and would make a score
    depend on its batch-mates.
    """

    weight: Tensor
    scale: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """Convert the tensors of a float layer."""
        super().__init__()
        # Without VNNI torch's own product is a plain loop. oneDNN's adds pairs of products in 16 bits there, which
        # cannot overflow if the weights have 7.
        self._narrow = torch.cpu._is_avx2_supported() and not torch.cpu._is_vnni_supported()
        integers, scale = quantized(weight.detach().float(), 63 if self._narrow else 127)
        self.register_buffer("weight", torch.ops.onednn.qlinear_prepack(integers, None) if self._narrow else integers)
        self.register_buffer("scale", scale.flatten())
        self.register_buffer("bias", None if bias is None else bias.detach().float())

    def forward(self, x: Tensor) -> Tensor:
        """From float32 of shape (..., inputs) to float32 of shape (..., outputs)."""
        return self.times(*quantized(x.flatten(0, -2))).view(*x.shape[:-1], -1)

    def times(self, integers: Tensor, scale: Tensor) -> Tensor:
        """The same from `quantized` rows, which several layers may share."""
        if self._narrow:
            unsigned, zeros = integers.view(torch.uint8) ^ 128, torch.zeros_like(self.scale, dtype=torch.long)
            y: Tensor = torch.ops.onednn.qlinear_pointwise(
                unsigned, 1.0, 128, self.weight, self.scale, zeros, None, 1.0, 0, torch.float32, "none", [], ""
            ).mul_(scale)
        else:
            sums = torch._int_mm(integers, self.weight.T)
            # int32 and float32 are as wide, and converting in place saves a tenth of an encoder's time.
            y = sums.view(torch.float32).copy_(sums).mul_(scale).mul_(self.scale)
        return y if self.bias is None else y.add_(self.bias)


def with_int8_layers(model: nn.Module) -> nn.Module:
    """Replace every linear layer of a model."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear):
            model.set_submodule(name, Int8Linear(layer.weight, layer.bias))
    return model
