"""A model's files: reading its JSON, and telling which kind of model a folder holds and what else it needs."""

import json
import re
from pathlib import Path
from typing import Any

MODULES_CONFIG = "config_sentence_transformers.json"
_MODULES = "modules.json"
_MODULE_FILES = (MODULES_CONFIG, _MODULES, "sentence_bert_config.json", "*processor_config.json")
_OLDER_WEIGHTS = ("pytorch_model*.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "spm.model", "*.bpe.model", "tokenizer.model")
CODE_FILES = "*.py"


class DamagedFileError(OSError, ValueError):
    """A model's file is there, and cannot be read."""


def parse_json(path: Path) -> Any:
    """Parse a JSON file, whatever type of value it holds."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: it is not valid JSON ({error}).") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a settings file."""
    if not isinstance(value := parse_json(path), dict):
        raise ValueError(f"{path} must hold a JSON object.")
    return value


def is_cross_encoder(folder: Path) -> bool:
    """Whether a folder holds a classifier of text pairs. A BART or T5 with several labels is read as a summarizer."""
    if not (folder / "config.json").exists():
        return False
    config = read_json(folder / "config.json")
    classes = [*(config.get("architectures") or ()), *config.get("auto_map", ())]
    classifies = any(name.endswith("ForSequenceClassification") for name in classes)
    summarizes = config.get("model_type") in ("t5", "bart") and len(config.get("id2label", ())) != 1
    return is_sentence_transformers(folder) or (classifies and not summarizes)


def is_sentence_transformers(folder: Path) -> bool:
    """Whether sentence-transformers saved a cross-encoder here, as modules that only it can assemble."""
    return (folder / MODULES_CONFIG).exists() and read_json(folder / MODULES_CONFIG).get("model_type") == "CrossEncoder"


def needs_sentence_transformers(folder: Path) -> bool:
    """Whether only sentence-transformers formats its pairs correctly: with modules, a prompt or a template."""
    config = folder / "tokenizer_config.json"
    templated = (folder / "chat_template.jinja").exists() or (
        config.exists() and read_json(config).get("chat_template")
    )
    return is_sentence_transformers(folder) or bool(templated)


def weight_files(folder: Path) -> list[Path]:
    """A model's weights: safetensors if it has them."""
    return [*folder.glob("model*.safetensors")] or [*folder.glob(_OLDER_WEIGHTS[0])]


def has_vocabulary(folder: Path) -> bool:
    """Whether a folder has a vocabulary file. Without one, Hugging Face makes a tokenizer that knows no word."""
    return any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", *_VOCABULARIES))


def further_files(folder: Path) -> tuple[str, ...]:
    """Patterns of what a cross-encoder needs beyond `BASE_FILES`, going by the files that are there already."""
    if not (is_cross_encoder(folder) or is_sentence_transformers(folder)):
        return ()
    patterns: list[str] = []
    if is_sentence_transformers(folder):
        paths = (module["path"] for module in _modules(folder))
        patterns += [*_MODULE_FILES, *(f"{path}/*" for path in paths if re.fullmatch(r"\w[\w.-]*", path))]
    configs = [path for path in (folder / "config.json", folder / "tokenizer_config.json") if path.exists()]
    has_custom_modules = any(not module["type"].startswith("sentence_transformers.") for module in _modules(folder))
    if has_custom_modules or any("auto_map" in read_json(path) for path in configs):
        patterns.append(CODE_FILES)
    if not any(folder.glob("model*.safetensors")):
        patterns += _OLDER_WEIGHTS
    if not (folder / "tokenizer.json").exists():
        patterns += [*_VOCABULARIES, "added_tokens.json"]
    return tuple(patterns)


def _modules(folder: Path) -> list[dict[str, Any]]:
    return list(parse_json(folder / _MODULES)) if (folder / _MODULES).exists() else []
