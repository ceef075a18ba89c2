"""Writing from a prompt, a sentence at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rag_filters.models.loading import decoder_start
from rag_filters.models.process import forward_pass
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings, countdown
from rag_filters.text.segments import split


class Draft(NamedTuple):
    """A written sentence, and the mean log probability of its tokens. Beam search reports 0."""

    text: str
    confidence: float


@dataclass(frozen=True)
class Generator:
    """A BART or T5 with its settings. Threads may share it, and it holds no lock between tokens.

    Attributes:
        lengths: The embeddings of the length tokens, shape (bins, width), if the decoder reads them. The embedding
            of the length still to be written is added to each decoder input.
    """

    model: Any
    tokenizer: Tokenizer
    settings: GeneratorSettings
    lengths: Tensor | None = None

    def __post_init__(self) -> None:
        """Refuse beam search if it would ignore the length tokens."""
        if self.lengths is not None and self.settings.beams > 1:
            raise ValueError("A generator whose decoder reads the length tokens writes greedily, so beams must be 1.")

    def spells(self, texts: Iterable[str]) -> bool:
        """Whether it has tokens for every character. T5 has none for "<" or "ñ", and would silently drop them."""
        return all(map(self.tokenizer.knows, {character for text in texts for character in text}))

    def sentences(self, ids: list[int], length: int, most: int, fewest: int = 1) -> Iterator[Draft]:
        """Ask for `length` tokens, and write from `fewest` to `most`. A sentence that is cut short is left out."""
        greedy = self._greedy(ids, length, most, fewest)
        written: list[int] = []
        text, offset, log_probs = "", 0, list[float]()
        for token, log_prob in greedy if self.settings.beams == 1 else self._beam_search(ids, most, fewest):
            written.append(token)
            text = self.tokenizer.decode(written)[offset:]
            if len(parts := split(text)) > 1:
                yield Draft(text[parts[0].start : parts[0].end], fmean(log_probs or [log_prob]))
                text, offset, log_probs = text[parts[0].end :], offset + parts[0].end, []
            log_probs.append(log_prob)
        if text.strip() and (len(written) < most or text.endswith(".")):
            yield Draft(text.strip(), fmean(log_probs))

    def decoder_inputs(self, tokens: list[int], place: int, length: int) -> Tensor:
        """Some tokens that follow `place` others in the decoder, as embeddings of shape (1, tokens, width)."""
        embedded: Tensor = self.model.get_decoder().embed_tokens(torch.tensor([tokens], device=self.model.device))
        if self.lengths is None:
            return embedded
        return embedded + self.lengths[[countdown(length, place + i) for i in range(len(tokens))]].to(embedded)

    @property
    def _forbidden_ids(self) -> list[int]:
        config = self.model.config
        return sorted(
            token for token in self.tokenizer.control_ids - {config.eos_token_id} if token < config.vocab_size
        )

    def _greedy(self, ids: list[int], length: int, max_tokens: int, min_tokens: int) -> Iterator[tuple[int, float]]:
        model, eos, prefix_size = self.model, self.model.config.eos_token_id, self.settings.no_repeat - 1
        device, forbidden = model.device, self._forbidden_ids
        with forward_pass(device.type):
            encoded = model.get_encoder()(input_ids=torch.tensor([ids], device=device))
        written: list[int] = []
        followers: dict[tuple[int, ...], list[int]] = {}
        cache, position, inputs = None, 0, decoder_start(model)
        while len(written) < max_tokens:
            repeats = followers.setdefault(tuple(written[-prefix_size:]), [])
            banned = forbidden + repeats + [eos] * (len(written) < max(min_tokens, 1))
            with forward_pass(device.type):
                embeds = self.decoder_inputs(inputs, position, length)
                output = model(encoder_outputs=encoded, decoder_inputs_embeds=embeds, cache=cache, use_cache=True)
                logits = output.logits[0, -1].float().cpu()
                token = int(logits.index_fill(0, torch.tensor(banned), -torch.inf).argmax())
            if token == eos:
                return
            yield token, float(logits[token] - logits.logsumexp(dim=0))
            # Banning a later piece of a word would misspell it.
            if self.tokenizer.starts_word(token):
                repeats.append(token)
            written.append(token)
            cache, position, inputs = output.cache, position + len(inputs), [token]

    def _beam_search(self, ids: list[int], max_tokens: int, min_tokens: int) -> list[tuple[int, float]]:
        model, start = self.model, decoder_start(self.model)
        with forward_pass(model.device.type):
            written = model.generate(
                input_ids=torch.tensor([ids], device=model.device),
                attention_mask=torch.ones(1, len(ids), dtype=torch.long, device=model.device),
                decoder_input_ids=torch.tensor([start], device=model.device),
                num_beams=self.settings.beams,
                length_penalty=2.0,
                early_stopping=True,
                no_repeat_ngram_size=self.settings.no_repeat,
                min_length=len(start) + min_tokens,
                max_length=len(start) + max_tokens,
                suppress_tokens=self._forbidden_ids,
            )
            return [(token, 0.0) for token in written[0, len(start) :].tolist() if token != model.config.eos_token_id]
