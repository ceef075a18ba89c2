"""The T5 and BART encoders. They run on packed sequences (laid end to end), so that linear layers see no padding."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention

from rag_filters.models.adapters import Adapter
from rag_filters.models.files import read_json
from rag_filters.models.hub import read_model_type
from rag_filters.models.int8 import Int8Linear, float_format

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gated-gelu": partial(functional.gelu, approximate="tanh"),
    "gated-silu": functional.silu,
}
_LINEAR_WEIGHT = re.compile(r"\.(?:[qkvo]|w[io](?:_\d)?|\w+_proj|fc\d)\.weight$")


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
        # Computed on the host: `nonzero` on a GPU would wait for the device.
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
    """A padded layout of fixed shape. The padding goes through every layer, and the caller fills in the mask."""

    def __init__(self, rows: int, columns: int, device: torch.device) -> None:
        """Start with no token masked."""
        super().__init__([columns] * rows, device)

    @cached_property
    def _slots(self) -> Tensor:
        return torch.arange(sum(self.lengths), device=self.device)

    def pad(self, packed: Tensor) -> Tensor:
        """Reshape to (rows, columns, ...) as a view, since the padding is already there."""
        return packed.view(len(self.lengths), self.longest, *packed.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        """Flatten to (rows * columns, ...), keeping the padding."""
        return padded.flatten(0, 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
        """Run padded attention on any device, since only the mask holds the sequences' real lengths."""
        return self._attend_padded(query, key, value, bias, scale).flatten(1)


class Encoder(ABC):
    """A frozen encoder. It holds no decoder weights, and no state between calls."""

    # The configuration's names for the number of layers, the number of heads and the activation.
    _config_keys: ClassVar[tuple[str, str, str]]

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        """Take a Hugging Face configuration and state dict, and keep the encoder's part."""
        depth, heads, activation = self._config_keys
        self.config = config
        self.depth: int = config[depth]
        self.heads: int = config[heads]
        self.width: int = config["d_model"]
        self.device = device
        self.dtype = float_format(dtype)
        self._activation = _ACTIVATIONS[config.get(activation, "relu")]
        full_names = {short: name for name in weights if (short := short_name(name))}
        if missing := [name for name in self._weight_names() if name not in full_names]:
            raise ValueError(f"The checkpoint lacks {len(missing)} encoder weights, such as {missing[0]!r}.")
        kept = [name for name in self._weight_names() if not (dtype == torch.int8 and is_product(name))]
        self.weights = {name: weights[full_names[name]].to(device, self.dtype) for name in kept}
        # Linear layers that are called in place of a plain weight: those in int8, and those being trained.
        self.linears: dict[str, Callable[[Tensor], Tensor]] = {}
        if dtype == torch.int8:
            self._quantize(lambda name: weights[full_names[name]])

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> list[Tensor]:
        """Encode sequences that are laid end to end.

        Args:
            ids: Token ids, shape (tokens,).
            packing: Where each sequence lies.
            layers: Which states to return, numbered as Hugging Face's `hidden_states`, from 1.

        Returns:
            One tensor of shape (tokens, width) for each requested layer, lowest first.
        """
        return self.resume(self._embed(ids, packing), 0, packing, layers)

    def resume(self, states: Tensor, layer: int, packing: Packing, layers: Collection[int]) -> list[Tensor]:
        """Continue encoding from the `states` that `layer` gave, up to the highest of `layers`."""
        later_layers = zip(range(layer + 1, max(layers) + 1), self._layers(states, layer, packing), strict=False)
        return [hidden for number, hidden in later_layers if number in layers]

    @abstractmethod
    def _weight_names(self) -> Iterator[str]: ...

    @abstractmethod
    def _embed(self, ids: Tensor, packing: Packing) -> Tensor: ...

    @abstractmethod
    def _layers(self, x: Tensor, first_layer: int, packing: Packing) -> Iterator[Tensor]: ...

    def _quantize(self, read: Callable[[str], Tensor]) -> None:
        for name in filter(is_product, self._weight_names()):
            layer = name.removesuffix(".weight")
            self.linears[layer] = Int8Linear(read(name), self.weights.get(f"{layer}.bias"))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        if name in self.linears:
            return self.linears[name](x)
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def _project_heads(self, names: Iterable[str], x: Tensor) -> list[Tensor]:
        return [self._linear(name, x).view(len(x), self.heads, -1) for name in names]


class T5Encoder(Encoder):
    """The encoder of T5, T5 v1.1 and Flan-T5."""

    _config_keys = ("num_layers", "num_heads", "feed_forward_proj")
    _BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"

    @property
    def _gated(self) -> bool:
        return str(self.config.get("feed_forward_proj")).startswith("gated")

    def _weight_names(self) -> Iterator[str]:
        yield from ("embed_tokens.weight", "final_layer_norm.weight", self._BIAS)
        inputs = ("wi_0", "wi_1") if self._gated else ("wi",)
        parts = ["0.layer_norm", "1.layer_norm", *(f"0.SelfAttention.{x}" for x in "qkvo")]
        parts += [f"1.DenseReluDense.{x}" for x in (*inputs, "wo")]
        yield from (f"block.{i}.layer.{part}.weight" for i in range(self.depth) for part in parts)

    def _embed(self, ids: Tensor, packing: Packing) -> Tensor:
        # The residual stream reaches tens of thousands, so it stays in fp32 whatever the weights are.
        return functional.embedding(ids, self.weights["embed_tokens.weight"]).float()

    def _layers(self, x: Tensor, first_layer: int, packing: Packing) -> Iterator[Tensor]:
        bias = self._position_bias(packing.longest)
        for i in range(first_layer, self.depth):
            attention, dense = f"block.{i}.layer.0.SelfAttention", f"block.{i}.layer.1.DenseReluDense"
            h = self._norm(f"block.{i}.layer.0.layer_norm", x)
            q, k, v = self._project_heads((f"{attention}.{part}" for part in "qkv"), h)
            x = x + self._linear(f"{attention}.o", packing.attend(q, k, v, bias, scale=1.0))
            h = self._norm(f"block.{i}.layer.1.layer_norm", x)
            if self._gated:
                h = self._activation(self._linear(f"{dense}.wi_0", h)).mul_(self._linear(f"{dense}.wi_1", h))
            else:
                h = self._activation(self._linear(f"{dense}.wi", h))
            x = x + self._linear(f"{dense}.wo", h)
            yield x if i + 1 < self.depth else self._norm("final_layer_norm", x)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        normed = functional.rms_norm(x, (self.width,), eps=self.config.get("layer_norm_epsilon", 1e-6))
        return normed.to(self.dtype) * self.weights[f"{name}.weight"]

    def _position_bias(self, length: int) -> Tensor:
        """T5's bias by distance: shape (1, heads, length, length)."""
        table = self.weights[self._BIAS]
        buckets = _buckets(length, len(table), self.config.get("relative_attention_max_distance", 128), self.device)
        return table[buckets].T.unfold(1, length, 1).flip(1)[None].contiguous()


# A CUDA graph reads these tensors at their addresses, so none may be freed. The window length bounds their number.
@cache
def _buckets(length: int, count: int, farthest: int, device: torch.device) -> Tensor:
    """The bucket of each offset from 1 - length to length - 1: exact nearby, and logarithmic beyond."""
    per_side = count // 2
    exact = per_side // 2
    offset = torch.arange(1 - length, length)
    distance = offset.abs()
    far = (
        exact + (torch.log(distance.clamp(min=exact) / exact) / math.log(farthest / exact) * (per_side - exact)).long()
    )
    return (torch.where(distance < exact, distance, far.clamp(max=per_side - 1)) + per_side * (offset > 0)).to(device)


class BartEncoder(Encoder):
    """The encoder of BART."""

    _config_keys = ("encoder_layers", "encoder_attention_heads", "activation_function")
    _POSITION_OFFSET = 2

    def _weight_names(self) -> Iterator[str]:
        yield from ("embed_tokens.weight", "embed_positions.weight")
        parts = [f"self_attn.{x}_proj" for x in ("q", "k", "v", "out")]
        parts += ["self_attn_layer_norm", "fc1", "fc2", "final_layer_norm"]
        modules = ["layernorm_embedding", *(f"layers.{i}.{part}" for i in range(self.depth) for part in parts)]
        yield from (f"{module}.{kind}" for module in modules for kind in ("weight", "bias"))

    def _embed(self, ids: Tensor, packing: Packing) -> Tensor:
        scale = math.sqrt(self.width) if self.config.get("scale_embedding") else 1.0
        x = functional.embedding(ids, self.weights["embed_tokens.weight"]) * scale
        x = x + functional.embedding(packing.positions + self._POSITION_OFFSET, self.weights["embed_positions.weight"])
        return self._norm("layernorm_embedding", x)

    def _layers(self, x: Tensor, first_layer: int, packing: Packing) -> Iterator[Tensor]:
        for i in range(first_layer, self.depth):
            q, k, v = self._project_heads((f"layers.{i}.self_attn.{part}_proj" for part in "qkv"), x)
            attended = packing.attend(q, k, v, None, scale=q.shape[-1] ** -0.5)
            x = x + self._linear(f"layers.{i}.self_attn.out_proj", attended)
            x = self._norm(f"layers.{i}.self_attn_layer_norm", x)
            x = x + self._linear(f"layers.{i}.fc2", self._activation(self._linear(f"layers.{i}.fc1", x)))
            x = self._norm(f"layers.{i}.final_layer_norm", x)
            yield x

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, (self.width,), self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])


def is_product(name: str) -> bool:
    """Whether a tensor is the weight matrix of a linear layer."""
    return bool(_LINEAR_WEIGHT.search(name))


def short_name(name: str) -> str | None:
    """A tensor's name within the encoder, or None if it belongs elsewhere."""
    name = name.removeprefix("model.")
    # A checkpoint stores the tied embeddings under any one of their names.
    if name in ("shared.weight", "decoder.embed_tokens.weight"):
        return "embed_tokens.weight"
    return name.removeprefix("encoder.") if name.startswith("encoder.") else None


ENCODERS: dict[str, type[Encoder]] = {"t5": T5Encoder, "bart": BartEncoder}


class _Checkpoint(Mapping[str, Tensor]):
    """An encoder's tensors, each read and merged when it is asked for, so that few are in memory at once.

    Memory-mapping a tensor touches its first page, which stays resident with up to 2 MiB of its neighbours. So if the
    weights will be `converted` to another format or device, only the embedding table is mapped.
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
    """The fastest encoder class for a model in this number format."""
    if dtype == torch.int8 and config.get("feed_forward_proj") == "gated-gelu":
        from rag_filters.models.fused_encoder import FusedT5Encoder

        return FusedT5Encoder
    return ENCODERS[kind]
