"""What a query asks for, by a linear model on its words. `rag-filters-train intent` fits it."""

import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from rag_filters.models.hub import SHIPPED, read_json
from rag_filters.summarizing.hqfs.inputs import FACT_TOKENS, PARAGRAPH_TOKENS, Query
from rag_filters.text.words import stem, stems, words

INTENT_FILE = SHIPPED / "hqfs" / "intent.json"
# The tokens that each kind of query gets: questions, summaries on a topic, and summaries of everything.
QUESTIONS = {"figure": FACT_TOKENS, "fact": FACT_TOKENS, "definition": 60, "explanation": PARAGRAPH_TOKENS}
TOPICAL = {"summary": 120, "description": 240}
GENERAL = {"aspect": 60, "general": 120, "story": 300}
KINDS = QUESTIONS | TOPICAL | GENERAL

_END_WORDS = 20
# Mistaking a question for a summary request is the worse error, so a question's odds are multiplied by this.
_QUESTION_WEIGHT = 2


def terms(text: str) -> list[str]:
    """The words at both ends of a query, which is where people say what they want."""
    query_words = words(text)
    del query_words[_END_WORDS:-_END_WORDS]
    return [stem(word) or word.lower() for word in query_words]


def features(text: str, known: Container[str]) -> set[str]:
    """Terms and pairs of terms. A term that the model does not know names a subject, and is replaced by "_"."""
    masked = [term if term in known else "_" for term in terms(text)]
    runs = ["^", *(term for term, _ in groupby(masked)), "$"]
    return {*runs, *map(" ".join, pairwise(runs)), f"{min(masked.count('_'), 3)} unknown"}


@dataclass(frozen=True)
class Intents:
    """The fitted model.

    Attributes:
        weights: For each feature, what it adds to the logit of each of `KINDS`.
        framing: The stems that only phrase a request for a summary, and so are not part of its topic.
    """

    weights: Mapping[str, Sequence[float]]
    framing: Sequence[str]

    def to_bytes(self) -> bytes:
        """The JSON file that holds it."""
        return json.dumps(asdict(self), separators=(",", ":")).encode() + b"\n"

    def read(self, text: str) -> Query:
        """Choose the likeliest group of kinds, and the likeliest kind in it."""
        if not text:
            return Query("", length=GENERAL["general"], general=True)
        rows = [self.weights[name] for name in sorted(features(text, self.weights)) if name in self.weights]
        odds = dict(zip(KINDS, np.exp(np.sum(rows, axis=0)), strict=True))
        group = max(
            QUESTIONS,
            TOPICAL,
            GENERAL,
            key=lambda kinds: sum(map(odds.__getitem__, kinds)) * (_QUESTION_WEIGHT if kinds is QUESTIONS else 1),
        )
        kind, question = max(group, key=odds.__getitem__), group is QUESTIONS
        topic = tuple(word for word in stems(text) if question or word not in self.framing)
        return Query(
            text, topic, KINDS[kind], question, not question and (group is GENERAL or not topic), kind == "figure"
        )


def read_query(text: str) -> Query:
    """A cleaned query with what it asks for, by the shipped model.

    >>> [(one.question, one.length) for one in map(read_query, ("When is it fired?", "Summarize the glazes", ""))]
    [(True, 30), (False, 120), (False, 120)]
    """
    return _shipped().read(text)


@cache
def _shipped() -> Intents:
    return Intents(**read_json(INTENT_FILE))
