"""What a teacher makes of the training lists, kept on disk so that every pupil shares one reading."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from rag_filters.filtering.runtime import Runtime
from rag_filters.filtering.scoring import Document, Request
from rag_filters.filtering.stored import StoredFilter
from rag_filters.text.cleaning import clean
from rag_filters_training.common.cache import remembered, weights_identity
from rag_filters_training.common.workers import Track, each
from rag_filters_training.filter.lists import TrainingList


class Taught(NamedTuple):
    """Each document's raw score, and its log odds of an answer if the teacher has answerability."""

    raw: list[float]
    answers: list[float]


def taught(
    teacher: StoredFilter, lists: Sequence[TrainingList], cache: Path, device: torch.device, track: Track, dtype: str
) -> dict[TrainingList, Taught]:
    """The teacher reads each list that the cache lacks, as it would in use."""
    scorer = Runtime(teacher, device, dtype).scorer("query")
    step = hashlib.sha256(teacher.step + repr(teacher.query).encode()).hexdigest()[:16]
    folder = cache / weights_identity(teacher, "query") / dtype / f"taught-{step}"

    def read(one: TrainingList) -> Taught:
        documents = [Document(clean(passage.heading), clean(passage.text)) for passage in one.example.passages]
        request = Request(clean(one.example.query), documents)

        def compute() -> Taught:
            (readings,) = scorer.read([request])
            return Taught([own.raw for own in readings], [own.answer for own in readings if own.answer is not None])

        return Taught(*remembered(folder, request, compute))

    distinct = list(dict.fromkeys(lists))
    return dict(zip(distinct, each(read, distinct, device, track, "The teacher reads"), strict=True))
