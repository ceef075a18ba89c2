"""Other people's cross-encoders, opened by the library that saved them, to score pairs or to encode for a head."""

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

# A bare encoder's pooler, which sentence-transformers' own pooling replaces.
_UNUSED = ("pooler.dense.weight", "pooler.dense.bias")
# How configurations name the label of an irrelevant pair.
_NEGATIVE_LABEL = re.compile(r"no|ir|un|neg|false|bad|(?:label.)?0$", re.IGNORECASE)

_LONGEST = 512


class CrossEncoder(ABC):
    """Gives (query, text) pairs their log odds of relevance. Threads may share it.

    Attributes:
        longest: The most tokens that a framed pair may have.
        pads: Whether pairs of different lengths can share a batch.
    """

    def __init__(self, model: Any, transformer: Any, tokenizer: Any, device: torch.device) -> None:
        """Take ownership of a model, with the Hugging Face model and tokenizer that are in it."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(f"A cross-encoder needs a fast tokenizer, and {type(tokenizer).__name__} is none.")
        self.device = device
        backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer = AnyLanguageTokenizer(backend, tokenizer.unk_token)
        self.longest: int = min(tokenizer.model_max_length, _positions(transformer) or tokenizer.model_max_length)
        self.transformer, self.pair_tokenizer, self._model = transformer, tokenizer, model
        self.pads = None not in (tokenizer.pad_token, getattr(transformer.config, "pad_token_id", None))
        self._sign = _sign(transformer.config)
        # A call with truncation or padding changes the tokenizer.
        self._tokenizing = threading.Lock()

    def frame_tokens(self) -> int:
        """How many tokens the model's separators and prompt add to a pair."""
        with self._tokenizing:
            framed = self.unpadded(("a", "a"))["input_ids"]
        return len(framed) - 2 * sum(map(len, self.tokenizer.token_starts("a")))

    def unpadded(self, pair: tuple[str, str]) -> dict[str, Tensor]:
        """One pair's token ids and types, each of shape (tokens,). A model may pad every pair to a fixed length."""
        found = self.features([pair])
        real = found["attention_mask"][0].bool() if "attention_mask" in found else slice(None)
        return {name: found[name][0][real] for name in ("input_ids", "token_type_ids") if name in found}

    def logits(self, pairs: Pairs) -> list[float]:
        """One for each pair."""
        if len(pairs) > 1 and not self.pads:
            return [logit for pair in pairs for logit in self.logits([pair])]
        with self._tokenizing:
            features = self.features(pairs)
        with forward_pass(self.device.type):
            moved = {name: one.to(self.device) if isinstance(one, Tensor) else one for name, one in features.items()}
            return self.outputs(moved)[0].tolist()

    def outputs(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor]]:
        """Each pair's logit, and every layer's states if the model's configuration asks for them."""
        scores, states = self._run(features)
        rows = scores.float().reshape(len(features["input_ids"]), -1)
        return rows[:, 0] if rows.shape[1] == 1 else self._sign * (rows[:, 1] - rows[:, 0]), states or ()

    @abstractmethod
    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        """The model's inputs. Only one thread may ask at a time."""

    @abstractmethod
    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]: ...


class _Classifier(CrossEncoder):
    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        queries, texts = map(list, zip(*pairs, strict=True))
        options = {"padding": self.pads, "truncation": True, "max_length": min(self.longest, 2**31)}
        return dict(self.pair_tokenizer(queries, texts, **options, return_tensors="pt"))

    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]:
        found = self._model(**features)
        return found.logits, found.get("hidden_states")


class _Modules(CrossEncoder):
    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__(model, model.model, model.tokenizer, device)
        # Its library would cut a longer pair without a word, and so must get windows.
        given = [*getattr(model[0], "processing_kwargs", {}).values()]
        self.longest = min([self.longest, *(one["max_length"] for one in given if one.get("max_length"))])
        self.pads &= not any(one.get("padding") in (False, "do_not_pad") for one in given)

    def features(self, pairs: Pairs) -> Mapping[str, Any]:
        prompt = self._model.prompts.get(self._model.default_prompt_name)
        return dict(self._model.preprocess(list(pairs), prompt=prompt))

    def _run(self, features: Mapping[str, Any]) -> tuple[Tensor, Sequence[Tensor] | None]:
        found = self._model(dict(features))
        return found["scores"], found.get("all_layer_embeddings")


def load_cross_encoder(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None, code_from: Hub | None = None
) -> CrossEncoder:
    """Read a folder. The model's own code runs only with `code_from`, which fetches any that lies elsewhere."""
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
        # That library fills missing weights at random. Reading the checkpoint again only maps it, and names them.
        inner = model.model
        load_model(type(inner), Path(inner.name_or_path), dtype, None, _UNUSED, config=inner.config)
        _check_labels(model.num_labels, folder)
        if any(map(model.supports, ("image", "audio", "video"))):
            # It would open a document that looks like a path or an address.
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
    first, second = (bool(_NEGATIVE_LABEL.match(str(config.id2label[at]))) for at in (0, 1))
    if first == second:
        warnings.warn(
            f"The labels {config.id2label} do not say which means relevant, so the second is taken. "
            'To settle it, name them "irrelevant" and "relevant" in the id2label of config.json.',
            stacklevel=1,
        )
    return -1 if second and not first else 1


def _positions(transformer: Any) -> int:
    """How many tokens the model has places for, or 0 for any number. RoBERTa's start behind the padding's."""
    table = getattr(getattr(transformer.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    places = getattr(transformer.config, "max_position_embeddings", 0)
    return max(0, int(places - (0 if padding is None else padding + 1)))


class Encoded(NamedTuple):
    """Each wanted layer's states, of shape (tokens, width), and a cross-encoder's logit for each sequence."""

    layers: list[Tensor]
    logits: Tensor | None = None


class PairEncoder:
    """Takes token ids that are laid end to end, as our own encoders do.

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
        plain, *changed = (model.unpadded(pair) for pair in (("a", "a"), ("b", "a"), ("a", "b")))
        ids = plain["input_ids"].tolist()
        if any(one["input_ids"].shape != plain["input_ids"].shape for one in changed):
            raise ValueError("This cross-encoder's tokenizer gives single letters unlike lengths, so it takes no head.")
        query, text = (int((one["input_ids"] != plain["input_ids"]).int().argmax()) for one in changed)
        self.frame = Frame(ids[:query], ids[query + 1 : text], ids[text + 1 :])
        self.room = min(model.longest, _LONGEST) - len(ids) + 2
        types = plain["token_type_ids"].tolist() if "token_type_ids" in plain else []
        self._separator = ids[types.index(1) - 1] if 1 in types else None

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
        """Encode framed pairs. Layers are numbered as Hugging Face's `hidden_states`."""
        if len(packing.lengths) > 1 and not (self.model.pads and self.model.pair_tokenizer.padding_side == "right"):
            alone = [self(own, Packing([len(own)], self.device), layers) for own in ids.split(packing.lengths)]
            states, logits = zip(*alone, strict=True)
            return Encoded(list(map(torch.cat, zip(*states, strict=True))), torch.cat(logits))
        padded = packing.pad(ids).masked_fill(~packing.mask, self.model.pair_tokenizer.pad_token_id or 0)
        features = {"input_ids": padded, "attention_mask": packing.mask.long()}
        if self._separator is not None:
            separators = (padded == self._separator).long()
            features["token_type_ids"] = (separators.cumsum(dim=1) > separators).long()
        own, hidden = self.model.outputs(features)
        return Encoded([packing.unpad(hidden[layer]) for layer in sorted(layers)], own)


AnyEncoder = Encoder | GraphedEncoder | PairEncoder


def encode(encoder: AnyEncoder, ids: Tensor, packing: Packing, layers: Collection[int]) -> Encoded:
    """Run any encoder."""
    found = encoder(ids, packing, layers)
    return found if isinstance(found, Encoded) else Encoded(found)


def frame_of(encoder: AnyEncoder) -> Frame | None:
    """A cross-encoder's frame. Our own encoders take a prompt."""
    return encoder.frame if isinstance(encoder, PairEncoder) else None


def load_pair_encoder(
    folder: Path, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None, code_from: Hub | None = None
) -> PairEncoder:
    """Read a folder, as `load_cross_encoder` does."""
    return PairEncoder(load_cross_encoder(folder, device, dtype, adapter, code_from))
