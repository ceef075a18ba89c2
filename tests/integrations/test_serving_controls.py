"""The budget, copies, pinned documents, reasons and answerability, through a server."""

import httpx
import numpy as np
import pytest

from rag_filters import Passage
from rag_filters.client import RemoteFilter, Server
from rag_filters.filtering.query_scorer import QueryScorer
from samples import HIT, MISS, Q, filler
from servers import BODY, TEXTS, serve

__all__ = ["serve"]

PASSAGES = [Passage(text) for text in (HIT, MISS, HIT.lower(), filler(150), filler(60, 1))]


def verdicts(result):
    return [[(one.index, one.reason, one.text, one.spans) for one in some] for some in (result.kept, result.dropped)]


@pytest.fixture
def remote(serve):
    return RemoteFilter(Server(serve(), None, 60))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"threshold": 0, "dedupe": True}, "duplicate"),
        ({"threshold": 0, "max_tokens": 60}, "budget"),
        ({"threshold": 0, "max_tokens": 200, "prune": True, "pinned": [1], "order": "input"}, "pinned"),
        ({"threshold": 1, "pinned": np.array([3]), "prune": True}, "pinned"),
        ({"threshold": 1, "min_keep": 1}, "min_keep"),
        ({"threshold": 0, "top_n": 2}, "top_n"),
    ],
)
def test_remote_verdicts_equal_local_ones(remote, tiny, options, reason):
    found = remote.filter(Q, PASSAGES, **options)
    assert verdicts(found) == verdicts(tiny.filter(Q, PASSAGES, **options))
    assert reason in {one.reason for one in found.passages}


def test_a_list_with_no_answer_is_emptied_but_still_reranked(remote, tiny, monkeypatch):
    def read(self, requests, check, real=QueryScorer.read):
        return [[one._replace(answer=-9.0) for one in some] for some in real(self, requests, check)]

    monkeypatch.setattr(QueryScorer, "read", read)
    found = remote.filter(Q, PASSAGES, min_answerability=0.01)
    assert (found.kept, {one.reason for one in found.dropped}) == ([], {"no_answer"})
    assert found.answerability == pytest.approx(1.234e-4, rel=1e-3)
    for route in ("v1/rerank", "v2/rerank"):
        assert len(httpx.post(f"{remote.server.base_url}/{route}", json=BODY).json()["results"]) == len(TEXTS)
    assert len(httpx.post(f"{remote.server.base_url}/rerank", json={"query": Q, "texts": TEXTS}).json()) == len(TEXTS)


def test_a_tokenizer_and_a_bad_pin_are_refused(remote):
    with pytest.raises(ValueError, match="tokenizer cannot be sent"):
        remote.filter(Q, PASSAGES, max_tokens=10, tokenizer=str.split)
    with pytest.raises(ValueError, match="pinned index 5 is past the end"):
        remote.filter(Q, PASSAGES, pinned=[5])
    for pinned in (0, "0", [True], [[0]], {"0": 0}):
        answer = httpx.post(f"{remote.server.base_url}/filter", json=BODY | {"pinned": pinned})
        assert (answer.status_code, "pinned" in answer.json()["message"]) == (400, True)
