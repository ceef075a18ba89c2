"""Training lists as the step sees them, with the encoder's states from a cache."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import torch

from rag_filters.data.examples import Example
from rag_filters.filtering.settings import FocusedSettings, Windowing
from rag_filters.filtering.step import CrossAttentionStep, StepInput, unit_scale
from rag_filters.filtering.stored import StoredFilter
from rag_filters.filtering.windows import Window, WindowCutter
from rag_filters.models.encoder.layers import Encoder, load_encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.encoder.pairs import PairEncoder, frame_of, load_pair_encoder
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.text.cleaning import clean
from rag_filters_training.common.cache import weights_identity
from rag_filters_training.common.workers import Track, each
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.states import StateCache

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


def load_any_encoder(stored: StoredFilter, device: torch.device, dtype: str) -> Encoder | PairEncoder:
    """A copy of a filter's encoder that nothing else uses."""
    load = load_pair_encoder if stored.cross_encoder else load_encoder
    return load(stored.base_folder, device, getattr(torch, dtype), stored.adapters.get("query"))


class ListEncoder:
    """Cuts lists into windows as inference does, and finds their states."""

    def __init__(
        self, stored: StoredFilter, depths: Sequence[float], cache: Path, device: torch.device, dtype: str = "float32"
    ) -> None:
        """Load the encoder. `depths` choose its layers, unless the model has a step and so has settings."""
        self.encoder = load_any_encoder(stored, device, dtype)
        layers = sorted({max(1, round(share * self.encoder.depth)) for share in depths})
        if isinstance(self.encoder, PairEncoder):
            self.vocabulary: Vocabulary = self.encoder.vocabulary
            self.settings = stored.query or FocusedSettings(layers, Windowing.within(self.encoder.room))
        else:
            self.vocabulary = Vocabulary.load(stored.base_folder)
            self.settings = stored.query or FocusedSettings(layers)
        self.folder = cache / weights_identity(stored, "query")
        self.cutter = WindowCutter(self.vocabulary, self.settings.windowing, frame_of(self.encoder))
        self._states = StateCache(self.folder / dtype, self.encoder, self.settings.layers)

    def scorable(self, lists: Sequence[TrainingList]) -> list[TrainingList]:
        """The lists without the documents that inference would not score, with a warning if there are any."""
        kept, lost = [], []
        for one in lists:
            example = one.example
            wanted = self.vocabulary.legible(example.query, example.passages).has_words
            lost += [example.query] * wanted.count(False)
            if any(wanted):
                passages, relevant = (
                    tuple(compress(example.passages, wanted)),
                    tuple(compress(example.relevant, wanted)),
                )
                soft = tuple(compress(one.soft_labels, wanted))
                kept.append(replace(one, example=Example(example.query, passages, relevant), soft_labels=soft))
        if lost:
            message = f"Left out {len(lost)} empty or unreadable documents, the first under the query {lost[0]!r}."
            warnings.warn(message, stacklevel=2)
        return kept

    def cut(self, example: Example) -> tuple[list[Window], list[int]]:
        """Every window of every document, and how many each document has."""
        query = self.cutter.fit_query(self.vocabulary.encode(clean(example.query)))
        documents = [list(self.cutter.cut(query, clean(p.heading), clean(p.text))) for p in example.passages]
        return [window for document in documents for window in document], list(map(len, documents))

    def prepare(self, lists: Sequence[TrainingList], track: Track) -> None:
        """Encode whatever the cache lacks, on every core."""
        batches = list(self._states.missing(window.ids for one in lists for window in self.cut(one.example)[0]))
        each(self._states.fill, batches, self.encoder.device, track, "Encoding")

    def blank_step(self, lists: Sequence[TrainingList], heads: int, track: Track) -> CrossAttentionStep:
        """An untrained step that standardises the states of these lists."""
        sums = torch.zeros(2, len(self.settings.layers), self.encoder.width, dtype=torch.float64)
        tokens = 0
        for one in track(lists, "Measuring states"):
            layers = unit_scale(torch.stack(self._states.states(w.ids for w in self.cut(one.example)[0]).layers))
            sums += torch.stack([layers.sum(dim=1), layers.square().sum(dim=1)])
            tokens += layers.shape[1]
        mean, square = sums / tokens
        deviation = (square - mean**2).clamp(min=1e-8).sqrt()
        return CrossAttentionStep.initial(mean.float(), deviation.float(), heads, isinstance(self.encoder, PairEncoder))

    def read(self, one: TrainingList, step: CrossAttentionStep) -> EncodedList:
        """A list as this step, or any that is fitted from it, sees it."""
        windows, counts = self.cut(one.example)
        layers, logits = self._states.states(window.ids for window in windows)
        seen = step.read(windows, list(map(unit_scale, layers)), self.vocabulary, logits)
        # New packings hold no masks.
        text, query = (Packing(packing.lengths, _CPU) for packing in (seen.text_packing, seen.query_packing))
        small = replace(seen, text=seen.text.half(), text_packing=text, query=seen.query.half(), query_packing=query)
        return EncodedList(one, small, counts)
