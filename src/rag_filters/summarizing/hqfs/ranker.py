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

_BATCH_SIZES = {"cpu": 12, "mps": 64, "cuda": 256}
# A section enters an answer only if one of its sentences scores within this share of the spread of the best.
_SECTION_SPREAD = 0.4
# When evidence is ordered, a section's nth sentence loses this many times log n from its score.
_CROWDING_PENALTY = 2.0
_BEST_MATCHES = 4
# A paragraph's evidence is scattered, so its best sentence says less about whether there is any.
_PARAGRAPH_ALLOWANCE = 0.5

# One logit for each input.
Logits = Callable[[Sequence[Pair]], list[float]]


@dataclass(frozen=True)
class Ranking:
    """The ranker's result for a list of sentences.

    Attributes:
        sentences: Those that the model read, best first.
        scores: Their scores, in the same order.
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
    positions = torch.arange(ids.shape[1])
    real = positions < torch.tensor([[len(pair.ids)] for pair in pairs])
    second = positions >= torch.tensor([[pair.second] for pair in pairs])
    return {"input_ids": ids, "attention_mask": real.long(), "token_type_ids": (real & second).long()}


def model_logits(model: Any, pairs: Sequence[Pair]) -> list[float]:
    """Run a model on batches of similar length."""
    order, size = sorted(range(len(pairs)), key=lambda i: len(pairs[i].ids)), _BATCH_SIZES[model.device.type]
    logits: list[float] = []
    for start in range(0, len(order), size):
        with forward_pass(model.device.type):
            batch = as_batch([pairs[i] for i in order[start : start + size]])
            logits += model(**{name: value.to(model.device) for name, value in batch.items()}).logits[:, 0].tolist()
    if not all(map(math.isfinite, logits)):
        raise FloatingPointError("The ranker gave a score that is not finite. Check its weights, or use float32.")
    return [logit for _, logit in sorted(zip(order, logits, strict=True))]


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
        return Ranking(ranked, scores[order].tolist(), self._near_best(query, ranked, scores), confidence)

    def reweighed(self, query: Query, ranking: Ranking, gains: Sequence[float]) -> Ranking:
        """Rank again with a log probability added to each score. Skipped without a blend, as the scale differs."""
        if self.blend is None:
            return ranking
        scores = np.add(ranking.scores, gains)
        order = np.argsort(-scores, kind="stable")
        ranked = [ranking.sentences[i] for i in order]
        return Ranking(ranked, scores[order].tolist(), self._near_best(query, ranked, scores), ranking.confidence)

    def evidence(self, ranking: Ranking) -> list[Sentence]:
        """What a generator should read, best first. Later sentences of a section are marked down, for variety."""
        if self.blend is None:
            return ranking.sentences
        counts: Counter[object] = Counter()
        priorities = {}
        for sentence, score in zip(ranking.sentences, ranking.scores, strict=True):
            section = sentence.citation.index, sentence.headings
            if counts[section] or score >= ranking.scores[0] - self.settings.spread:
                counts[section] += 1
                priorities[sentence] = score - _CROWDING_PENALTY * math.log(counts[section])
        return sorted(priorities, key=lambda sentence: -priorities[sentence])

    def _near_best(self, query: Query, ranked: list[Sentence], scores: Array) -> list[Sentence]:
        close, closest = (
            ranked[: int((scores >= scores.max() - share * self.settings.spread).sum())]
            for share in (1, _SECTION_SPREAD)
        )
        # Once the best sentence has all of the query's words, a section with none of them is off the subject.
        if (topic := set(query.topic)) and topic <= set(ranked[0].stems):
            closest = [s for s in closest if topic.intersection([*s.stems, *stems(s.label)])]
        sections = {(s.citation.index, s.headings) for s in closest}
        return [s for s in close if (s.citation.index, s.headings) in sections]

    def shortlist(
        self, query: Query, sentences: Sequence[Sentence], cues: Cues, screen: Network
    ) -> tuple[list[int], Array]:
        """The sentences that the cues favour, and the model's logits for them."""
        scores, matches = screen(cues.table), cues.matches
        # The screen favours what is typical of a text, and may pass over the few sentences that name a rare subject.
        scores[[i for i in np.argsort(-matches, kind="stable")[:_BEST_MATCHES] if matches[i]]] = np.inf
        read = sorted(np.argsort(-scores, kind="stable")[: self.settings.shortlist].tolist())
        # A model that was not trained on masks has nothing to say without a topic.
        if not query.topic and not self.settings.masked:
            return read, np.zeros(len(read))
        return read, self._read(query.guidance(self.settings.masked), [sentences[i] for i in read])

    def _read(self, guidance: Guidance, sentences: Sequence[Sentence]) -> Array:
        return np.array(self.logits([ranker_input(guidance, s, self.tokenizer, self.settings) for s in sentences]))
