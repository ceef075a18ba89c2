"""A whole BART or T5 model: it writes a summary and reports one layer's cross-attention."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor


class Summarizer:
    """Wraps a Hugging Face sequence-to-sequence model. Threads may share it."""

    def __init__(self, model: Any) -> None:
        """Take ownership of a model. Only its decoder needs the slow attention that returns weights."""
        self._model = model.eval()
        self._start: list[int] = [model.generation_config.decoder_start_token_id]
        if model.config.model_type == "bart":
            self._start.append(model.config.bos_token_id)
        is_t5 = model.config.model_type == "t5"
        self.depth: int = model.config.num_decoder_layers if is_t5 else model.config.decoder_layers
        self.positions: int | None = None if is_t5 else model.config.max_position_embeddings
        self.task_prefix = "summarize:" if is_t5 else ""
        self.device: torch.device = model.device
        decoder = model.get_decoder()
        decoder.config = type(decoder.config).from_dict(decoder.config.to_dict(), attn_implementation="eager")
        for module in decoder.modules():
            if hasattr(module, "config"):
                module.config = decoder.config

    def attend(self, ids: list[int], layer: int, longest: int, controls: Collection[int]) -> tuple[list[int], Tensor]:
        """Summarize greedily, then feed the summary back once.

        Args:
            ids: The encoder's input.
            layer: The decoder layer to read.
            longest: The most tokens to write.
            controls: Control tokens, which are no part of a summary.

        Returns:
            The summary's tokens, and the attention with which each was written, averaged over heads:
            shape (summary tokens, input tokens).
        """
        model = self._model
        encoded = model.get_encoder()(input_ids=torch.tensor([ids], device=model.device))
        end = model.config.eos_token_id
        written = model.generate(
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor([self._start], device=model.device),
            attention_mask=torch.ones(1, len(ids), dtype=torch.long, device=model.device),
            do_sample=False,
            num_beams=1,
            min_length=len(self._start) + 1,
            max_length=len(self._start) + longest,
            suppress_tokens=[token for token in controls if token != end],
        )
        summary = [token for token in written[0, len(self._start) :].tolist() if token != end]
        output = model.get_decoder()(
            input_ids=written[:, : len(self._start) + len(summary) - 1],
            encoder_hidden_states=encoded.last_hidden_state,
            output_attentions=True,
            use_cache=False,
        )
        return summary, output.cross_attentions[layer][0, :, len(self._start) - 1 :].float().mean(dim=0)


def load_summarizer(folder: Path, device: torch.device, dtype: torch.dtype) -> Summarizer:
    """Read a Hugging Face folder."""
    from transformers import AutoModelForSeq2SeqLM, GenerationConfig

    try:
        with quiet_transformers():
            model, report = AutoModelForSeq2SeqLM.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
    except SafetensorError as error:
        raise OSError(f"The weights in {folder} are damaged ({error}). Download the model again.") from error
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"The checkpoint in {folder} lacks {len(missing)} weights, such as {missing[0]!r}.")
    # A checkpoint's own decoding settings (beams, a forced minimum length) must not decide a score.
    tokens = {f"{name}_token_id": getattr(model.generation_config, f"{name}_token_id") for name in _TOKENS}
    model.generation_config = GenerationConfig(**tokens, no_repeat_ngram_size=3)
    return Summarizer(model.to(device))


_TOKENS = ("decoder_start", "eos", "pad")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hold back the loader's progress bar and its report, which is checked here instead."""
    from transformers.utils import logging as hf_logging

    verbosity = hf_logging.get_verbosity()
    hf_logging.set_verbosity(logging.ERROR)
    hook = hf_logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        hf_logging.set_tqdm_hook(hook)
        hf_logging.set_verbosity(verbosity)
