"""Loading whole Hugging Face models: strictly, quietly, and once for the process."""

import logging
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from rag_filters.models.adapters import Adapter
from rag_filters.models.files import weight_files
from rag_filters.models.int8 import float_format, with_int8_layers
from rag_filters.models.process import device_turn, shared

T = TypeVar("T")

Loader = Callable[[Path, torch.device, torch.dtype, Adapter | None], T]


def shared_weights(
    load: Loader[T], folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None, **more: Hashable
) -> T:
    """Call `load` through the process-wide cache. The model is loaded again if its weight files have changed."""
    modified = max(path.stat().st_mtime_ns for path in weight_files(folder))
    key = (load, folder, modified, device, dtype, adapter and adapter.folder_name, *more.items())

    def load_locked() -> T:
        with device_turn(device.type):
            return load(folder, device, dtype, adapter, **more)

    return shared(key, load_locked)


def load_writer(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Any:
    """A BART or T5 with its adapter merged, and none of the checkpoint's own decoding settings."""
    from transformers import AutoModelForSeq2SeqLM, GenerationConfig

    model = load_model(AutoModelForSeq2SeqLM, folder, dtype, adapter)
    # Beams or a forced minimum length must not decide a score, or override a length token.
    names = (f"{name}_token_id" for name in ("decoder_start", "eos", "pad"))
    tokens = {name: getattr(model.generation_config, name) for name in names}
    model.generation_config = GenerationConfig(**tokens, no_repeat_ngram_size=3)
    return placed(model, device, dtype)


def load_classifier(folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Any:
    """A BERT with one output and its adapter merged."""
    from transformers import AutoModelForSequenceClassification

    model = load_model(AutoModelForSequenceClassification, folder, dtype, adapter)
    return with_float32_logits(placed(model, device, dtype))


def decoder_start(model: Any) -> list[int]:
    """The tokens that open a decoder's input."""
    opening = [model.config.bos_token_id] if model.config.model_type == "bart" else []
    return [model.generation_config.decoder_start_token_id, *opening]


def placed(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Move a model to its device, and convert it to its number format."""
    return with_int8_layers(model) if dtype == torch.int8 else model.to(device, dtype)


def load_model(
    kind: Any, folder: Path, dtype: torch.dtype, adapter: Adapter | None, spared: Container[str] = (), **options: Any
) -> Any:
    """Open a folder with one of Hugging Face's classes. No weight may be missing, but for those that are `spared`."""
    try:
        with quiet_transformers():
            model, report = kind.from_pretrained(
                folder,
                dtype=torch.float32 if adapter else float_format(dtype),
                output_loading_info=True,
                **{"local_files_only": True, "trust_remote_code": False} | options,
            )
    except (SafetensorError, JSONDecodeError) as error:
        raise OSError(f"The files in {folder} are damaged ({error}). Download the model again.") from error
    if missing := sorted(name for name in report["missing_keys"] if name not in spared):
        raise ValueError(f"The checkpoint in {folder} lacks {len(missing)} weights, such as {missing[0]!r}.")
    if adapter:
        shapes = {name: weight.shape for name, weight in model.state_dict().items()}
        for name, factors in adapter.updates(shapes).items():
            weight = model.get_parameter(name)
            weight.data = weight.data.addmm(*factors)
    return model.eval()


class _Float32Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def with_float32_logits(model: Any, last: Any = None) -> Any:
    """Run a scorer's output layers in float32: `last`, and any linear layer with at most two outputs.

    bfloat16 has three significant digits, so similar texts would tie.
    """
    for name, layer in list(model.named_modules()):
        if (
            isinstance(layer, nn.Linear)
            and layer.weight.dtype != torch.float32
            and (layer.out_features <= 2 or layer is last)
        ):
            upcast = _Float32Linear(layer.in_features, layer.out_features, layer.bias is not None, device="meta")
            upcast.load_state_dict({key: value.float() for key, value in layer.state_dict().items()}, assign=True)
            model.set_submodule(name, upcast)
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the progress bar and the loading report of transformers. `load_model` checks the report instead."""
    from transformers.utils import logging as hf_logging

    verbosity = hf_logging.get_verbosity()
    hf_logging.set_verbosity(logging.ERROR)
    hook = hf_logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        hf_logging.set_tqdm_hook(hook)
        hf_logging.set_verbosity(verbosity)
