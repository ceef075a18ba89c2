"""The filter's contract, on a model with random weights."""

import subprocess
import sys

import pytest
import torch

import rag_filters
from rag_filters import Passage
from rag_filters.filtering.query_scorer import QueryScorer
from samples import HIT, UNRELATED, Q


@pytest.fixture
def batches(monkeypatch):
    """Every batch of windows that is encoded."""
    seen, forward = [], QueryScorer._forward
    monkeypatch.setattr(QueryScorer, "_forward", lambda self, batch: seen.append(batch) or forward(self, batch))
    return seen


def test_the_public_names():
    names = "Citation CrossAttentionFilter FilterResult HQFSSummarizer Passage ScoredPassage Summary SummarySentence"
    assert rag_filters.__all__ == names.split()


def test_importing_loads_no_framework():
    heavy = "{'torch', 'transformers', 'langchain_core', 'llama_index'}"
    code = f"import sys, rag_filters.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_empty_list_computes_nothing(tiny, batches):
    result = tiny.filter(Q, [])
    assert (result.kept, result.dropped, result.scores, result.raw_scores) == ([], [], [], [])
    assert tiny.filter(None, []).kept == []
    assert tiny.filter_many([]) == []
    assert batches == []


def test_identical_text_is_scored_once_and_ties_keep_their_order(tiny, batches):
    result = tiny.filter(Q, [Passage(HIT, id="x"), Passage(HIT, id="x"), HIT], threshold=0)
    assert [passage.index for passage in result.kept] == [0, 1, 2]
    assert sum(map(len, batches)) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recall": 0.9, "threshold": 0.5}, "not both"),
        ({"recall": 95}, "recall must"),
        ({"threshold": float("nan")}, "threshold must"),
        ({"threshold": "0.5"}, "threshold must"),
        ({"top_n": 0}, "top_n must"),
        ({"top_n": 1.5}, "top_n must"),
        ({"top_n": 1, "min_keep": 2}, "min_keep"),
        ({"min_keep": -1}, "min_keep must"),
        ({"relative": "no"}, "relative must"),
        ({"order": "best"}, "order must"),
        ({"on_unscored": "skip"}, "on_unscored must"),
    ],
)
def test_bad_options_are_named(tiny, options, cause):
    with pytest.raises(ValueError, match=cause):
        tiny.filter(Q, [HIT], **options)


@pytest.mark.parametrize(
    ("query", "texts", "error", "cause"),
    [
        (Q, HIT, TypeError, "list of strings"),
        (Q, None, TypeError, "list of strings"),
        (Q, [HIT, None], TypeError, r"texts\[1\]"),
        (7, [HIT], TypeError, "query must"),
        (" \u200b\n", [HIT], ValueError, "blank"),
        (Q, [HIT] * 10_001, ValueError, "limit is 10,000"),
        (Q, ["a" * 2**20] * 51, ValueError, "limit is 50 MB"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_before_any_work(tiny, batches, query, texts, error, cause):
    with pytest.raises(error, match=cause):
        tiny.filter(query, texts)
    assert batches == []


def test_an_unknown_option_is_named(tiny):
    with pytest.raises(TypeError, match="treshold"):
        tiny.filter_many([(Q, [HIT])], treshold=0.5)


def test_the_largest_list_is_accepted_in_bounded_batches(tiny, batches):
    assert len(tiny.filter(Q, [f"note {i % 300}" for i in range(10_000)]).scores) == 10_000
    assert sum(map(len, batches)) == 300
    assert max(sum(len(window.ids) for window in batch) for batch in batches) <= 1024


def test_running_out_of_memory_shrinks_the_batch(tiny, monkeypatch):
    expected, forward, failures = tiny.filter(Q, UNRELATED).scores, QueryScorer._forward, []

    def cramped(self, batch):
        if len(batch) > room:
            failures.append(len(batch))
            raise torch.OutOfMemoryError
        return forward(self, batch)

    monkeypatch.setattr(QueryScorer, "_forward", cramped)
    room = 2
    assert tiny.filter(Q, UNRELATED).scores == pytest.approx(expected, abs=1e-5)
    assert failures
    failures.clear()
    tiny.filter(Q, UNRELATED)
    assert not failures
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        tiny.filter(Q, UNRELATED)
