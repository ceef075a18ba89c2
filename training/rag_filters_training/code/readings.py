"""A summarizer's summary and cross-attention for each sample, cached on disk so that tuning needs no model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from rag_filters.filtering.code import InputLayout, Seq2Seq, load_seq2seq
from rag_filters.filtering.scoring import QueryFreeSettings
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.text.cleaning import clean
from rag_filters_training.code.data import Sample
from rag_filters_training.common.cache import weights_identity
from rag_filters_training.common.workers import Track


@dataclass(frozen=True)
class EncodedSample:
    """An input, the document that owns each of its tokens or -1, the labels, and the reference summary's tokens."""

    ids: list[int]
    owners: list[int]
    relevant: tuple[bool, ...]
    summary: list[int]


class SampleEncoder:
    """Tokenizes samples in the same input layout that the filter uses."""

    def __init__(self, summarizer: Seq2Seq, tokenizer: Tokenizer, settings: QueryFreeSettings) -> None:
        """Use the settings' prompt, separator and limits."""
        self.tokenizer = tokenizer
        self.layout = InputLayout(tokenizer, settings, summarizer.task_prefix, summarizer.positions)
        self._summary_tokens = settings.summary_tokens

    def __call__(self, sample: Sample) -> EncodedSample:
        """Encode one sample. If it is too long, truncate its longest documents, so that none is dropped."""
        documents = [self.tokenizer.encode(clean(text)) for text in sample.documents]
        room = self.layout.room - len(self.layout.separator) * (len(documents) - 1)
        max_length = fair_share(list(map(len, documents)), room)
        ids, owners = self.layout.join([document[:max_length] for document in documents])
        summary = self.tokenizer.encode(clean(sample.summary))[: self._summary_tokens]
        return EncodedSample(ids, owners, sample.relevant, summary)


def fair_share(lengths: Sequence[int], room: int) -> int:
    """The longest that any document may be, if all are to fit and short ones stay whole.

    >>> fair_share([2, 50, 80], 22), fair_share([2, 5], 22) >= 5
    (10, True)
    """
    used = accumulate([0, *sorted(lengths)[:-1]])
    return max((room - shorter) // (len(lengths) - index) for index, shorter in enumerate(used))


@dataclass(frozen=True)
class SampleAttention:
    """A sample, the summary that the model wrote, and its attention: shape (layers, summary tokens, input tokens)."""

    sample: EncodedSample
    summary: list[int]
    attention: Tensor


class AttentionReader:
    """Runs a stored summarizer over samples, as the filter does."""

    def __init__(self, stored: StoredFilter, device: torch.device, cache: Path) -> None:
        """Load the model. One cache folder may serve many models."""
        self.summarizer = load_seq2seq(stored.base_folder, device, torch.float32, stored.adapters.get("summary"))
        self.encode = SampleEncoder(self.summarizer, Tokenizer.load(stored.base_folder), stored.query_free)
        self._max_summary_tokens = stored.query_free.summary_tokens
        self._cache = cache / weights_identity(stored, "summary")
        self._cache.mkdir(parents=True, exist_ok=True)

    def read(self, samples: Sequence[Sample], track: Track, stage: str) -> list[SampleAttention]:
        """Summarize each sample and read its attention. Results are cached, so an interrupted run resumes."""
        return [self._read(self.encode(sample)) for sample in track(samples, stage)]

    def _read(self, sample: EncodedSample) -> SampleAttention:
        inputs = sample.ids, self.encode.layout.written_from(sample.ids, sample.owners), self._max_summary_tokens
        path = self._cache / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.safetensors"
        if not path.exists():
            with torch.inference_mode():
                summary, attention = self.summarizer.attend(*inputs, self.encode.tokenizer.control_ids)
            partial = path.with_suffix(".partial")
            safetensors.torch.save_file({"summary": torch.tensor(summary), "attention": attention.cpu()}, partial)
            partial.replace(path)
        tensors = safetensors.torch.load_file(path)
        return SampleAttention(sample, tensors["summary"].tolist(), tensors["attention"])
