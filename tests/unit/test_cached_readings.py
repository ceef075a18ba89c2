"""What one filter has just read, another with the same weights can recall."""

import pytest

from rag_filters import CrossAttentionFilter
from rag_filters.filtering import query_scorer as scorer
from rag_filters.filtering.scoring import Document, ScoringRequest
from samples import HIT, MISS, UNRELATED, Q


@pytest.fixture
def windows(monkeypatch):
    seen, forward = [], scorer.QueryScorer._forward
    monkeypatch.setattr(scorer.QueryScorer, "_forward", lambda self, batch: seen.extend(batch) or forward(self, batch))
    return seen


def test_only_what_is_new_is_encoded(tiny, tiny_folder, windows):
    other = CrossAttentionFilter.from_pretrained(tiny_folder, device="cpu", dtype="float32")._runtime.scorer("query")
    raw = tiny.filter(Q, [HIT, MISS]).raw_scores
    documents = [Document("", MISS), Document("Another heading", HIT), Document("", HIT)]
    found = other.read_cached(ScoringRequest(Q, documents))
    assert ([found[2].raw, found[0].raw], len(windows)) == (raw, 3)
    other.read_cached(ScoringRequest("Another query?", documents))
    assert len(windows) == 6


def test_few_readings_are_kept(tiny, monkeypatch):
    monkeypatch.setattr(scorer, "_MOST_RECENT", 3)
    tiny._runtime.scorer("query")._recent.clear()
    tiny.filter(Q, UNRELATED)
    assert len(tiny._runtime.scorer("query")._recent) == 3
