"""Samples as a summarizer's token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from rag_filters.filtering.query_free.inputs import InputLayout
from rag_filters.filtering.query_free.settings import QueryFreeSettings
from rag_filters.models.seq2seq import Seq2Seq
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.text.cleaning import clean
from rag_filters_training.noise.samples import Sample


@dataclass(frozen=True)
class EncodedSample:
    """An input, the document that owns each of its tokens or -1, the labels, and the reference summary's tokens."""

    ids: list[int]
    owners: list[int]
    relevant: tuple[bool, ...]
    summary: list[int]


class SampleEncoder:
    """Lays samples out as the filter will."""

    def __init__(self, summarizer: Seq2Seq, vocabulary: Vocabulary, settings: QueryFreeSettings) -> None:
        """Use the settings' prompt, separator and limits."""
        self.vocabulary = vocabulary
        self.layout = InputLayout(vocabulary, settings, summarizer.task_prefix, summarizer.positions)
        self._summary_tokens = settings.summary_tokens

    def __call__(self, sample: Sample) -> EncodedSample:
        """Encode one sample. If it overflows, its documents share the room, so that none is lost whole."""
        documents = [self.vocabulary.encode(clean(text)) for text in sample.documents]
        room = self.layout.room - len(self.layout.separator) * (len(documents) - 1)
        longest = fair_share(list(map(len, documents)), room)
        ids, owners = self.layout.join([document[:longest] for document in documents])
        summary = self.vocabulary.encode(clean(sample.summary))[: self._summary_tokens]
        return EncodedSample(ids, owners, sample.relevant, summary)


def fair_share(lengths: Sequence[int], room: int) -> int:
    """The longest that any document may be, if all are to fit and short ones stay whole.

    >>> fair_share([2, 50, 80], 22), fair_share([2, 5], 22) >= 5
    (10, True)
    """
    used = accumulate([0, *sorted(lengths)[:-1]])
    return max((room - shorter) // (len(lengths) - number) for number, shorter in enumerate(used))
