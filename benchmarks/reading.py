"""Answer questions with a local reader from what each way of filtering leaves, and count the tokens sent.

The peers' thresholds are tuned for 95% recall on lists from the training split of the same set.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean

import numpy as np
from langchain_classic.retrievers.document_compressors import EmbeddingsFilter
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from peers import cross_encoder_scores, read_answer
from reporting import cell, data_parser, mean_cell, table
from sentence_transformers import SentenceTransformer
from short_answers import Question, exact_match, f1, holds, read_questions

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import EMBEDDINGS

TUNING_LISTS = 100


class MiniLM(Embeddings):
    """Sentence-BERT for LangChain."""

    def __init__(self) -> None:
        """Load the model."""
        self._model = SentenceTransformer(EMBEDDINGS)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Vectors of length 1."""
        return self._model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        """The same for a query."""
        return self.embed_documents([text])[0]


def titled(passage: Passage, text: str | None = None) -> str:
    """What is sent of a document."""
    return ": ".join(filter(None, (passage.heading, text or passage.text)))


def tuned(score: Callable[[str, list[str]], Sequence[float]], questions: Sequence[Question]) -> float:
    """The threshold that keeps 95% of the relevant documents."""
    lists = (question.example for question in questions if any(question.example.relevant))
    rows = (
        score(e.query, [titled(p) for p, label in zip(e.passages, e.relevant, strict=True) if label]) for e in lists
    )
    return float(np.quantile([value for row in rows for value in row], 0.05))


def choosers(loaded: CrossAttentionFilter, tuning: Sequence[Question]) -> dict[str, Callable[[Example], list[str]]]:
    """Each way from a retrieved list to the texts that are sent. All but the first put the best in front."""
    embeddings = MiniLM()
    least = tuned(cross_encoder_scores, tuning)
    cosine = tuned(
        lambda query, texts: np.dot(embeddings.embed_documents(texts), embeddings.embed_query(query)), tuning
    )
    by_cosine = EmbeddingsFilter(embeddings=embeddings, similarity_threshold=cosine)
    filtered = cache(lambda example: loaded.filter(example.query, example.passages, prune=True).kept)

    @cache
    def ranked(example: Example) -> list[tuple[float, str]]:
        texts = list(map(titled, example.passages))
        return sorted(zip(cross_encoder_scores(example.query, texts), texts, strict=True), reverse=True)

    def embedded(example: Example) -> list[str]:
        documents = [Document(titled(passage)) for passage in example.passages]
        return [document.page_content for document in by_cosine.compress_documents(documents, example.query)]

    def ours(prune: bool, example: Example) -> list[str]:
        return [titled(one.passage, one.text if prune else None) for one in filtered(example)]

    return {
        "All retrieved": lambda example: list(map(titled, example.passages)),
        "Cross-encoder, top 3": lambda example: [text for _, text in ranked(example)[:3]],
        "Cross-encoder, threshold": lambda example: [text for score, text in ranked(example) if score >= least],
        "`EmbeddingsFilter`": embedded,
        "Our filter": partial(ours, False),
        "Our filter, pruned": partial(ours, True),
    }


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="base")
    arguments = parser.parse_args()
    loaded, rows, read = CrossAttentionFilter.from_pretrained(arguments.model), [], cache(read_answer)
    for name in ("nq", "hotpotqa"):
        tuning, test = (read_questions(arguments.data / f"relevance/{s}/{name}.jsonl.gz") for s in ("train", "test"))
        questions = test[: arguments.queries]
        for label, choose in choosers(loaded, tuning[-TUNING_LISTS:]).items():
            contexts = ["\n\n".join(choose(question.example)) for question in questions]
            answers, tokens = zip(*map(read, (one.example.query for one in questions), contexts), strict=True)
            scores = (mean_cell(list(map(measure, answers, questions))) for measure in (exact_match, f1))
            rows.append([name, label, *scores, cell(fmean(map(holds, contexts, questions))), f"{fmean(tokens):,.0f}"])
    table("Reading", ["Set", "Sent", "Exact match", "F1", "Holds the answer", "Tokens"], rows)


if __name__ == "__main__":
    main()
