"""What a teacher makes of the training lists, kept on disk so that every pupil shares one reading."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from rag_filters.filtering.runtime import Runtime
from rag_filters.filtering.scorer import Document, Request
from rag_filters.filtering.stored import StoredFilter
from rag_filters.text.cleaning import clean
from rag_filters_training.common.identity import weights_identity
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.lists import TrainingList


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
    folder.mkdir(parents=True, exist_ok=True)

    def read(one: TrainingList) -> Taught:
        documents = [Document(clean(passage.heading), clean(passage.text)) for passage in one.example.passages]
        request = Request(clean(one.example.query), documents)
        path = folder / f"{hashlib.sha256(ascii(request).encode()).hexdigest()[:32]}.json"
        if not path.exists():
            (readings,) = scorer.read([request])
            found = [own.raw for own in readings], [own.answer for own in readings if own.answer is not None]
            path.with_suffix(".partial").write_text(json.dumps(found), encoding="utf-8")
            path.with_suffix(".partial").replace(path)
        return Taught(*json.loads(path.read_bytes()))

    return {one: read(one) for one in track(lists, "The teacher reads")}
