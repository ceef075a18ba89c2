"""The checker's model: a T5 encoder, and a head that gives each token of an answer two logits."""

import math

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.checking.inputs import TOKEN_TYPES, ModelInput
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.encoder.packing import Packing

# The head's outputs: the log odds that a token is unsupported, and that it belongs to a refusal.
UNSUPPORTED, REFUSAL = 0, 1


class TokenHead(nn.Module):
    """Marks each token with its type on the way into the adapted layers, and classifies it on the way out."""

    def __init__(self, width: int) -> None:
        """Start with no marks, and with few tokens in either class."""
        super().__init__()
        self.types = nn.Parameter(torch.zeros(TOKEN_TYPES, width))
        self.weight = nn.Parameter(torch.zeros(2, width))
        self.bias = nn.Parameter(torch.full((2,), -2.5))

    @classmethod
    def from_bytes(cls, data: bytes) -> "TokenHead":
        """Read what `to_bytes` wrote."""
        tensors = safetensors.torch.load(data)
        head = cls(tensors["types"].shape[1])
        head.load_state_dict(tensors)
        return head.requires_grad_(False)

    def to_bytes(self) -> bytes:
        """A safetensors file."""
        return safetensors.torch.save({name: tensor.cpu() for name, tensor in self.state_dict().items()})

    def forward(self, encoder: Encoder, states: Tensor, layer: int, given: ModelInput, packing: Packing) -> Tensor:
        """Run the encoder on from the `states` of a layer, shape (tokens, width), to logits of (answer tokens, 2)."""
        marks = self.types[torch.tensor(given.types, device=states.device)]
        marked = states + marks * states.square().mean(dim=1, keepdim=True).sqrt()
        (top,) = encoder.resume(marked, layer, packing, [encoder.depth])
        answer = functional.rms_norm(top[given.answer].float(), (encoder.width,))
        return functional.linear(answer, self.weight, self.bias).float()


def over_windows(logits: Tensor) -> Tensor:
    """From (windows, tokens, 2) to (tokens, 2). A token is supported if any window of the sources supports it."""
    return torch.stack([logits[..., UNSUPPORTED].amin(dim=0), logits[..., REFUSAL].mean(dim=0)], dim=1)


def sentence_logits(logits: Tensor) -> Tensor:
    """From (tokens, 2) to (2,). One false word spoils a sentence, so that logit is the log mean exp of the tokens'.

    >>> sentence_logits(torch.tensor([[-9.0, 1.0], [4.0, 3.0]])).round(decimals=1)
    tensor([3.3000, 2.0000])
    """
    return torch.stack([logits[:, UNSUPPORTED].logsumexp(dim=0) - math.log(len(logits)), logits[:, REFUSAL].mean()])
