"""Fitting the model that tells what a query asks for."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from rag_filters.summarizing.hqfs.blend import Array
from rag_filters.summarizing.intent import GENERAL, KINDS, QUESTIONS, Intents, features, terms
from rag_filters.text.words import stems

EXAMPLES = Path(__file__).with_name("intents.toml")

_TOPIC = re.compile(r"\[[^\]]*\]")
_FEWEST_USES = 3
_PENALTY = 0.1


def read_examples(path: Path = EXAMPLES) -> dict[str, list[str]]:
    """The queries of each kind."""
    examples = tomllib.loads(path.read_text(encoding="utf-8"))
    if set(examples) != set(KINDS) or not all(examples.values()):
        raise ValueError(f"{path} needs a list of queries for each of {', '.join(KINDS)}, and for nothing else.")
    return examples


def fit_intents(examples: Mapping[str, Sequence[str]]) -> Intents:
    """A logistic regression on the common terms, and on every term of a request that names no subject."""
    queries = [(kind, query) for kind in KINDS for query in examples[kind]]
    uses = Counter(term for _, query in queries for term in set(terms(query)))
    requests = [query for kind, query in queries if kind not in QUESTIONS]
    framing = {word for query in requests for word in stems(_TOPIC.sub(" ", query))}
    known = {term for term, count in uses.items() if count >= _FEWEST_USES} | framing
    known |= {term for kind, query in queries if kind in GENERAL for term in terms(query)}
    found = [features(query, known) for _, query in queries]
    names = sorted(set().union(*found))
    rows = np.array([[name in own for name in names] for own in found], dtype=float)
    wanted = np.array([[kind == other for other in KINDS] for kind, _ in queries], dtype=float)

    def loss(flat: Array) -> tuple[float, Array]:
        logs = log_softmax(rows @ flat.reshape(len(names), -1), axis=1)
        slope = (rows.T @ (np.exp(logs) - wanted)).ravel() + _PENALTY * flat
        return _PENALTY * flat @ flat / 2 - (logs * wanted).sum(), slope

    best = minimize(loss, np.zeros(len(names) * len(KINDS)), jac=True, method="L-BFGS-B").x
    return Intents(dict(zip(names, best.reshape(len(names), -1).round(2).tolist(), strict=True)), sorted(framing))
