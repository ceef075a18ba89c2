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
from rag_filters_training.common.lora import FrozenInt8, LowRankLinear, as_adapter
from rag_filters_training.common.tasks import Task
from rag_filters_training.hqfs.recipe import AdapterRecipe

# The filter drops most irrelevant documents before the generator could read them.
_IRRELEVANT_KEPT = 0.4

_TYPICAL_TOKENS, _PAD_MULTIPLE = 100, 32


class ReferenceSentence(NamedTuple):
    """A sentence of a reference, and the checker's chance that the input supports it."""

    tokens: list[int]
    support: float


@dataclass(frozen=True)
class GeneratorExample:
    """An input's tokens, its references, and their weight in the loss."""

    ids: list[int]
    references: Sequence[Sequence[ReferenceSentence]]
    weight: float


def prompt_for(task: Task, ranker: Ranker, tokenizer: Tokenizer, recipe: AdapterRecipe, random: Random) -> Prompt:
    """Build the generator's input for a task. A retrieved list's relevant documents always get in."""
    relevant = {span.index for span in task.evidence} if len(task.passages) > 1 else set()
    kept = {i for i in range(len(task.passages)) if not relevant or i in relevant or random.random() < _IRRELEVANT_KEPT}
    sentences = [sentence for sentence in task.sentences if sentence.citation.index in kept] or task.sentences
    ranked = sentences
    # Sentences that all fit in the input need no ranking.
    if sum(len(tokenizer.encode(sentence.labelled)) for sentence in sentences) > recipe.settings.input_tokens // 2:
        ranking = ranker.rank(task.query, sentences)
        evidence = ranker.evidence(ranking)
        ranked = [*(sentence for sentence in ranking.sentences if sentence.citation.index in relevant), *evidence]
    # A request to summarize everything is general summarization too.
    general = task.query.general and not task.query.topic and random.random() < 0.3
    guidance = LONE_MASK if general else task.query.guidance(random.random() < recipe.masked_share)
    return generator_input(guidance, 1, sentences, list(dict.fromkeys(ranked)), tokenizer, recipe.settings)


class GeneratorLearner:
    """The generator with its low-rank updates. On a CPU with AVX2, the frozen weights are int8."""

    def __init__(self, folder: Path, recipe: AdapterRecipe, device: torch.device, seed: int) -> None:
        """Start from the stock model, with the length tokens' embeddings at zero."""
        torch.manual_seed(seed)
        model = load_writer(folder, device, torch.float32).requires_grad_(False)
        if model.config.model_type != "bart":
            raise ValueError(f"`build` adapts a BART, and {recipe.model} is none. `generator` also trains a T5.")
        int8 = device.type == "cpu" and cpu_has("avx2") and int8_works()
        if device.type == "cpu":
            # In bfloat16, plain products are over twice as fast there as the fused attention.
            model.set_attn_implementation("eager")
        self._layers: dict[str, LowRankLinear] = {}
        for name, layer in [item for item in model.named_modules() if isinstance(item[1], nn.Linear)]:
            match = re.search(r"(encoder|decoder)\.layers\.(\d+)", name)
            if match and (match[1] == "decoder" or int(match[2]) >= recipe.frozen_layers):
                self._layers[name] = LowRankLinear(layer.weight, layer.bias, recipe.rank, int8)
                model.set_submodule(name, self._layers[name])
            elif int8:
                model.set_submodule(name, FrozenInt8(layer.weight, layer.bias))
        self._lengths = nn.Parameter(torch.zeros(LENGTH_BINS, model.config.d_model, device=device))
        self._generator = Generator(model, Tokenizer.load(folder), recipe.settings, self._lengths)
        self._recipe, self.device = recipe, device
        self.parameters = [self._lengths, *(p for layer in self._layers.values() for p in (layer.a, layer.b))]

    def adapter(self) -> Adapter:
        """The current LoRA updates, as an adapter."""
        return as_adapter(self._layers, self._recipe.model)

    def lengths(self) -> bytes:
        """The length tokens' embeddings, as a safetensors file."""
        return safetensors.torch.save({"lengths": self._lengths.detach().cpu()})

    def cost(self, example: GeneratorExample) -> int:
        """The number of tokens in an example's input and references."""
        return len(example.ids) + sum(len(part.tokens) for reference in example.references for part in reference)

    def gradients(self, example: GeneratorExample) -> tuple[float, int, Sequence[Tensor]]:
        """An example's loss, its tokens and its gradients. The references share the input's keys and values."""
        # oneDNN compiles and keeps kernels for each new shape, so inputs and targets are padded to few lengths.
        padding = [self._generator.model.config.pad_token_id] * (-len(example.ids) % _PAD_MULTIPLE)
        ids = torch.tensor([example.ids + padding], device=self.device)
        mask = (torch.arange(ids.shape[1], device=self.device) < len(example.ids))[None]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fastest_float(self.device) == torch.bfloat16):
            encoded = self._generator.model.get_encoder()(input_ids=ids, attention_mask=mask)
            inputs, cross_cache = {"encoder_outputs": encoded, "attention_mask": mask}, DynamicCache()
            losses = torch.stack([self._loss(inputs, cross_cache, reference) for reference in example.references])
        loss = example.weight * losses.sum() / len(losses) ** 0.5
        return losses.mean().item(), self.cost(example), torch.autograd.grad(loss, self.parameters)

    def _loss(self, inputs: dict[str, object], cache: DynamicCache, reference: Sequence[ReferenceSentence]) -> Tensor:
        generator, floor = self._generator, self._recipe.unsupported_weight
        start, target = decoder_start(generator.model), [token for sentence in reference for token in sentence.tokens]
        weights = [floor + (1 - floor) * sentence.support for sentence in reference for _ in sentence.tokens] + [1.0]
        padding = [start[0]] * (padded_rows(size := len(start) + len(target)) - size)
        logits = generator.model(
            **inputs,
            decoder_inputs_embeds=generator.decoder_inputs(start + target + padding, 0, len(target)),
            cache=EncoderDecoderCache(DynamicCache(), cache),
            use_cache=True,
        ).logits[0, len(start) - 1 : size]
        labels = torch.tensor(target + generator.tokenizer.closing, device=self.device)
        losses = cross_entropy(logits.float(), labels, reduction="none") * torch.tensor(weights, device=self.device)
        # A long reference has more labels, and counts for more, but not in proportion.
        return losses.sum() / math.sqrt(len(weights) * _TYPICAL_TOKENS)
