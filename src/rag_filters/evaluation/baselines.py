"""Common baseline scorers, each giving one raw score for each document of an example."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rag_filters.data.examples import Example
from rag_filters.models.hub import Hub
from rag_filters.text.cleaning import drop_invisible

_K1, _B = 1.2, 0.75

if TYPE_CHECKING:
    from torch import Tensor

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"

Baseline = Callable[[Example], list[float]]
# Maps texts to unit vectors, shape (texts, width).
Embedder = Callable[[Sequence[str]], "Tensor"]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class BM25:
    """Scores the texts of a collection against queries.

    >>> index = BM25(["a kiln", "an otter"])
    >>> round(index.score("Kiln?", "a kiln"), 3), index.score("Kiln?", "an otter")
    (0.693, 0.0)
    """

    def __init__(self, texts: Iterable[str]) -> None:
        """Count the collection's words. A repeated text counts once."""
        self._counts = {text: Counter(_words(text)) for text in texts}
        self._document_frequency = Counter(word for counts in self._counts.values() for word in counts)
        self._mean_length = sum(counts.total() for counts in self._counts.values()) / len(self._counts) or 1.0

    def score(self, query: str, text: str) -> float:
        """The score of one of the collection's texts."""
        counts = self._counts[text]
        damping = _K1 * (1 - _B + _B * counts.total() / self._mean_length)
        return math.fsum(self._idf(w) * counts[w] * (_K1 + 1) / (counts[w] + damping) for w in _words(query))

    def _idf(self, word: str) -> float:
        return math.log((len(self._counts) + 1) / (self._document_frequency[word] + 0.5))


def load_minilm(hub: Hub, device: str | None) -> Baseline:
    """The MiniLM cross-encoder, which gives each document a logit."""
    classify = _pipeline("text-classification", CROSS_ENCODER, hub, device, function_to_apply="none", truncation=True)

    def logits(example: Example) -> list[float]:
        pairs = [{"text": drop_invisible(example.query), "text_pair": text} for text in titled_texts(example)]
        return [row["score"] for row in classify(pairs)]

    return logits


def load_embedder(hub: Hub, device: str | None) -> Embedder:
    """The MiniLM Sentence-BERT model, whose vector for a text is the mean of its hidden states."""
    import torch

    truncation = {"truncation": True, "max_length": 256}
    states = _pipeline("feature-extraction", EMBEDDINGS, hub, device, tokenize_kwargs=truncation, return_tensors=True)
    return lambda texts: torch.nn.functional.normalize(
        torch.cat([states(drop_invisible(text)).mean(dim=1) for text in texts])
    )


def baselines_for(examples: Sequence[Example], minilm: Baseline, embed: Embedder) -> dict[str, Baseline]:
    """Every baseline by name. BM25 takes its word counts from the examples' documents."""
    index = BM25(text for example in examples for text in titled_texts(example))
    return {
        "cross-encoder": minilm,
        "embeddings": lambda example: (embed(titled_texts(example)) @ embed([example.query])[0]).tolist(),
        "bm25": lambda example: [index.score(example.query, text) for text in titled_texts(example)],
        "length": lambda example: [float(len(text.split())) for text in titled_texts(example)],
    }


def _pipeline(task: Any, model: str, hub: Hub, device: str | None, **options: Any) -> Any:
    from transformers import pipeline

    from rag_filters.models.devices import choose_device
    from rag_filters.models.loading import quiet_transformers

    with quiet_transformers():
        return pipeline(task, str(hub.fetch(model, any_type=True)), device=choose_device(device), **options)


def titled_texts(example: Example) -> list[str]:
    """Each document's text with its heading in front, as the baselines read it."""
    return [drop_invisible(f"{p.heading}: {p.text}" if p.heading else p.text) for p in example.passages]
