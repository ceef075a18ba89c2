"""Third-party cross-encoders, loaded by the library that saved them, to score pairs or to encode for a head."""

import re
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
import torch
from safetensors import SafetensorError
from torch import Tensor

from rag_filters.models.adapters import Adapter
from rag_filters.models.cuda_graphs import GraphedEncoder
from rag_filters.models.encoder import Encoder, Packing
from rag_filters.models.files import is_sentence_transformers, needs_sentence_transformers, parse_json
from rag_filters.models.hub import Hub
from rag_filters.models.int8 import float_format
from rag_filters.models.loading import load_model, placed, quiet_transformers, with_float32_logits
from rag_filters.models.process import forward_pass
from rag_filters.models.tokenizer import AnyLanguageTokenizer, Frame

Pairs = Sequence[tuple[str, str]]

# These may be missing from a checkpoint: sentence-transformers replaces the encoder's pooler with its own pooling.
_UNUSED_WEIGHTS = ("pooler.dense.weight", "pooler.dense.bias")
# How configurations name the label of an irrelevant pair.
_NEGATIVE_LABEL = re.compile(r"no|ir|un|neg|false|bad|(?:label.)?0$", re.IGNORECASE)

_MAX_PAIR_TOKENS = 512


class CrossEncoder(ABC):
    """Gives (query, text) pairs their log odds of relevance. Threads may share it.

    Attributes:
        longest: The most tokens that a pair may have, including its separators and prompt.
        pads: Whether pairs of different lengths can share a batch.
    """

    def __init__(self, model: Any, transformer: Any, tokenizer: Any, device: torch.device) -> None:
        """Take ownership of `model`. `transformer` and `tokenizer` are the Hugging Face objects inside it."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"A cross-encoder needs a fast tokenizer, and {type(tokenizer).__name__} is none.")
        self.device = device
        backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer = AnyLanguageTokenizer(backend, tokenizer.unk_token)
        self.longest: int = min(tokenizer.model_max_length, _max_positions(transformer) or tokenizer.model_max_length)
        self.transformer, self.pair_tokenizer, self._model = transformer, tokenizer, model
        self.pads = None not in (tokenizer.pad_token, getattr(transformer.config, "pad_token_id", None))
        self._sign = _sign(transformer.config)
        # A call with truncation or padding changes the tokenizer's state.
        self._tokenizer_lock = threading.Lock()

    def frame_tokens(self) -> int:
        """How many tokens the model's separators and prompt add to a pair."""
        with self._tokenizer_lock:
            framed = self.unpadded(("a", "a"))["input_ids"]
        return len(framed) - 2 * sum(map(len, self.tokenizer.token_starts("a")))

    def unpadded(self, pair: tuple[str, str]) -> dict[str, Tensor]:
        """One pair's token ids and types, each of shape (tokens,). A model may pad every pair to a fixed length."""
        features = self.features([pair])
        real = features["attention_mask"][0].bool() if "attention_mask" in features else slice(None)
        return {name: features[name][0][real] for name in ("input_ids", "token_type_ids") if name in features}

    def logits(self, pairs: Pairs) -> list[float]:
        """The relevance logit of each pair."""
        if len(pairs) > 1 and not self.pads:
            return [logit for pair in pairs for logit in self.logits([pair])]
        with self._tokenizer_lock:
            features = self.features(pairs)
        with forward_pass(self.device.type):
            inputs = {name: x.to(self.device) if isinstance(x, Tensor) else x for name, x in features.items()}
            return self.outputs(inputs)[0].tolist()

    def outputs(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor]]:
        """Each pair's logit, and every layer's states if the model's configuration asks for them."""
        scores, states = self._run(features)
        rows = scores.float().reshape(len(features["input_ids"]), -1)
        return rows[:, 0] if rows.shape[1] == 1 else self._sign * (rows[:, 1] - rows[:, 0]), states or ()

    @abstractmethod
    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        """Tokenize pairs into the model's inputs. Only one thread may call this at a time."""

    @abstractmethod
    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]: ...


class _Classifier(CrossEncoder):
    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        queries, texts = map(list, zip(*pairs, strict=True))
        options = {"padding": self.pads, "truncation": True, "max_length": min(self.longest, 2**31)}
        return dict(self.pair_tokenizer(queries, texts, **options, return_tensors="pt"))

    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]:
        output = self._model(**features)
        return output.logits, output.get("hidden_states")


class _Modules(CrossEncoder):
    """A cross-encoder that sentence-transformers assembles from modules."""

    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__(model, model.model, model.tokenizer, device)
        # sentence-transformers silently truncates a pair to `max_length`, so longer texts must be split into windows.
        kwargs = [*getattr(model[0], "processing_kwargs", {}).values()]
        self.longest = min([self.longest, *(options["max_length"] for options in kwargs if options.get("max_length"))])
        self.pads &= not any(options.get("padding") in (False, "do_not_pad") for options in kwargs)

    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        prompt = self._model.prompts.get(self._model.default_prompt_name)
        return dict(self._model.preprocess(list(pairs), prompt=prompt))

    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]:
        output = self._model(dict(features))
        return output["scores"], output.get("all_layer_embeddings")


def load_cross_encoder(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None, code_from: Hub | None = None
) -> CrossEncoder:
    """Load a folder. The model's custom code runs only with `code_from`, which fetches any code kept elsewhere."""
    options = {
        "trust_remote_code": code_from is not None,
        "local_files_only": code_from is None or code_from.local_files_only,
    }
    cache = code_from and code_from.cache_dir and str(code_from.cache_dir)
    for path in folder.glob("*token*.json"):
        parse_json(path)  # The libraries' own errors do not name a damaged file.
    if is_sentence_transformers(folder) or (needs_sentence_transformers(folder) and not adapter):
        if adapter:
            raise ValueError(f"An adapter cannot be merged into {folder}. Merge it with sentence-transformers first.")
        model = _load_modules(folder, dtype, cache_folder=cache, **options)
        # sentence-transformers fills missing weights at random. A second load reports them, and only maps the file.
        inner = model.model
        load_model(type(inner), Path(inner.name_or_path), dtype, None, _UNUSED_WEIGHTS, config=inner.config)
        _check_labels(model.num_labels, folder)
        if any(map(model.supports, ("image", "audio", "video"))):
            # Such a model would open a document whose text looks like a path or a URL.
            raise ValueError(f"The model in {folder} also takes images, sound or video. Use one for text alone.")
        return _Modules(with_float32_logits(placed(model, device, dtype), inner.get_output_embeddings()), device)

    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = load_model(AutoModelForSequenceClassification, folder, dtype, adapter, (), cache_dir=cache, **options)
    _check_labels(model.config.num_labels, folder)
    with quiet_transformers():
        tokenizer = AutoTokenizer.from_pretrained(folder, cache_dir=cache, **options)
    return _Classifier(with_float32_logits(placed(model, device, dtype)), model, tokenizer, device)


def _load_modules(folder: Path, dtype: torch.dtype, **options: Any) -> Any:
    if not find_spec("sentence_transformers"):
        raise OSError(f"{folder} needs sentence-transformers: pip install 'rag-filters[sentence-transformers]'")

    import sentence_transformers

    try:
        with quiet_transformers():
            formats = {"dtype": float_format(dtype)}
            return sentence_transformers.CrossEncoder(str(folder), device="cpu", model_kwargs=formats, **options).eval()
    except SafetensorError as error:
        raise OSError(f"The files in {folder} are damaged ({error}). Download the model again.") from error


def _check_labels(labels: int, folder: Path) -> None:
    if labels > 2:
        raise ValueError(f"The model in {folder} has {labels} labels. A cross-encoder for relevance has one or two.")


def _sign(config: Any) -> int:
    """1 if the second of two labels is the relevant one, and -1 if the first is."""
    if config.num_labels != 2:
        return 1
    first, second = (bool(_NEGATIVE_LABEL.match(str(config.id2label[label]))) for label in (0, 1))
    if first == second:
        warnings.warn(
            f"The labels {config.id2label} do not say which means relevant, so the second is taken. "
            'To settle it, name them "irrelevant" and "relevant" in the id2label of config.json.',
            stacklevel=1,
        )
    return -1 if second and not first else 1


def _max_positions(transformer: Any) -> int:
    """How many positions the model has, or 0 for no limit. RoBERTa's positions start after its padding index."""
    table = getattr(getattr(transformer.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(transformer.config, "max_position_embeddings", 0)
    return max(0, int(positions - (0 if padding is None else padding + 1)))


class Encoded(NamedTuple):
    """Each requested layer's states, of shape (tokens, width), and a cross-encoder's logit for each sequence."""

    layers: list[Tensor]
    logits: Tensor | None = None


class PairEncoder:
    """Wraps a cross-encoder so that it takes packed token ids, as our own encoders do.

    Attributes:
        frame: The tokens that the model's own library puts around a pair.
        room: How many tokens a query and a text may have together.
    """

    def __init__(self, model: CrossEncoder) -> None:
        """Take ownership of a model, and find its frame by seeing which token each half of a pair changes."""
        self.model, self.device, self.tokenizer = model, model.device, model.tokenizer
        config = model.transformer.config
        config.output_hidden_states = True
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        baseline, *variants = (model.unpadded(pair) for pair in (("a", "a"), ("b", "a"), ("a", "b")))
        ids = baseline["input_ids"].tolist()
        if any(pair["input_ids"].shape != baseline["input_ids"].shape for pair in variants):
            raise ValueError("This cross-encoder's tokenizer gives single letters unlike lengths, so it takes no head.")
        query, text = (int((pair["input_ids"] != baseline["input_ids"]).int().argmax()) for pair in variants)
        self.frame = Frame(ids[:query], ids[query + 1 : text], ids[text + 1 :])
        self.room = min(model.longest, _MAX_PAIR_TOKENS) - len(ids) + 2
        types = baseline["token_type_ids"].tolist() if "token_type_ids" in baseline else []
        self._separator = ids[types.index(1) - 1] if 1 in types else None

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
        """Encode framed pairs. Layers are numbered as Hugging Face's `hidden_states`."""
        if len(packing.lengths) > 1 and not (self.model.pads and self.model.pair_tokenizer.padding_side == "right"):
            encoded = [self(pair, Packing([len(pair)], self.device), layers) for pair in ids.split(packing.lengths)]
            states, logits = zip(*encoded, strict=True)
            return Encoded(list(map(torch.cat, zip(*states, strict=True))), torch.cat(logits))
        padded = packing.pad(ids).masked_fill(~packing.mask, self.model.pair_tokenizer.pad_token_id or 0)
        features = {"input_ids": padded, "attention_mask": packing.mask.long()}
        if self._separator is not None:
            separators = (padded == self._separator).long()
            features["token_type_ids"] = (separators.cumsum(dim=1) > separators).long()
        pair_logits, hidden = self.model.outputs(features)
        return Encoded([packing.unpad(hidden[layer]) for layer in sorted(layers)], pair_logits)


AnyEncoder = Encoder | GraphedEncoder | PairEncoder


def encode(encoder: AnyEncoder, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
    """Run any encoder."""
    output = encoder(ids, packing, layers)
    return output if isinstance(output, Encoded) else Encoded(output)


def frame_of(encoder: AnyEncoder) -> Frame | None:
    """A cross-encoder's frame, or None for our own encoders, which take a prompt instead."""
    return encoder.frame if isinstance(encoder, PairEncoder) else None


def load_pair_encoder(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None, code_from: Hub | None = None
) -> PairEncoder:
    """Read a folder, as `load_cross_encoder` does."""
    return PairEncoder(load_cross_encoder(folder, device, dtype, adapter, code_from))
