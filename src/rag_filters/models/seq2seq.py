"""A whole BART or T5 model: it writes a summary and reports its cross-attention."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rag_filters.models.adapters import Adapter
from rag_filters.models.checkpoints import decoder_start, load_writer
from rag_filters.models.hub import read_model_type
from rag_filters.models.int8 import float_format


class Seq2Seq:
    """Wraps a Hugging Face sequence-to-sequence model. Threads may share it."""

    def __init__(self, model: Any) -> None:
        """Take ownership of a model. Only its decoder needs the slow attention that returns weights."""
        self.model = model.eval()
        self.start = decoder_start(model)
        is_t5 = model.config.model_type == "t5"
        self.depth: int = model.config.num_decoder_layers if is_t5 else model.config.decoder_layers
        self.positions: int = 0 if is_t5 else model.config.max_position_embeddings
        self.task_prefix = "summarize:" if is_t5 else ""
        self.device: torch.device = model.device
        decoder = model.get_decoder()
        decoder.config = type(decoder.config).from_dict(decoder.config.to_dict(), attn_implementation="eager")
        for module in decoder.modules():
            if hasattr(module, "config"):
                module.config = decoder.config

    def check_layer(self, layer: int) -> None:
        """Require a decoder layer that exists."""
        if not -self.depth <= layer < self.depth:
            raise ValueError(f"layer={layer} does not exist: the decoder has {self.depth} layers.")

    def attend(
        self, ids: list[int], visible: list[bool], longest: int, controls: Collection[int]
    ) -> tuple[list[int], Tensor]:
        """Summarize greedily, then feed the summary back once.

        Args:
            ids: The encoder's input.
            visible: Which of its tokens the summary is written from.
            longest: The most tokens to write.
            controls: Control tokens, which are no part of a summary.

        Returns:
            The summary's tokens, and the attention with which each was written, averaged over heads:
            shape (layers, summary tokens, input tokens).
        """
        model = self.model
        encoded = model.get_encoder()(input_ids=torch.tensor([ids], device=model.device))
        end = model.config.eos_token_id
        written = model.generate(
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor([self.start], device=model.device),
            attention_mask=torch.tensor([visible], dtype=torch.long, device=model.device),
            do_sample=False,
            num_beams=1,
            min_length=len(self.start) + 1,
            max_length=len(self.start) + longest,
            suppress_tokens=[token for token in controls if token != end],
        )
        summary = [token for token in written[0, len(self.start) :].tolist() if token != end]
        output = model.get_decoder()(
            input_ids=written[:, : len(self.start) + len(summary) - 1],
            encoder_hidden_states=encoded.last_hidden_state,
            output_attentions=True,
            use_cache=False,
        )
        layers = [layer[0, :, len(self.start) - 1 :].float().mean(dim=0) for layer in output.cross_attentions]
        return summary, torch.stack(layers)


def load_seq2seq(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Seq2Seq:
    """Read a Hugging Face folder, and merge an adapter into it. Attention is read in floats, never in int8."""
    read_model_type(folder, str(folder))
    return Seq2Seq(load_writer(folder, device, float_format(dtype), adapter))
