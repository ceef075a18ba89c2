"""Training lists as the step sees them, with the encoder's states from a cache."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from rag_filters.data.examples import Example
from rag_filters.filtering.focused.settings import FocusedSettings
from rag_filters.filtering.focused.step import CrossAttentionStep, StepInput
from rag_filters.filtering.focused.windows import Window, WindowCutter
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder.layers import load_encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import Legible
from rag_filters_training.common.identity import weights_identity
from rag_filters_training.common.progress import Track
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.states import StateCache

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class EncodedList:
    """One query's documents as the step sees them.

    Attributes:
        drawn: The list itself.
        windows: Every window of every document, in order, with states in fp16 to halve the memory.
        window_counts: How many windows each document has.
    """

    drawn: TrainingList
    windows: StepInput
    window_counts: Sequence[int]


class ListEncoder:
    """Cuts lists into windows as inference does, and finds their states."""

    def __init__(
        self, stored: StoredFilter, depths: Sequence[float], cache: Path, device: torch.device, dtype: str = "float32"
    ) -> None:
        """Load the encoder. `depths` choose its layers, unless the model has a step and so has settings."""
        self.encoder = load_encoder(stored.base_folder, device, getattr(torch, dtype), stored.adapters.get("query"))
        layers = sorted({max(1, round(share * self.encoder.depth)) for share in depths})
        self.settings = stored.query or FocusedSettings(layers)
        self.vocabulary = Vocabulary.load(stored.base_folder)
        self.folder = cache / weights_identity(stored, "query")
        self._cutter = WindowCutter(self.vocabulary, self.settings.windowing)
        self._states = StateCache(self.folder / dtype, self.encoder, self.settings.layers)

    def scorable(self, lists: Sequence[TrainingList]) -> list[TrainingList]:
        """The lists without the documents that inference would not score, with a warning if there are any."""
        kept, lost = [], []
        for one in lists:
            example = one.example
            wanted = Legible.of(example.query, example.passages, self.vocabulary.knows).has_words
            lost += [example.query] * wanted.count(False)
            if any(wanted):
                passages, relevant = (
                    tuple(compress(example.passages, wanted)),
                    tuple(compress(example.relevant, wanted)),
                )
                soft = tuple(compress(one.soft_labels, wanted))
                kept.append(TrainingList(Example(example.query, passages, relevant), one.source, soft))
        if lost:
            message = f"Left out {len(lost)} empty or unreadable documents, the first under the query {lost[0]!r}."
            warnings.warn(message, stacklevel=2)
        return kept

    def cut(self, example: Example) -> tuple[list[Window], list[int]]:
        """Every window of every document, and how many each document has."""
        query = self._cutter.fit_query(self.vocabulary.encode(clean(example.query)))
        documents = [list(self._cutter.cut(query, clean(p.heading), clean(p.text))) for p in example.passages]
        return [window for document in documents for window in document], list(map(len, documents))

    def blank_step(self, lists: Sequence[TrainingList], heads: int, track: Track) -> CrossAttentionStep:
        """An untrained step that standardises the states of these lists."""
        sums = torch.zeros(2, len(self.settings.layers), self.encoder.width, dtype=torch.float64)
        tokens = 0
        for one in track(lists, "Encoding"):
            layers = self._stacked(self.cut(one.example)[0])
            sums += torch.stack([layers.sum(dim=1), layers.square().sum(dim=1)])
            tokens += layers.shape[1]
        mean, square = sums / tokens
        return CrossAttentionStep.initial(mean.float(), (square - mean**2).clamp(min=1e-8).sqrt().float(), heads)

    def read(self, one: TrainingList, step: CrossAttentionStep) -> EncodedList:
        """A list as this step, or any that is fitted from it, sees it."""
        windows, counts = self.cut(one.example)
        seen = step.read(windows, self._stacked(windows).unbind(), self.vocabulary)
        # New packings hold no masks.
        text, query = (Packing(packing.lengths, _CPU) for packing in (seen.text_packing, seen.query_packing))
        small = replace(seen, text=seen.text.half(), text_packing=text, query=seen.query.half(), query_packing=query)
        return EncodedList(one, small, counts)

    def _stacked(self, windows: Sequence[Window]) -> Tensor:
        return torch.cat([torch.stack(self._states.states(window.ids)) for window in windows], dim=1).float()
