"""Finding a model's files. Downloads, weights and tokenizers all go through here, so they agree on a revision."""

import os
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from rag_filters.models.files import MODULES_CONFIG, further_files, has_vocabulary, is_cross_encoder, weight_files
from rag_filters.models.files import read_json as read_json

SETTINGS_FILE = "rag_filters.json"
FILTER_HEAD_FILES = "step-*.safetensors"
ADAPTER_FOLDERS = "adapter-*"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
BASE_FILES = (
    "config.json",
    "generation_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
CARD_FILE = "MODEL_CARD.md"
SUMMARIZER_FILE = "hqfs.json"
CHECKER_FILE = "checker.json"
HEAD_FILES = "head-*.safetensors"
LENGTH_FILES = "lengths-*.safetensors"
# What a summarizer's folder holds beside its own weights.
_SUMMARIZER_MODELS = ("intent.json", "filter/*", "checker/*", "multilingual/*")
SUMMARIZER_PARTS = ("ranker-*/*", "generator-*/*", LENGTH_FILES)

SHIPPED = Path(__file__).parent.parent / "weights"
_SHIPPED_NAMES = sorted(path.parent.name for path in SHIPPED.glob(f"*/{SETTINGS_FILE}"))
_SHIPPED_HINT = (
    f"The shipped filters are {', '.join(map(repr, _SHIPPED_NAMES))}, and the summarizers 'base' and 'multilingual'."
)


@dataclass(frozen=True)
class Hub:
    """Where downloads go, whether they are allowed, whether they show a progress bar, and the token for them."""

    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False
    progress: bool = False
    token: str | bool | None = field(default=None, repr=False)

    def locate(self, model: str | os.PathLike[str], revision: str | None = None) -> Path:
        """The folder of a shipped model, a local one or a hub id, tried in that order."""
        if not isinstance(model, str | os.PathLike) or not str(model).strip():
            raise ValueError(f"model must be a name, a folder or a Hugging Face id, got {model!r}. {_SHIPPED_HINT}")
        path = Path(model).expanduser()
        if revision is not None and (model in _SHIPPED_NAMES or path.is_dir()):
            raise ValueError(f"revision is for a model on the Hugging Face Hub, and {str(model)!r} is on this machine.")
        if model in _SHIPPED_NAMES:
            return SHIPPED / model
        if path.is_dir():
            return path.resolve()
        if not isinstance(model, str) or path.exists() or path.is_absolute() or model.startswith("."):
            raise FileNotFoundError(f"There is no model folder at {str(model)!r}.")
        try:
            return self.fetch(model, revision)
        except OSError as error:
            raise OSError(f"{error} {_SHIPPED_HINT}") from error

    def fetch(self, name: str, revision: str | None = None, *, any_type: bool = False) -> Path:
        """The folder of a hub model, downloaded if need be. Unless `any_type`, it must be one that can filter."""
        # A pinned revision cannot change, so a whole copy in the cache needs no request.
        pinned = revision and re.fullmatch("[0-9a-f]{40}", revision)
        if revision and pinned and (folder := self._cached(name, revision)) and (any_type or not further_files(folder)):
            return folder
        folder = self._snapshot(name, revision, ("config.json", SETTINGS_FILE if any_type else MODULES_CONFIG))
        if not any_type and (folder / "config.json").exists() and not is_cross_encoder(folder):
            read_model_type(folder, name)  # Fail before gigabytes of the wrong model are fetched.
        files = (*BASE_FILES, SETTINGS_FILE, FILTER_HEAD_FILES, f"*{ADAPTER_CONFIG}", f"*{ADAPTER_WEIGHTS}", CARD_FILE)
        folder = self._snapshot(name, revision, (*files, SUMMARIZER_FILE, *SUMMARIZER_PARTS, *_SUMMARIZER_MODELS))
        fetched: tuple[str, ...] = ()
        # Repeat, because a file just fetched may name more files.
        while not any_type and (further := further_files(folder)) not in (fetched, ()):
            folder, fetched = self._snapshot(name, revision, further), further
        return folder

    def _cached(self, name: str, revision: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        cache_dir = None if self.cache_dir is None else Path(self.cache_dir)
        needed = ("config.json", "tokenizer.json", "model.safetensors")
        try:
            paths = [try_to_load_from_cache(name, file, cache_dir, revision) for file in needed]
        except HFValidationError as error:
            raise OSError(self._failure_message(name, error)) from error
        return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None

    def _snapshot(self, name: str, revision: str | None, files: tuple[str, ...]) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        class Silent(tqdm):
            def __init__(self, *args: object, **options: object) -> None:
                super().__init__(*args, **options | {"disable": True})

        try:
            folder = snapshot_download(
                name,
                revision=revision,
                token=self.token,
                cache_dir=None if self.cache_dir is None else Path(self.cache_dir),
                local_files_only=self.local_files_only,
                allow_patterns=list(files),
                tqdm_class=None if self.progress else Silent,
            )
        except Exception as error:
            # huggingface_hub does not wrap the errors of its HTTP client, or those from parsing a proxy's page.
            raise OSError(self._failure_message(name, error)) from error
        return Path(folder)

    def _failure_message(self, name: str, error: Exception) -> str:
        from huggingface_hub.errors import (
            HFValidationError,
            LocalEntryNotFoundError,
            RepositoryNotFoundError,
            RevisionNotFoundError,
        )

        cause = (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error
        detail = f"{type(cause).__name__}: {textwrap.shorten(str(cause), 300)}"
        if isinstance(error, RevisionNotFoundError):
            return f"The model {name!r} has no such revision ({detail})."
        if isinstance(error, HFValidationError | RepositoryNotFoundError):
            return (
                f"The model {name!r} was not found: it is no folder, and not on the Hugging Face Hub ({detail}). "
                "A private or gated model needs a token."
            )
        why = (
            "local_files_only is set"
            if self.local_files_only
            else f"the Hugging Face Hub cannot be reached, or the download failed ({detail})"
        )
        return (
            f"The model {name!r} is not in the local cache, and {why}. Check the name, the network and any proxy, "
            "or run `rag-filters download --to DIR` where there is a network and load DIR."
        )


def read_model_type(folder: Path, name: str) -> str:
    """Whether a Hugging Face folder holds a "t5" or a "bart"."""
    model_type = read_json(folder / "config.json").get("model_type")
    if model_type not in ("t5", "bart"):
        if is_cross_encoder(folder):
            raise ValueError(f"{name!r} is a cross-encoder, and this needs a BART or T5 encoder-decoder.")
        raise ValueError(
            f"{name!r} is a {model_type!r} model that scores no pairs of texts. "
            "The filter needs a cross-encoder, or a BART or T5 encoder-decoder."
        )
    return str(model_type)


def check_base(folder: Path, name: str) -> None:
    """Require a complete folder for a BART, a T5 or a cross-encoder."""
    if (folder / SUMMARIZER_FILE).exists():
        raise ValueError(f"{name!r} is a summarizer. Open it with HQFSSummarizer.")
    _require(folder, name, "config.json")
    if not is_cross_encoder(folder):
        read_model_type(folder, name)
        check_whole(folder, name)
    elif not weight_files(folder):
        _require(folder, name, "model*.safetensors")
    elif not has_vocabulary(folder):
        _require(folder, name, "tokenizer.json")


def check_whole(folder: Path, name: str) -> None:
    """Require the files of a Hugging Face model."""
    for pattern in ("config.json", "model*.safetensors", "tokenizer.json"):
        _require(folder, name, pattern)


def _require(folder: Path, name: str, pattern: str) -> None:
    if not any(folder.glob(pattern)):
        raise FileNotFoundError(
            f"The model {name!r} has no {pattern.replace('*', '')}. A model needs config.json, tokenizer.json "
            "and weights as safetensors, which Hugging Face's `save_pretrained` writes."
        )
