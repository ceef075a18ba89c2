"""Judging each sentence of an answer against its sources."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rag_filters.checking.figures import Literals
from rag_filters.checking.model import (
    ANSWER_TOKENS,
    REFUSAL,
    SOURCE_TOKENS,
    UNSUPPORTED,
    ModelInput,
    TokenHead,
    TokenizedSegment,
    TokenWindow,
    answer_parts,
    cut_windows,
    model_input,
    over_windows,
    sentence_logits,
    source_parts,
)
from rag_filters.checking.results import SentenceVerdict, choose_citations
from rag_filters.checking.stored import CheckerSettings, StoredChecker
from rag_filters.models.devices import choose_dtype
from rag_filters.models.encoder import Encoder, Packing, load_encoder
from rag_filters.models.hub import Hub
from rag_filters.models.loading import shared_weights
from rag_filters.models.process import device_turn, forward_pass
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Passage
from rag_filters.text.lines import Span
from rag_filters.text.units import Outline
from rag_filters.text.words import stems

# A word is doubted if its logit is within this distance of the sentence's highest.
_DOUBT_RANGE = 1.5
# How many parts of each source window are candidates for a sentence's citations.
_CITATION_CANDIDATES = 6


@dataclass(frozen=True)
class Checker:
    """The checker's model on a device. Threads may share it."""

    encoder: Encoder
    head: TokenHead
    tokenizer: Tokenizer
    settings: CheckerSettings

    @classmethod
    def load(cls, stored: StoredChecker, hub: Hub, device: torch.device, dtype: str | torch.dtype | None) -> "Checker":
        """Load it, downloading its base model the first time."""
        folder, model_dtype = stored.encoder.locate(hub), choose_dtype(dtype, device, "t5", under_head=True)
        encoder = shared_weights(load_encoder, folder, device, model_dtype, stored.encoder.adapter)
        with device_turn(device.type):
            head = TokenHead.from_bytes(stored.head).to(device)
        return cls(encoder, head, Tokenizer.load(folder), stored.settings)

    def read(self, given: ModelInput) -> tuple[Tensor, Tensor]:
        """The answer's logits, shape (answer tokens, 2), and every token's state below the adapter, at unit length."""
        device, layer = self.encoder.device, self.settings.frozen_layers
        with forward_pass(device.type):
            packing = Packing([len(given.ids)], device)
            (states,) = self.encoder(torch.tensor(given.ids, device=device), packing, [layer])
            logits = self.head(self.encoder, states, layer, given, packing).cpu()
            if not logits.isfinite().all():
                raise FloatingPointError("The checker gave a score that is not finite. Use float32.")
            # Standardise each dimension, since a few of T5's dwarf the rest.
            return logits, normalize((states - states.mean(dim=0)) / (states.std(dim=0) + 1e-6), dim=1).cpu()


class _SentenceScores(NamedTuple):
    """A sentence's logits, shape (tokens, 2), and its similarity to each of the closest parts of the sources."""

    logits: Tensor
    likeness: dict[int, float]


class Check:
    """Some sources and a question, against which any number of texts are checked."""

    def __init__(
        self,
        checker: Checker,
        passages: Sequence[Passage],
        query: str,
        also_known: Sequence[str] = (),
        own: bool = False,
    ) -> None:
        """Tokenize the sources.

        An answer may also take code from `also_known`. `own` sets the stricter threshold for our generator's text.
        """
        self._checker, self._passages, self._query = checker, passages, query
        self._threshold = checker.settings.own_threshold if own else checker.settings.threshold
        self._parts = source_parts(passages, checker.tokenizer)
        self._windows = list(cut_windows(self._parts, SOURCE_TOKENS))
        self._literals = Literals([query, *also_known, *(f"{passage.heading}\n{passage.text}" for passage in passages)])
        self._stems = cache(self._part_stems)

    def verdicts(self, answer: str, start: int = 0) -> Iterator[SentenceVerdict]:
        """The verdict on each segment of an answer. The text before `start` is only read as context."""
        outline = Outline(answer)
        parts = answer_parts(outline, self._checker.tokenizer, bool(self._query))
        done = next((index for index, part in enumerate(parts) if part.place.end > start), len(parts))
        windows = list(cut_windows(parts, ANSWER_TOKENS, done))
        pending: dict[int, list[_SentenceScores]] = {}
        for window, following in zip(windows, [*windows[1:], None], strict=False):
            for index, scores in self._read(window, outline).items():
                pending.setdefault(index, []).append(scores)
            # A long block of code goes on in the next window.
            finished = range(done, following.owners[0] if following else len(parts))
            yield from self._judge(outline, parts, {index: pending.pop(index, []) for index in finished}, window)
            done = finished.stop
        yield from (SentenceVerdict(part.place.start, part.place.end) for part in parts[done:])

    def _read(self, window: TokenWindow, outline: Outline) -> dict[int, _SentenceScores]:
        """Score the sentences in one window of the answer against every window of the sources."""
        sentences = _token_slices(window.owners)
        claims = {index: set(stems(outline.part(index))) for index in sentences}
        window_logits: list[Tensor] = []
        likeness: dict[int, dict[int, float]] = {index: {} for index in sentences}
        for sources in self._windows or [TokenWindow([], [])]:
            inputs = model_input(sources, self._query, window, self._checker.tokenizer)
            logits, states = self._checker.read(inputs)
            window_logits.append(logits)
            cosines = states[inputs.answer] @ states[inputs.sources].T
            slices = {part: span for part, span in _token_slices(sources.owners).items() if self._parts[part].place.end}
            if not slices:
                continue
            # For each answer token, the cosine to its closest token in each part.
            closest = torch.stack([cosines[:, tokens].amax(dim=1) for tokens in slices.values()], dim=1)
            for index, tokens in sentences.items():
                scores = dict(zip(slices, closest[tokens].mean(dim=0).tolist(), strict=True))
                ranked = sorted(slices, key=lambda part: (-len(claims[index] & self._stems(part)), -scores[part]))
                candidates = (*ranked[:_CITATION_CANDIDATES], max(slices, key=scores.__getitem__))
                likeness[index] |= {part: scores[part] for part in candidates}
        merged = over_windows(torch.stack(window_logits))
        return {index: _SentenceScores(merged[tokens], likeness[index]) for index, tokens in sentences.items()}

    def _judge(
        self,
        outline: Outline,
        parts: Sequence[TokenizedSegment],
        scores_by_part: dict[int, list[_SentenceScores]],
        window: TokenWindow,
    ) -> Iterator[SentenceVerdict]:
        """Yield each sentence's verdict, with its citations.

        A supported sentence that shares few words with its citations is either a paraphrase or small talk.
        Small talk also passes when the model is given no sources, and then it gets no citations.
        """
        bare_input = model_input(TokenWindow([], []), self._query, window, self._checker.tokenizer)
        sourceless_logits, sentences = cache(lambda: self._checker.read(bare_input)[0]), _token_slices(window.owners)
        for index, pieces in scores_by_part.items():
            text = outline.part(index)
            if not (pieces and any(map(str.isalnum, text))):
                yield SentenceVerdict(parts[index].place.start, parts[index].place.end)
                continue
            verdict = self._verdict(text, parts[index], torch.cat([piece.logits for piece in pieces]))
            claim, likeness = set(stems(text)), {part: x for piece in pieces for part, x in piece.likeness.items()}
            shared = {part: claim & self._stems(part) for part in likeness}
            cited = [] if verdict.refusal else choose_citations(claim, shared, likeness)
            overlap, has_digit = sum(len(shared[part]) for part in cited), any(map(str.isdigit, text))
            if not verdict.supported:
                cited = cited if overlap else []
            elif cited and overlap < 2 and 2 * overlap < max(len(claim), 1) and index in sentences and not has_digit:
                cited = [] if self._score(sourceless_logits()[sentences[index]]) >= 0.5 else cited
            yield replace(verdict, citations=tuple(self._parts[part].place for part in cited))

    def _verdict(self, text: str, part: TokenizedSegment, logits: Tensor) -> SentenceVerdict:
        start, end = part.place.start, part.place.end
        if sentence_logits(logits)[REFUSAL] > 0 and self._score(logits) >= self._threshold:
            return SentenceVerdict(start, end, score=self._score(logits), refusal=True)
        if changed := [(start + first, start + last) for first, last in self._literals.changed_code(text)]:
            return SentenceVerdict(start, end, False, 0.0, doubted=tuple(sorted(changed)))
        penalty = self._checker.settings.figure_penalty
        score = self._score(logits, penalty if penalty and self._literals.has_new_figure(text) else 0.0)
        if score >= self._threshold:
            return SentenceVerdict(start, end, True, score)
        doubts = logits[:, UNSUPPORTED]
        mask = (doubts >= min(float(doubts.max()) - _DOUBT_RANGE, 0.0)).tolist()
        return SentenceVerdict(
            start, end, False, score, doubted=_merge_spans([s for s, m in zip(part.spans, mask, strict=True) if m])
        )

    @staticmethod
    def _score(logits: Tensor, penalty: float = 0.0) -> float:
        return 1 / (1 + math.exp(min(float(sentence_logits(logits)[UNSUPPORTED]) + penalty, 700)))

    def _part_stems(self, part: int) -> set[str]:
        place = self._parts[part].place
        return set(stems(self._passages[place.index].text[place.start : place.end]))


def _token_slices(owners: Sequence[int]) -> dict[int, slice]:
    """Where each part's tokens lie in a window."""
    runs, start = {}, 0
    for owner, tokens in groupby(owners):
        runs[owner] = slice(start, start := start + len(list(tokens)))
    return runs


def _merge_spans(words: Sequence[Span]) -> tuple[Span, ...]:
    """Merge the spans of neighbouring words, and drop empty ones."""
    spans: list[Span] = []
    for start, end in sorted(word for word in words if word[0] < word[1]):
        if spans and start <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return tuple(spans)
