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

# A word is doubted if its logit is within so much of the sentence's highest.
_DOUBT_RANGE = 1.5
# Of each window of the sources, so many parts are candidates for a sentence's citations.
_CANDIDATES = 6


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
        folder, chosen = stored.encoder.locate(hub), choose_dtype(dtype, device, "t5", under_head=True)
        encoder = shared_weights(load_encoder, folder, device, chosen, stored.encoder.adapter)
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
            # A few of T5's dimensions dwarf the rest.
            return logits, normalize((states - states.mean(dim=0)) / (states.std(dim=0) + 1e-6), dim=1).cpu()


class _Reading(NamedTuple):
    """A sentence's logits, shape (tokens, 2), and how like it each of the closest parts of the sources is."""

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
        """Tokenize the sources. Code may also come from `also_known`. Our `own` text has a stricter cut-off."""
        self._checker, self._passages, self._query = checker, passages, query
        self._threshold = checker.settings.own_threshold if own else checker.settings.threshold
        self._parts = source_parts(passages, checker.tokenizer)
        self._windows = list(cut_windows(self._parts, SOURCE_TOKENS))
        self._literals = Literals([query, *also_known, *(f"{one.heading}\n{one.text}" for one in passages)])
        self._stems = cache(self._part_stems)

    def verdicts(self, answer: str, start: int = 0) -> Iterator[SentenceVerdict]:
        """The verdict on each segment of an answer. The text before `start` is only read as context."""
        outline = Outline(answer)
        parts = answer_parts(outline, self._checker.tokenizer, bool(self._query))
        done = next((at for at, part in enumerate(parts) if part.place.end > start), len(parts))
        windows = list(cut_windows(parts, ANSWER_TOKENS, done))
        pending: dict[int, list[_Reading]] = {}
        for window, following in zip(windows, [*windows[1:], None], strict=False):
            for at, reading in self._read(window, outline).items():
                pending.setdefault(at, []).append(reading)
            # A long block of code goes on in the next window.
            finished = range(done, following.owners[0] if following else len(parts))
            yield from self._judge(outline, parts, {at: pending.pop(at, []) for at in finished}, window)
            done = finished.stop
        yield from (SentenceVerdict(part.place.start, part.place.end) for part in parts[done:])

    def _read(self, window: TokenWindow, outline: Outline) -> dict[int, _Reading]:
        """One window of the answer against each window of the sources."""
        sentences = _runs(window.owners)
        claims = {at: set(stems(outline.part(at))) for at in sentences}
        found: list[Tensor] = []
        likeness: dict[int, dict[int, float]] = {at: {} for at in sentences}
        for sources in self._windows or [TokenWindow([], [])]:
            given = model_input(sources, self._query, window, self._checker.tokenizer)
            logits, states = self._checker.read(given)
            found.append(logits)
            cosines = states[given.answer] @ states[given.sources].T
            runs = {part: own for part, own in _runs(sources.owners).items() if self._parts[part].place.end}
            if not runs:
                continue
            # Each token of the answer, beside its closest token in each part.
            closest = torch.stack([cosines[:, own].amax(dim=1) for own in runs.values()], dim=1)
            for at, own in sentences.items():
                scores = dict(zip(runs, closest[own].mean(dim=0).tolist(), strict=True))
                ranked = sorted(runs, key=lambda part: (-len(claims[at] & self._stems(part)), -scores[part]))
                candidates = (*ranked[:_CANDIDATES], max(runs, key=scores.__getitem__))
                likeness[at] |= {part: scores[part] for part in candidates}
        merged = over_windows(torch.stack(found))
        return {at: _Reading(merged[own], likeness[at]) for at, own in sentences.items()}

    def _judge(
        self,
        outline: Outline,
        parts: Sequence[TokenizedSegment],
        readings: dict[int, list[_Reading]],
        window: TokenWindow,
    ) -> Iterator[SentenceVerdict]:
        """A sentence that shares few words with its closest source is a paraphrase, or else it claims nothing.

        The model tells which: small talk passes with no sources at all.
        """
        alone = model_input(TokenWindow([], []), self._query, window, self._checker.tokenizer)
        sourceless, sentences = cache(lambda: self._checker.read(alone)[0]), _runs(window.owners)
        for at, own in readings.items():
            text = outline.part(at)
            if not (own and any(map(str.isalnum, text))):
                yield SentenceVerdict(parts[at].place.start, parts[at].place.end)
                continue
            verdict = self._verdict(text, parts[at], torch.cat([one.logits for one in own]))
            claim, likeness = set(stems(text)), {part: x for one in own for part, x in one.likeness.items()}
            shared = {part: claim & self._stems(part) for part in likeness}
            cited = [] if verdict.refusal else choose_citations(claim, shared, likeness)
            common, has_digit = sum(len(shared[part]) for part in cited), any(map(str.isdigit, text))
            if not verdict.supported:
                cited = cited if common else []
            elif cited and common < 2 and 2 * common < max(len(claim), 1) and at in sentences and not has_digit:
                cited = [] if self._score(sourceless()[sentences[at]]) >= 0.5 else cited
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
        chosen = (doubts >= min(float(doubts.max()) - _DOUBT_RANGE, 0.0)).tolist()
        return SentenceVerdict(
            start, end, False, score, doubted=_joined([s for s, c in zip(part.spans, chosen, strict=True) if c])
        )

    @staticmethod
    def _score(logits: Tensor, penalty: float = 0.0) -> float:
        return 1 / (1 + math.exp(min(float(sentence_logits(logits)[UNSUPPORTED]) + penalty, 700)))

    def _part_stems(self, part: int) -> set[str]:
        place = self._parts[part].place
        return set(stems(self._passages[place.index].text[place.start : place.end]))


def _runs(owners: Sequence[int]) -> dict[int, slice]:
    """Where each part's tokens lie in a window."""
    runs, start = {}, 0
    for owner, tokens in groupby(owners):
        runs[owner] = slice(start, start := start + len(list(tokens)))
    return runs


def _joined(words: Sequence[Span]) -> tuple[Span, ...]:
    """Neighbouring words share a span."""
    spans: list[Span] = []
    for start, end in sorted(word for word in words if word[0] < word[1]):
        if spans and start <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return tuple(spans)
