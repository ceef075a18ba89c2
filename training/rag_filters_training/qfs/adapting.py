"""LoRA on a BART, with length tokens for its decoder, and their loss."""

import re
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import DynamicCache, EncoderDecoderCache

from rag_filters.models.adapters import Adapter
from rag_filters.models.checkpoints import decoder_start, load_writer
from rag_filters.models.devices import fastest_float
from rag_filters.models.int8 import cpu_has, int8_works, padded_rows
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.settings import LENGTH_BINS
from rag_filters_training.common.frozen import FrozenInt8
from rag_filters_training.common.lora import LowRankLinear
from rag_filters_training.qfs.recipe import AdapterRecipe
from rag_filters_training.qfs.references import Example, Written

_USUAL_TOKENS = 100


class Learner:
    """The generator with its low-rank updates. On a CPU with AVX2, the frozen weights are int8."""

    def __init__(self, folder: Path, recipe: AdapterRecipe, device: torch.device, seed: int) -> None:
        """Start from the stock model, with length tokens that say nothing."""
        torch.manual_seed(seed)
        model = load_writer(folder, device, torch.float32).requires_grad_(False)
        if model.config.model_type != "bart":
            raise ValueError(f"`build` adapts a BART, and {recipe.model} is none. `generator` also trains a T5.")
        int8 = device.type == "cpu" and cpu_has("avx2") and int8_works()
        if device.type == "cpu":
            # In bfloat16, plain products are over twice as fast there as the fused attention.
            model.set_attn_implementation("eager")
        self._layers: dict[str, LowRankLinear] = {}
        for name, layer in [one for one in model.named_modules() if isinstance(one[1], nn.Linear)]:
            place = re.search(r"(encoder|decoder)\.layers\.(\d+)", name)
            if place and (place[1] == "decoder" or int(place[2]) >= recipe.frozen_layers):
                self._layers[name] = LowRankLinear(layer.weight, layer.bias, recipe.rank, int8)
                model.set_submodule(name, self._layers[name])
            elif int8:
                model.set_submodule(name, FrozenInt8(layer.weight, layer.bias))
        self._lengths = nn.Parameter(torch.zeros(LENGTH_BINS, model.config.d_model, device=device))
        self._generator = Generator(model, Vocabulary.load(folder), recipe.settings, self._lengths)
        self._recipe, self.device = recipe, device
        self.parameters = [self._lengths, *(p for one in self._layers.values() for p in (one.a, one.b))]

    def adapter(self) -> Adapter:
        """The updates as they stand."""
        factors = {name: (one.a, one.scale * one.b) for name, one in self._layers.items()}
        return Adapter.from_factors(factors, self._recipe.model)

    def lengths(self) -> bytes:
        """The length tokens' embeddings, as a safetensors file."""
        return safetensors.torch.save({"lengths": self._lengths.detach().cpu()})

    def cost(self, example: Example) -> int:
        """Its tokens."""
        return len(example.ids) + sum(len(one.tokens) for reference in example.references for one in reference)

    def gradients(self, example: Example) -> tuple[float, int, Sequence[Tensor]]:
        """An example's loss, its tokens and its gradients. The references share the input's keys and values."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fastest_float(self.device) == torch.bfloat16):
            encoded = self._generator.model.get_encoder()(input_ids=torch.tensor([example.ids], device=self.device))
            shared = DynamicCache()
            losses = torch.stack([self._loss(encoded, shared, reference) for reference in example.references])
        loss = example.weight * losses.sum() / len(losses) ** 0.5
        return losses.mean().item(), self.cost(example), torch.autograd.grad(loss, self.parameters)

    def _loss(self, encoded: object, shared: DynamicCache, reference: Sequence[Written]) -> Tensor:
        generator, least = self._generator, self._recipe.unsupported_weight
        start, target = decoder_start(generator.model), [token for one in reference for token in one.tokens]
        weights = [least + (1 - least) * one.support for one in reference for _ in one.tokens] + [1.0]
        # oneDNN compiles kernels for each new shape, so lengths are few. What follows the target cannot reach it.
        padding = [start[0]] * (padded_rows(size := len(start) + len(target)) - size)
        logits = generator.model(
            encoder_outputs=encoded,
            decoder_inputs_embeds=generator.decoder_inputs(start + target + padding, 0, len(target)),
            cache=EncoderDecoderCache(DynamicCache(), shared),
            use_cache=True,
        ).logits[0, len(start) - 1 : size]
        wanted = torch.tensor(target + generator.vocabulary.closing, device=self.device)
        losses = cross_entropy(logits.float(), wanted, reduction="none") * torch.tensor(weights, device=self.device)
        # A long reference has more labels, and counts for more, but not in proportion.
        return losses.sum() / (len(weights) * _USUAL_TOKENS) ** 0.5
