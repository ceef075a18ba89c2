"""The checker's adapter and head, and their loss."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from rag_filters.checking.model import (
    ANSWER_TOKENS,
    REFUSAL,
    SOURCE_TOKENS,
    UNSUPPORTED,
    ModelInput,
    TokenHead,
    TokenizedSegment,
    answer_parts,
    cut_windows,
    model_input,
    over_windows,
    sentence_logits,
    source_parts,
)
from rag_filters.models.adapters import Adapter
from rag_filters.models.devices import choose_dtype, fastest_float
from rag_filters.models.encoder import Packing, load_encoder
from rag_filters.models.int8 import padded_rows
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.text.pages import read_page
from rag_filters.text.units import Outline
from rag_filters_training.check.data import Answer, overlaps
from rag_filters_training.check.recipe import CheckRecipe
from rag_filters_training.common.lora import Bfloat16Packing, as_adapter, attach

_REFUSAL_WEIGHT, _FALSE_SPAN_WEIGHT = 0.3, 0.3


class CheckerLearner:
    """The encoder with its low-rank updates and the head. On a CPU with AVX2, the frozen weights are int8."""

    def __init__(self, folder: Path, recipe: CheckRecipe, device: torch.device) -> None:
        """Start from the stock model."""
        torch.manual_seed(recipe.seed)
        int8 = choose_dtype(None, device, "t5", under_head=True) == torch.int8
        self._recipe, self._tokenizer, self.device = recipe, Tokenizer.load(folder), device
        self._encoder = load_encoder(folder, device, torch.float32)
        self._lower = load_encoder(folder, device, torch.int8) if int8 else self._encoder
        self._layers = attach(self._encoder, recipe.frozen_layers, recipe.rank, int8)
        self._bf16 = fastest_float(device) == torch.bfloat16
        self.head = TokenHead(self._encoder.width).to(device)
        self.parameters = [*self.head.parameters(), *(p for lora in self._layers.values() for p in (lora.a, lora.b))]

    def adapter(self) -> Adapter:
        """The current low-rank updates, as an adapter."""
        return as_adapter(self._layers, self._recipe.model)

    def cost(self, answer: Answer) -> int:
        """The length of an answer's sources, in characters."""
        return sum(len(passage.text) for passage in answer.passages)

    def gradients(self, answer: Answer) -> tuple[float, int, Sequence[Tensor]]:
        """One answer's loss, the tokens read for it, and its gradients. Only the answer's first window is used."""
        tokenizer = self._tokenizer
        parts = answer_parts(Outline(answer.text), tokenizer)
        sources = source_parts([read_page(passage).passage for passage in answer.passages], tokenizer)
        window = next(cut_windows(parts, ANSWER_TOKENS), None)
        source_windows = cut_windows(sources, SOURCE_TOKENS) if window else ()
        inputs = [model_input(source, answer.query, window, tokenizer) for source in source_windows if window]
        if not (window and inputs):
            return 0.0, 0, []
        logits = over_windows(torch.stack(list(map(self._logits, inputs))))
        owners = torch.tensor(window.owners, device=self.device)
        indices = sorted(set(window.owners))
        # A long answer has more labels, and counts for more, but not in proportion.
        loss = (
            torch.stack([_loss(logits[owners == index], parts[index], answer) for index in indices]).sum()
            / len(indices) ** 0.5
        )
        return loss.item(), sum(len(item.ids) for item in inputs), torch.autograd.grad(loss, self.parameters)

    def _logits(self, inputs: ModelInput) -> Tensor:
        layer, bf16 = self._recipe.frozen_layers, self._bf16 and self.device.type == "cpu"
        sizes = [len(inputs.ids)]
        packing = Bfloat16Packing([padded_rows(*sizes)], self.device, sizes) if bf16 else Packing(sizes, self.device)
        padding = [0] * (packing.longest - len(inputs.ids))
        inputs = replace(inputs, ids=inputs.ids + padding, types=inputs.types + padding)
        with torch.no_grad():
            (states,) = self._lower(torch.tensor(inputs.ids, device=self.device), packing, [layer])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            logits: Tensor = self.head(self._encoder, states, layer, inputs, packing)
        return logits


def _loss(logits: Tensor, part: TokenizedSegment, answer: Answer) -> Tensor:
    """Binary cross-entropy on the support of a sentence and of its tokens, and on whether it is a refusal."""
    start, end = part.place.start, part.place.end
    labels = logits.new_tensor([overlaps(*span, answer.unsupported) for span in part.spans[: len(logits)]])
    sentence = sentence_logits(logits)
    loss = binary_cross_entropy_with_logits(sentence[UNSUPPORTED], labels.max())
    loss = loss + binary_cross_entropy_with_logits(logits[:, UNSUPPORTED], labels)
    if labels.any():
        # A false span is often one word of thirty, which the mean over tokens would drown.
        loss = loss + _FALSE_SPAN_WEIGHT * softplus(-logits[labels > 0, UNSUPPORTED]).mean()
    loss = loss * (answer.judged is None or overlaps(start, end, answer.judged))
    if answer.refusals is not None:
        is_refusal = logits.new_tensor(float(overlaps(start, end, answer.refusals)))
        loss = loss + _REFUSAL_WEIGHT * binary_cross_entropy_with_logits(sentence[REFUSAL], is_refusal)
    return loss
