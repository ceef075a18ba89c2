"""Ranking every sentence of the sources for a query."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rag_filters.models.process import forward_pass
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.blend import Array, Blend, Cues, Network
from rag_filters.summarizing.hqfs.inputs import PARAGRAPH_TOKENS, Guidance, Pair, Query, RankerSettings, ranker_input
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.text.words import stems

_BATCH = {"cpu": 12, "mps": 64, "cuda": 256}
# A section enters an answer only if one of its sentences is within this share of the spread.
_SECTION_SPREAD = 0.4
# A section's nth sentence loses this many times log n, as evidence.
_CROWDING = 2.0
_BEST_MATCHES = 4
# A paragraph's evidence is scattered, so its best sentence says less about whether there is any.
_PARAGRAPH_ALLOWANCE = 0.5

# One logit for each input.
Logits = Callable[[Sequence[Pair]], list[float]]


@dataclass(frozen=True)
class Ranking:
    """The ranker's view of a list.

    Attributes:
        sentences: Those that the model read, best first.
        scores: Theirs.
        worthy: Those that score close enough to the best to enter an answer.
        confidence: Below 0 if the sources do not seem to answer.
    """

    sentences: list[Sentence]
    scores: list[float]
    worthy: list[Sentence]
    confidence: float = math.inf


def as_batch(pairs: Sequence[Pair]) -> dict[str, Tensor]:
    """A BERT's arguments, each of shape (pairs, longest)."""
    ids = pad_sequence([torch.tensor(pair.ids) for pair in pairs], batch_first=True)
    places = torch.arange(ids.shape[1])
    real = places < torch.tensor([[len(pair.ids)] for pair in pairs])
    second = places >= torch.tensor([[pair.second] for pair in pairs])
    return {"input_ids": ids, "attention_mask": real.long(), "token_type_ids": (real & second).long()}


def model_logits(model: Any, pairs: Sequence[Pair]) -> list[float]:
    """Run a model on batches of like length."""
    order, size = sorted(range(len(pairs)), key=lambda i: len(pairs[i].ids)), _BATCH[model.device.type]
    found: list[float] = []
    for start in range(0, len(order), size):
        with forward_pass(model.device.type):
            batch = as_batch([pairs[i] for i in order[start : start + size]])
            found += model(**{name: value.to(model.device) for name, value in batch.items()}).logits[:, 0].tolist()
    if not all(map(math.isfinite, found)):
        raise FloatingPointError("The ranker gave a score that is not finite. Check its weights, or use float32.")
    return [logit for _, logit in sorted(zip(order, found, strict=True))]


@dataclass(frozen=True)
class Ranker:
    """A cross-encoder, alone as in the paper or with a blend."""

    logits: Logits
    tokenizer: Tokenizer
    settings: RankerSettings
    blend: Blend | None

    def rank(self, query: Query, sentences: Sequence[Sentence], guidance: Guidance | None = None) -> Ranking:
        """Rank at least one sentence. Training passes a summary's UMR as the guidance."""
        if self.blend is None:
            scores = self._read(guidance or query.guidance(self.settings.masked), sentences)
            order = np.argsort(-scores, kind="stable")
            ranked = [sentences[i] for i in order]
            return Ranking(ranked, scores[order].tolist(), ranked)
        cues = Cues(query, sentences)
        read, logits = self.shortlist(query, sentences, cues, self.blend.screen)
        scores = self.blend.scores(cues.with_logits(read, logits))
        order = np.argsort(-scores, kind="stable")
        ranked = [sentences[read[i]] for i in order]
        if query.general:
            return Ranking(ranked, scores[order].tolist(), ranked)
        gate = self.blend.fact_gate if query.fact else self.blend.topic_gate
        confidence = gate(cues.for_gate(read[order[0]], logits[order[0]], logits)).item()
        confidence += _PARAGRAPH_ALLOWANCE * (query.length >= PARAGRAPH_TOKENS)
        return Ranking(ranked, scores[order].tolist(), self._worthy(query, ranked, scores), confidence)

    def reweighed(self, query: Query, ranking: Ranking, gains: Sequence[float]) -> Ranking:
        """With a log probability added to each sentence's score. Without a blend the scores have another scale."""
        if self.blend is None:
            return ranking
        scores = np.add(ranking.scores, gains)
        order = np.argsort(-scores, kind="stable")
        ranked = [ranking.sentences[i] for i in order]
        return Ranking(ranked, scores[order].tolist(), self._worthy(query, ranked, scores), ranking.confidence)

    def evidence(self, ranking: Ranking) -> list[Sentence]:
        """What a generator should read, best first. Each section on the subject gets in before any gets in often."""
        if self.blend is None:
            return ranking.sentences
        taken: Counter[object] = Counter()
        priorities = {}
        for one, score in zip(ranking.sentences, ranking.scores, strict=True):
            section = one.citation.index, one.headings
            if taken[section] or score >= ranking.scores[0] - self.settings.spread:
                taken[section] += 1
                priorities[one] = score - _CROWDING * math.log(taken[section])
        return sorted(priorities, key=lambda one: -priorities[one])

    def _worthy(self, query: Query, ranked: list[Sentence], scores: Array) -> list[Sentence]:
        close, closest = (
            ranked[: int((scores >= scores.max() - share * self.settings.spread).sum())]
            for share in (1, _SECTION_SPREAD)
        )
        # Once the best sentence has all of the query's words, a section with none of them is off the subject.
        if (topic := set(query.topic)) and topic <= set(ranked[0].stems):
            closest = [one for one in closest if topic.intersection([*one.stems, *stems(one.label)])]
        sections = {(one.citation.index, one.headings) for one in closest}
        return [one for one in close if (one.citation.index, one.headings) in sections]

    def shortlist(
        self, query: Query, sentences: Sequence[Sentence], cues: Cues, screen: Network
    ) -> tuple[list[int], Array]:
        """The sentences that the cues favour, and the model's logits for them."""
        scores, matches = screen(cues.table), cues.matches
        # The screen favours what is typical of a text, and may pass over the few sentences that name a rare subject.
        scores[[at for at in np.argsort(-matches, kind="stable")[:_BEST_MATCHES] if matches[at]]] = np.inf
        read = sorted(np.argsort(-scores, kind="stable")[: self.settings.shortlist].tolist())
        # A model that was not trained on masks has nothing to say without a topic.
        if not query.topic and not self.settings.masked:
            return read, np.zeros(len(read))
        return read, self._read(query.guidance(self.settings.masked), [sentences[i] for i in read])

    def _read(self, guidance: Guidance, sentences: Sequence[Sentence]) -> Array:
        return np.array(self.logits([ranker_input(guidance, one, self.tokenizer, self.settings) for one in sentences]))
