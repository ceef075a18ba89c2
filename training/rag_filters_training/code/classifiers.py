"""The paper's trained baselines: an MLP on the inputs of the last cross-attention layer."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.filtering.code import Seq2Seq, membership
from rag_filters_training.code.readings import SampleAttention
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.tuning import labels
from rag_filters_training.common.workers import Track

_FROZEN_BATCH_SIZE = 64
_HELD_OUT_DIVISOR = 5

# One logit for each document of each reading, higher for relevant ones.
Classifier = Callable[[Sequence[SampleAttention]], Tensor]


class PairFeatures(nn.Module):
    """Each document's mean encoder state, concatenated with the summary's mean decoder state."""

    def __init__(self, summarizer: Seq2Seq) -> None:
        """Share the summarizer's model."""
        super().__init__()
        self.model = summarizer.model
        self.width: int = 2 * self.model.config.d_model
        self._start = summarizer.start

    def forward(self, reading: SampleAttention) -> Tensor:
        """Shape (documents, 2 * model width)."""
        model, device = self.model, self.model.device
        decoder = model.get_decoder()
        attention = (
            decoder.block[-1].layer[1].EncDecAttention if hasattr(decoder, "block") else decoder.layers[-1].encoder_attn
        )
        encoded = model.get_encoder()(torch.tensor([reading.sample.ids], device=device)).last_hidden_state
        queries: list[Tensor] = []
        projection = attention.q if hasattr(attention, "q") else attention.q_proj
        with projection.register_forward_pre_hook(lambda _, inputs: queries.append(inputs[0])):
            decoder_ids = torch.tensor([self._start + reading.summary[:-1]], device=device)
            decoder(decoder_ids, encoder_hidden_states=encoded, use_cache=False)
        pooling = functional.normalize(membership(reading.sample.owners).to(encoded), p=1)
        summary = queries[0][0, len(self._start) - 1 :].mean(dim=0)
        return torch.cat([pooling @ encoded[0], summary.expand(len(pooling), -1)], dim=1)


def frozen(
    summarizer: Seq2Seq, readings: Sequence[SampleAttention], recipe: NoiseRecipe, track: Track
) -> list[Classifier]:
    """Train only the MLP, at the learning rate with the lowest validation loss. One classifier for each seed."""
    features = PairFeatures(summarizer)

    @torch.no_grad()
    def encode(batch: Sequence[SampleAttention]) -> Tensor:
        return torch.cat([features(reading) for reading in track(batch, "Frozen: encoding")])

    train, held_out = ((encode(part), _targets(part, summarizer)) for part in _split(readings))

    def fit(rate: float, seed: int) -> tuple[float, nn.Module]:
        torch.manual_seed(seed)
        head = _head(features.width, recipe.frozen_widths).to(summarizer.device)

        def loss(rows: Sequence[int]) -> Tensor:
            return _loss(head(train[0][list(rows)]), train[1][list(rows)])

        epochs = track(range(recipe.frozen_epochs), f"Frozen: rate {rate:g}")
        batches = _batches(range(len(train[0])), _FROZEN_BATCH_SIZE, seed)
        return _fit(head, rate, epochs, batches, loss, lambda: _loss(head(held_out[0]), held_out[1]), recipe), head

    fits = {rate: fit(rate, recipe.seed) for rate in recipe.frozen_rates}
    rate = min(fits, key=lambda rate: fits[rate][0])
    heads = [fits[rate][1], *(fit(rate, recipe.seed + offset)[1] for offset in range(1, recipe.baseline_seeds))]
    return [torch.no_grad()(lambda batch, head=head: head(encode(batch)).cpu()) for head in heads]


def ft_all(
    summarizer: Seq2Seq, readings: Sequence[SampleAttention], recipe: NoiseRecipe, track: Track
) -> list[Classifier]:
    """Train the MLP and a copy of the summarizer together. One classifier for each seed."""
    train, held_out = _split(readings)

    def fit(seed: int) -> Classifier:
        torch.manual_seed(seed)
        features = copy.deepcopy(PairFeatures(summarizer))
        head = _head(features.width, recipe.frozen_widths).to(summarizer.device)

        def logits(batch: Sequence[SampleAttention]) -> Tensor:
            output: Tensor = head(torch.cat([features(reading) for reading in batch]))
            return output

        def loss(batch: Sequence[SampleAttention]) -> Tensor:
            return _loss(logits(batch), _targets(batch, summarizer))

        epochs, batches = track(range(recipe.ft_all_epochs), "FT-ALL"), _batches(train, recipe.ft_all_batch_size, seed)
        _fit(
            nn.ModuleList([features, head]), recipe.learning_rate, epochs, batches, loss, lambda: loss(held_out), recipe
        )
        return torch.no_grad()(lambda batch: logits(batch).cpu())

    return [fit(recipe.seed + offset) for offset in range(recipe.baseline_seeds)]


def _head(width: int, multiples: Sequence[int]) -> nn.Module:
    sizes = [width * multiple for multiple in (1, *multiples)]
    hidden = [part for size in pairwise(sizes) for part in (nn.Linear(*size), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(sizes[-1], 1), nn.Flatten(0))


_loss = functional.binary_cross_entropy_with_logits


def _targets(readings: Sequence[SampleAttention], summarizer: Seq2Seq) -> Tensor:
    return torch.tensor(labels(readings), dtype=torch.float32, device=summarizer.device)


def _split(readings: Sequence[SampleAttention]) -> tuple[Sequence[SampleAttention], Sequence[SampleAttention]]:
    size = max(1, len(readings) // _HELD_OUT_DIVISOR)
    return readings[size:], readings[:size]


def _batches(items: Sequence[Any], size: int, seed: int) -> Callable[[], list[Sequence[Any]]]:
    random = Random(seed)

    def shuffled() -> list[Sequence[Any]]:
        order = random.sample(items, len(items))
        return [order[start : start + size] for start in range(0, len(order), size)]

    return shuffled


def _fit(
    module: nn.Module,
    rate: float,
    epochs: Any,
    batches: Callable[[], list[Sequence[Any]]],
    loss: Callable[[Any], Tensor],
    validation_loss: Callable[[], Tensor],
    recipe: NoiseRecipe,
) -> float:
    """Train at a constant rate after the warm-up. Restore the best weights, and return their validation loss."""
    optimizer = torch.optim.AdamW(module.parameters(), lr=rate, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / (recipe.warm_up_steps or 1))
    )
    lowest, best_state = torch.inf, module.state_dict()
    for _ in epochs:
        module.train()
        for batch in batches():
            loss(batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        module.eval()
        with torch.no_grad():
            if (current := validation_loss().item()) < lowest:
                lowest, best_state = current, copy.deepcopy(module.state_dict())
    module.load_state_dict(best_state)
    return lowest
