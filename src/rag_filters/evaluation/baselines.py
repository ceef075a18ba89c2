"""The scorers that people use today, each giving one raw score for each document of an example."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rag_filters.data.examples import Example
from rag_filters.evaluation.bm25 import BM25
from rag_filters.models.devices import choose_device
from rag_filters.models.hub import Hub
from rag_filters.models.loading import quiet_transformers
from rag_filters.text.cleaning import drop_invisible

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"

Baseline = Callable[[Example], list[float]]


class Baselines:
    """The MiniLM models, run as sentence-transformers runs them, with BM25 and length."""

    def __init__(self, hub: Hub, device: str | None) -> None:
        """Load the two models."""
        self.cross_encoder = CrossEncoder(hub, device)
        self._embed = Embedder(hub, device)

    def for_set(self, examples: Sequence[Example]) -> dict[str, Baseline]:
        """Every baseline by name. BM25 takes its word counts from the set's documents."""
        index = BM25(text for example in examples for text in titled_texts(example))
        return {
            "cross-encoder": self.cross_encoder,
            "embeddings": self.embeddings,
            "bm25": lambda example: [index.score(example.query, text) for text in titled_texts(example)],
            "length": lambda example: [float(len(text.split())) for text in titled_texts(example)],
        }

    def embeddings(self, example: Example) -> list[float]:
        """The cosine of each document's mean state to the query's."""
        vectors = self._embed([example.query, *titled_texts(example)])
        return (vectors[1:] @ vectors[0]).tolist()


class CrossEncoder:
    """The MiniLM cross-encoder."""

    def __init__(self, hub: Hub, device: str | None) -> None:
        """Load the model."""
        from transformers import AutoModelForSequenceClassification

        self._model = _MiniLM(AutoModelForSequenceClassification, CROSS_ENCODER, 512, hub, device)

    def __call__(self, example: Example) -> list[float]:
        """The logit of each (query, document) pair."""
        query = drop_invisible(example.query)
        return [self._model(query, text).logits.item() for text in titled_texts(example)]


class Embedder:
    """The MiniLM Sentence-BERT model."""

    def __init__(self, hub: Hub, device: str | None) -> None:
        """Load the model."""
        from transformers import AutoModel

        self._model = _MiniLM(AutoModel, EMBEDDINGS, 256, hub, device)

    def __call__(self, texts: Sequence[str]) -> torch.Tensor:
        """Each text's mean state at length 1, shape (texts, width)."""
        vectors = torch.cat([self._model(drop_invisible(text)).last_hidden_state.mean(dim=1) for text in texts])
        return torch.nn.functional.normalize(vectors).cpu()


class _MiniLM:
    def __init__(self, kind: Any, name: str, longest: int, hub: Hub, device: str | None) -> None:
        from transformers import AutoTokenizer

        folder = hub.fetch(name, any_type=True)
        self._longest = longest
        with quiet_transformers():
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = kind.from_pretrained(folder).to(choose_device(device)).eval()

    @torch.inference_mode()
    def __call__(self, *texts: str) -> Any:
        inputs = self._tokenizer(*texts, truncation=True, max_length=self._longest, return_tensors="pt")
        return self._model(**inputs.to(self._model.device))


def titled_texts(example: Example) -> list[str]:
    """Each document behind its heading, as a peer reads it."""
    return [drop_invisible(f"{p.heading}: {p.text}" if p.heading else p.text) for p in example.passages]
