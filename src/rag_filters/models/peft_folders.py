"""Third-party adapters. PEFT merges whatever is not a plain LoRA into a whole model, which is then cached."""

import hashlib
import shutil
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rag_filters.models.files import (
    further_files,
    is_cross_encoder,
    needs_sentence_transformers,
    read_json,
    weight_files,
)
from rag_filters.models.folders import matching
from rag_filters.models.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_FILES, Hub
from rag_filters.models.process import loading

# The keys of PEFT's configuration that may be set in an adapter which only adds B @ A to some weights.
_PLAIN_KEYS = """auto_mapping base_model_name_or_path bias exclude_modules inference_mode init_lora_weights
layers_pattern layers_to_transform lora_alpha lora_dropout megatron_core peft_type peft_version qalora_group_size r
revision target_modules task_type use_rslora""".split()
_TOKENIZER_FILES = ("*token*.json", "chat_template.jinja")
_CLASSES = {
    **dict.fromkeys(("SEQ_CLS", "sequence-classification"), "AutoModelForSequenceClassification"),
    "text-generation": "AutoModelForCausalLM",
    "feature-extraction": "AutoModel",
}


def is_peft_folder(folder: Path) -> bool:
    """Whether a folder holds an adapter and no model."""
    return (folder / ADAPTER_CONFIG).exists() and not (folder / "config.json").exists()


def base_of(folder: Path, hub: Hub) -> tuple[str, Path]:
    """The name of the model that an adapter was made for, and its folder."""
    config = read_json(folder / ADAPTER_CONFIG)
    if not (name := config.get("base_model_name_or_path")):
        raise ValueError(f"{folder / ADAPTER_CONFIG} does not name a base_model_name_or_path.")
    if Path(name).expanduser().is_dir():
        return name, Path(name).expanduser().resolve()
    base = hub.fetch(name, config.get("revision"), any_type=True)
    return name, hub.fetch(name, base.name) if is_cross_encoder(base) else base


def is_plain_lora(folder: Path, base: Path) -> bool:
    """Whether merging the adapter only adds B @ A to the base weights. PiSSA and OLoRA also rewrite those weights."""
    config = read_json(folder / ADAPTER_CONFIG)
    return (
        config.get("peft_type") == "LORA"
        and all(key in _PLAIN_KEYS for key, value in config.items() if value)
        and config.get("bias", "none") == "none"
        and config.get("init_lora_weights", True) in (True, False, "gaussian")
        and not (needs_sentence_transformers(folder) or needs_sentence_transformers(base))
        and not (is_cross_encoder(base) and matching(folder, *_TOKENIZER_FILES))
    )


def merged(folder: Path, base: Path, hub: Hub) -> Path:
    """The cached folder of the merged model. The adapter's tokenizer, modules and prompts override the base's."""
    from huggingface_hub import cached_assets_path

    if not find_spec("peft"):
        raise OSError(f"{folder} is no plain LoRA, so PEFT must merge it: pip install 'rag-filters[peft]'")
    if not (folder / ADAPTER_WEIGHTS).exists():
        raise FileNotFoundError(f"The adapter in {folder} has no {ADAPTER_WEIGHTS}.")
    files = {
        path.relative_to(root): path
        for root in (base, folder)
        for path in matching(root, *BASE_FILES, *further_files(root))
        if path.is_file() and (path.parent != root or not path.name.startswith(("config.", "model", "pytorch_model")))
    }
    inputs = [*files.values(), *weight_files(base), folder / ADAPTER_CONFIG, folder / ADAPTER_WEIGHTS]
    name = hashlib.sha256(repr([(path, path.stat().st_mtime_ns) for path in inputs]).encode()).hexdigest()[:16]
    cache = cached_assets_path(
        "rag-filters", "merged", assets_dir=Path(hub.cache_dir, "assets") if hub.cache_dir else None
    )
    with loading():
        if not (cache / name).exists():
            with tempfile.TemporaryDirectory(dir=cache) as temporary:
                _merge(folder, base, files.get(Path("sentence_bert_config.json")), staged := Path(temporary, name))
                for relative, path in files.items():
                    (staged / relative).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, staged / relative)
                # Another process may have finished the same merge first.
                if not (cache / name).exists():
                    staged.rename(cache / name)
    return cache / name


def _merge(folder: Path, base: Path, module_config: Path | None, target: Path) -> None:
    import safetensors.torch
    import torch
    import transformers
    from peft import PeftModel

    from rag_filters.models.loading import load_model, quiet_transformers

    task = read_json(module_config).get("transformer_task") if module_config else None
    default_class = _CLASSES["SEQ_CLS"] if is_cross_encoder(base) else "AutoModelForSeq2SeqLM"
    class_name = _CLASSES.get(task or read_json(folder / ADAPTER_CONFIG).get("task_type") or "", default_class)
    try:
        tensors = safetensors.torch.load_file(folder / ADAPTER_WEIGHTS)
    except safetensors.SafetensorError as error:
        raise OSError(f"{folder / ADAPTER_WEIGHTS} is damaged ({error}).") from error
    non_lora = {
        name.removeprefix("base_model.model."): tensor for name, tensor in tensors.items() if "lora_" not in name
    }
    options: dict[str, Any] = {}
    # A base model with no head does not say how many labels the adapter's head has.
    if class_name == _CLASSES["SEQ_CLS"] and not is_cross_encoder(base):
        sizes = [len(tensor) for name, tensor in non_lora.items() if name.startswith(("classifier", "score"))]
        options = {"num_labels": min(sizes, default=1)}
    model = load_model(getattr(transformers, class_name), base, torch.float32, None, non_lora, **options)
    try:
        with quiet_transformers(), warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            PeftModel.from_pretrained(model, str(folder)).merge_and_unload().save_pretrained(target)
    except (AttributeError, KeyError, NotImplementedError, RuntimeError, UserWarning) as error:
        raise ValueError(f"PEFT cannot merge the adapter in {folder} into its base model: {error}") from error
