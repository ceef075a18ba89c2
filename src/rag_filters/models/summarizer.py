"""A whole BART or T5 model: it writes a summary and reports its cross-attention."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from rag_filters.models.adapters import Adapter


class Summarizer:
    """Wraps a Hugging Face sequence-to-sequence model. Threads may share it."""

    def __init__(self, model: Any) -> None:
        """Take ownership of a model. Only its decoder needs the slow attention that returns weights."""
        self.model = model.eval()
        self.start: list[int] = [model.generation_config.decoder_start_token_id]
        if model.config.model_type == "bart":
            self.start.append(model.config.bos_token_id)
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


def load_summarizer(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None
) -> Summarizer:
    """Read a Hugging Face folder, and merge an adapter into it."""
    from transformers import AutoModelForSeq2SeqLM, GenerationConfig

    try:
        with quiet_transformers():
            model, report = AutoModelForSeq2SeqLM.from_pretrained(
                folder,
                dtype=torch.float32 if adapter else dtype,
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
            )
    except SafetensorError as error:
        raise OSError(f"The weights in {folder} are damaged ({error}). Download the model again.") from error
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"The checkpoint in {folder} lacks {len(missing)} weights, such as {missing[0]!r}.")
    if adapter:
        for name, merged in adapter.merged(model.state_dict()).items():
            model.get_parameter(name).data = merged
    # A checkpoint's own decoding settings (beams, a forced minimum length) must not decide a score.
    tokens = {f"{name}_token_id": getattr(model.generation_config, f"{name}_token_id") for name in _TOKENS}
    model.generation_config = GenerationConfig(**tokens, no_repeat_ngram_size=3)
    return Summarizer(model.to(device, dtype))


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
