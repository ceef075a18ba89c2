"""How `build` trains the generator: its examples, and LoRA on a BART with length tokens for its decoder."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import DynamicCache, EncoderDecoderCache

from rag_filters.models.adapters import Adapter
from rag_filters.models.devices import fastest_float
from rag_filters.models.int8 import cpu_has, int8_works, padded_rows
from rag_filters.models.loading import decoder_start, load_writer
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import LENGTH_BINS, LONE_MASK, Prompt, generator_input
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters_training.common.lora import FrozenInt8, LowRankLinear
from rag_filters_training.common.tasks import Task
from rag_filters_training.hqfs.recipe import AdapterRecipe

# The filter drops most irrelevant documents before the generator could read them.
_IRRELEVANT_KEPT = 0.4

_USUAL_TOKENS, _INPUT_STEP = 100, 32


class ReferenceSentence(NamedTuple):
    """A sentence of a reference, and the checker's chance that the input supports it."""

    tokens: list[int]
    support: float


@dataclass(frozen=True)
class GeneratorExample:
    """An input's tokens, its references, and what they count for."""

    ids: list[int]
    references: Sequence[Sequence[ReferenceSentence]]
    weight: float


def prompt_for(task: Task, ranker: Ranker, tokenizer: Tokenizer, recipe: AdapterRecipe, random: Random) -> Prompt:
    """What the generator would be given. Of a retrieved list, the relevant documents are sure to get in."""
    relevant = {span.index for span in task.evidence} if len(task.passages) > 1 else set()
    kept = {
        at for at in range(len(task.passages)) if not relevant or at in relevant or random.random() < _IRRELEVANT_KEPT
    }
    sentences = [one for one in task.sentences if one.citation.index in kept] or task.sentences
    ranked = sentences
    # What fits whole needs no ranking.
    if sum(len(tokenizer.encode(one.labelled)) for one in sentences) > recipe.settings.input_tokens // 2:
        ranking = ranker.rank(task.query, sentences)
        chosen = ranker.evidence(ranking)
        ranked = [*(one for one in ranking.sentences if one.citation.index in relevant), *chosen]
    # A request to summarize everything is general summarization too.
    general = task.query.general and not task.query.topic and random.random() < 0.3
    guidance = LONE_MASK if general else task.query.guidance(random.random() < recipe.masked_share)
    return generator_input(guidance, 1, sentences, list(dict.fromkeys(ranked)), tokenizer, recipe.settings)


class GeneratorLearner:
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
        self._generator = Generator(model, Tokenizer.load(folder), recipe.settings, self._lengths)
        self._recipe, self.device = recipe, device
        self.parameters = [self._lengths, *(p for one in self._layers.values() for p in (one.a, one.b))]

    def adapter(self) -> Adapter:
        """The updates as they stand."""
        factors = {name: (one.a, one.scale * one.b) for name, one in self._layers.items()}
        return Adapter.from_factors(factors, self._recipe.model)

    def lengths(self) -> bytes:
        """The length tokens' embeddings, as a safetensors file."""
        return safetensors.torch.save({"lengths": self._lengths.detach().cpu()})

    def cost(self, example: GeneratorExample) -> int:
        """Its tokens."""
        return len(example.ids) + sum(len(one.tokens) for reference in example.references for one in reference)

    def gradients(self, example: GeneratorExample) -> tuple[float, int, Sequence[Tensor]]:
        """An example's loss, its tokens and its gradients. The references share the input's keys and values."""
        # oneDNN compiles and keeps kernels for each new shape, so inputs and targets are padded to few lengths.
        padding = [self._generator.model.config.pad_token_id] * (-len(example.ids) % _INPUT_STEP)
        ids = torch.tensor([example.ids + padding], device=self.device)
        mask = (torch.arange(ids.shape[1], device=self.device) < len(example.ids))[None]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fastest_float(self.device) == torch.bfloat16):
            encoded = self._generator.model.get_encoder()(input_ids=ids, attention_mask=mask)
            given, shared = {"encoder_outputs": encoded, "attention_mask": mask}, DynamicCache()
            losses = torch.stack([self._loss(given, shared, reference) for reference in example.references])
        loss = example.weight * losses.sum() / len(losses) ** 0.5
        return losses.mean().item(), self.cost(example), torch.autograd.grad(loss, self.parameters)

    def _loss(self, given: dict[str, object], shared: DynamicCache, reference: Sequence[ReferenceSentence]) -> Tensor:
        generator, least = self._generator, self._recipe.unsupported_weight
        start, target = decoder_start(generator.model), [token for one in reference for token in one.tokens]
        weights = [least + (1 - least) * one.support for one in reference for _ in one.tokens] + [1.0]
        padding = [start[0]] * (padded_rows(size := len(start) + len(target)) - size)
        logits = generator.model(
            **given,
            decoder_inputs_embeds=generator.decoder_inputs(start + target + padding, 0, len(target)),
            cache=EncoderDecoderCache(DynamicCache(), shared),
            use_cache=True,
        ).logits[0, len(start) - 1 : size]
        wanted = torch.tensor(target + generator.tokenizer.closing, device=self.device)
        losses = cross_entropy(logits.float(), wanted, reduction="none") * torch.tensor(weights, device=self.device)
        # A long reference has more labels, and counts for more, but not in proportion.
        return losses.sum() / math.sqrt(len(weights) * _USUAL_TOKENS)
