"""What a summarizer wrote for each sample and where it looked, kept on disk so that tuning needs no model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.seq2seq import load_seq2seq
from rag_filters.models.vocabulary import Vocabulary
from rag_filters_training.common.identity import weights_identity
from rag_filters_training.common.progress import Track
from rag_filters_training.noise.encoding import EncodedSample, SampleEncoder
from rag_filters_training.noise.samples import Sample


@dataclass(frozen=True)
class Reading:
    """A sample, the summary that the model wrote, and its attention: shape (layers, summary tokens, input tokens)."""

    sample: EncodedSample
    summary: list[int]
    attention: Tensor


class Reader:
    """Runs a stored summarizer over samples, as the filter does."""

    def __init__(self, stored: StoredFilter, device: torch.device, cache: Path) -> None:
        """Load the model. One cache folder may serve many models."""
        self.summarizer = load_seq2seq(stored.base_folder, device, torch.float32, stored.adapters.get("summary"))
        self.encode = SampleEncoder(self.summarizer, Vocabulary.load(stored.base_folder), stored.query_free)
        self._longest = stored.query_free.summary_tokens
        self._cache = cache / weights_identity(stored, "summary")
        self._cache.mkdir(parents=True, exist_ok=True)

    def read(self, samples: Sequence[Sample], track: Track, stage: str) -> list[Reading]:
        """One reading for each sample. A run that is killed resumes where it stopped."""
        return [self._read(self.encode(sample)) for sample in track(samples, stage)]

    def _read(self, sample: EncodedSample) -> Reading:
        inputs = sample.ids, self.encode.layout.written_from(sample.ids, sample.owners), self._longest
        path = self._cache / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.safetensors"
        if not path.exists():
            with torch.inference_mode():
                summary, attention = self.summarizer.attend(*inputs, self.encode.vocabulary.control_ids)
            partial = path.with_suffix(".partial")
            safetensors.torch.save_file({"summary": torch.tensor(summary), "attention": attention.cpu()}, partial)
            partial.replace(path)
        tensors = safetensors.torch.load_file(path)
        return Reading(sample, tensors["summary"].tolist(), tensors["attention"])
