"""Fitting the model that tells what a query asks for."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from rag_filters.summarizing.hqfs.blend import Array
from rag_filters.summarizing.intent import GENERAL, KINDS, QUESTIONS, Intents, features, terms
from rag_filters.text.words import stems
from rag_filters_training.labelled.lists import manual_questions

EXAMPLES = Path(__file__).with_name("intents.toml")

_TOPIC = re.compile(r"\[[^\]]*\]")
_MIN_USES = 3
_L2_PENALTY = 0.1


def read_examples(path: Path = EXAMPLES) -> dict[str, list[str]]:
    """The queries of each kind."""
    examples = tomllib.loads(path.read_text(encoding="utf-8"))
    if set(examples) != set(KINDS) or not all(examples.values()):
        raise ValueError(f"{path} needs a list of queries for each of {', '.join(KINDS)}, and for nothing else.")
    return examples


def fit_intents(examples: Mapping[str, Sequence[str]]) -> Intents:
    """A logistic regression on the common terms, and on every term of a request that names no subject."""
    queries = [(kind, query) for kind in KINDS for query in examples[kind]]
    kinds, questions = np.array([[kind == other for other in KINDS] for kind, _ in queries]), manual_questions("train")
    uses = Counter(term for _, query in queries for term in set(terms(query)))
    requests = [query for kind, query in queries if kind not in QUESTIONS]
    framing = {word for query in requests for word in stems(_TOPIC.sub(" ", query))}
    known = {term for term, count in uses.items() if count >= _MIN_USES} | framing
    known |= {term for kind, query in queries if kind in GENERAL for term in terms(query)}
    feature_sets = [features(query, known) for query in (*(query for _, query in queries), *questions)]
    names = sorted(set().union(*feature_sets))
    rows = csr_array(np.array([[name in present for name in names] for present in feature_sets], dtype=float))
    # The manuals' questions do not say which kind of question they are, so a first fit guesses it.
    guesses = rows[len(queries) :] @ _fit(rows[: len(queries)], kinds)
    guesses = softmax(np.where([kind in QUESTIONS for kind in KINDS], guesses, -np.inf), axis=1)
    weights = _fit(rows, np.vstack([kinds, guesses]))
    return Intents(dict(zip(names, weights.round(2).tolist(), strict=True)), sorted(framing))


def _fit(rows: csr_array, targets: Array) -> Array:
    """Fit weights of shape (features, kinds) to rows (queries, features) and target shares (queries, kinds)."""

    def loss(flat: Array) -> tuple[float, Array]:
        log_probs = log_softmax(rows @ flat.reshape(-1, len(KINDS)), axis=1)
        gradient = (rows.T @ (np.exp(log_probs) - targets)).ravel() + _L2_PENALTY * flat
        return _L2_PENALTY * flat @ flat / 2 - (log_probs * targets).sum(), gradient

    best: Array = minimize(loss, np.zeros(rows.shape[1] * len(KINDS)), jac=True, method="L-BFGS-B").x
    return best.reshape(-1, len(KINDS))
