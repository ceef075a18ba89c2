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
from rag_filters_training.common.lora import Bfloat16Packing, attach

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
        self.parameters = [*self.head.parameters(), *(p for one in self._layers.values() for p in (one.a, one.b))]

    def adapter(self) -> Adapter:
        """The updates as they stand."""
        factors = {name: (one.a, one.scale * one.b) for name, one in self._layers.items()}
        return Adapter.from_factors(factors, self._recipe.model)

    def cost(self, answer: Answer) -> int:
        """The size of its sources."""
        return sum(len(passage.text) for passage in answer.passages)

    def gradients(self, answer: Answer) -> tuple[float, int, Sequence[Tensor]]:
        """One answer's loss, the tokens read for it, and its gradients. Only the answer's first window is used."""
        words = self._tokenizer
        parts = answer_parts(Outline(answer.text), words)
        sources = source_parts([read_page(one).passage for one in answer.passages], words)
        window = next(cut_windows(parts, ANSWER_TOKENS), None)
        read = cut_windows(sources, SOURCE_TOKENS) if window else ()
        passes = [model_input(one, answer.query, window, words) for one in read if window]
        if not (window and passes):
            return 0.0, 0, []
        logits = over_windows(torch.stack(list(map(self._logits, passes))))
        owners = torch.tensor(window.owners, device=self.device)
        numbers = sorted(set(window.owners))
        # A long answer has more labels, and counts for more, but not in proportion.
        loss = (
            torch.stack([_loss(logits[owners == at], parts[at], answer) for at in numbers]).sum() / len(numbers) ** 0.5
        )
        return loss.item(), sum(len(one.ids) for one in passes), torch.autograd.grad(loss, self.parameters)

    def _logits(self, given: ModelInput) -> Tensor:
        layer, fast = self._recipe.frozen_layers, self._bf16 and self.device.type == "cpu"
        real = [len(given.ids)]
        packing = Bfloat16Packing([padded_rows(*real)], self.device, real) if fast else Packing(real, self.device)
        padding = [0] * (packing.longest - len(given.ids))
        given = replace(given, ids=given.ids + padding, types=given.types + padding)
        with torch.no_grad():
            (states,) = self._lower(torch.tensor(given.ids, device=self.device), packing, [layer])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            logits: Tensor = self.head(self._encoder, states, layer, given, packing)
        return logits


def _loss(logits: Tensor, part: TokenizedSegment, answer: Answer) -> Tensor:
    """Binary cross-entropy on a sentence and on its tokens, and on whether it declines."""
    start, end = part.place.start, part.place.end
    tokens = logits.new_tensor([overlaps(*span, answer.unsupported) for span in part.spans[: len(logits)]])
    sentence = sentence_logits(logits)
    loss = binary_cross_entropy_with_logits(sentence[UNSUPPORTED], tokens.max())
    loss = loss + binary_cross_entropy_with_logits(logits[:, UNSUPPORTED], tokens)
    if tokens.any():
        # A false span is often one word of thirty, which the mean over tokens would drown.
        loss = loss + _FALSE_SPAN_WEIGHT * softplus(-logits[tokens > 0, UNSUPPORTED]).mean()
    loss = loss * (answer.judged is None or overlaps(start, end, answer.judged))
    if answer.refusals is not None:
        declines = logits.new_tensor(float(overlaps(start, end, answer.refusals)))
        loss = loss + _REFUSAL_WEIGHT * binary_cross_entropy_with_logits(sentence[REFUSAL], declines)
    return loss
