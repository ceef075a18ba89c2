"""Sequences of different lengths laid end to end, so that linear layers see no padding."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Packing:
    """Where each sequence lies in a tensor of shape (tokens, ...)."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        """Lay out sequences of the given lengths, in order."""
        self.lengths = list(lengths)
        self.longest = max(self.lengths)
        self.device = device

    @cached_property
    def mask(self) -> Tensor:
        """True on the real tokens of the padded layout, shape (sequences, longest)."""
        return self._host_mask.to(self.device)

    @cached_property
    def positions(self) -> Tensor:
        """Each token's place in its own sequence, shape (tokens,)."""
        return self._slots % self.longest

    @cached_property
    def _host_mask(self) -> Tensor:
        return torch.arange(self.longest) < torch.tensor(self.lengths)[:, None]

    @cached_property
    def _slots(self) -> Tensor:
        # Found on the host: `nonzero` on a GPU would wait for the device.
        return self._host_mask.flatten().nonzero().squeeze(1).to(self.device)

    def pad(self, packed: Tensor) -> Tensor:
        """Turn (tokens, ...) into (sequences, longest, ...), filling with zeros."""
        padded = packed.new_zeros((len(self.lengths) * self.longest, *packed.shape[1:]))
        return padded.index_copy_(0, self._slots, packed).view(len(self.lengths), self.longest, *packed.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        """Turn (sequences, longest, ...) back into (tokens, ...)."""
        return padded.flatten(0, 1).index_select(0, self._slots)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        """Run self-attention within each sequence.

        A CPU is fastest with one call a sequence and no wasted work. An accelerator pays for every call,
        so there the attention alone is padded.

        Args:
            query: Shape (tokens, heads, size).
            key: Shape (tokens, heads, size).
            value: Shape (tokens, heads, size).
            bias: Added to the logits, shape (1, heads, longest, longest).
            scale: Multiplies the dot products.

        Returns:
            Shape (tokens, heads * size).
        """
        attend = self._attend_each if self.device.type == "cpu" else self._attend_padded
        return attend(query, key, value, bias, scale).flatten(1)

    def _attend_each(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        outputs = []
        for n, *parts in zip(self.lengths, *(x.split(self.lengths) for x in (query, key, value)), strict=True):
            q, k, v = (x.transpose(0, 1)[None] for x in parts)
            mask = None if bias is None else bias[..., :n, :n]
            outputs.append(scaled_dot_product_attention(q, k, v, mask, scale=scale)[0].transpose(0, 1))
        return torch.cat(outputs)

    def _attend_padded(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        q, k, v = (self.pad(x).transpose(1, 2) for x in (query, key, value))
        real = self.mask[:, None, None, :]
        mask = real if bias is None else torch.where(real, bias, -torch.inf)
        output = scaled_dot_product_attention(q, k, v, mask, scale=scale)
        return self.unpad(output.transpose(1, 2))


class Grid(Packing):
    """A layout of one fixed shape. Its padding goes through every layer, and its owner writes the mask."""

    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        """Start with every token real."""
        super().__init__([columns] * rows, device)

    @cached_property
    def _slots(self) -> Tensor:
        return torch.arange(sum(self.lengths), device=self.device)

    def pad(self, packed: Tensor) -> Tensor:
        """A view."""
        return packed.view(len(self.lengths), self.longest, *packed.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        """The padding stays."""
        return padded.flatten(0, 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        """Only the mask tells the sequences' lengths."""
        return self._attend_padded(query, key, value, bias, scale).flatten(1)
