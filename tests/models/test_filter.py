"""The filter's contract, apart from the quality of its weights."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rag_filters
from rag_filters import Passage
from rag_filters.filtering.focused.scorer import FocusedScorer
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler


@pytest.fixture
def batches(monkeypatch):
    """Every batch of windows that is encoded."""
    seen, forward = [], FocusedScorer._forward
    monkeypatch.setattr(FocusedScorer, "_forward", lambda self, batch: seen.append(batch) or forward(self, batch))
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


def test_results_are_plain_and_carry_the_passage(small):
    passage = Passage(f"  {HIT}\n", title="Firing", id="a", section=("Studio",))
    result = small.filter(Q, iter([MISS, passage, ""]))
    (best,) = result.kept
    assert (best.index, best.passage, best.text, best.spans) == (1, passage, passage.text, [(0, len(passage.text))])
    assert all(type(score) is float for score in [*result.scores, *result.raw_scores, result.threshold])
    assert result.scores[2] == 0.0
    json.dumps([result.scores, result.raw_scores], allow_nan=False)


def test_identical_text_is_scored_once_and_ties_keep_their_order(tiny, batches):
    result = tiny.filter(Q, [Passage(HIT, id="x"), Passage(HIT, id="x"), HIT], threshold=0)
    assert [passage.index for passage in result.kept] == [0, 1, 2]
    assert sum(map(len, batches)) == 1


def test_absolute_scores_do_not_depend_on_the_list(small):
    alone = small.filter(Q, [HIT], relative=False).scores[0]
    assert small.filter(Q, [filler(400), MISS, HIT], relative=False).scores[2] == pytest.approx(alone, abs=1e-4)


def test_filter_many_equals_filter(small):
    requests = [(Q, [HIT, MISS]), ("Where do otters sleep?", UNRELATED), (Q, [])]
    for result, (query, texts) in zip(small.filter_many(requests, top_n=1), requests, strict=True):
        assert result.scores == pytest.approx(small.filter(query, texts).scores, abs=1e-4)
        assert len(result.kept) == min(1, len(texts))


def test_a_higher_recall_target_lowers_the_threshold(small):
    low, default, high = (small.filter(Q, [], recall=recall).threshold for recall in (0.8, None, 0.99))
    assert low > default > high
    assert default == small.filter(Q, [], recall=0.95).threshold != small.filter(Q, [], relative=False).threshold


def test_on_unscored(small):
    with pytest.warns(UserWarning, match="dropped"):
        assert small.filter(Q, [CHINESE], on_unscored="drop", min_keep=1).kept == []
    with pytest.raises(ValueError, match="index 1"):
        small.filter(Q, [HIT, CHINESE], on_unscored="raise")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recall": 0.9, "threshold": 0.5}, "not both"),
        ({"recall": 95}, "recall must"),
        ({"recall": 0.99999}, "at least 99999 queries"),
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
def test_bad_options_are_named(small, options, cause):
    with pytest.raises(ValueError, match=cause):
        small.filter(Q, [HIT], **options)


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
    expected, forward, failures = tiny.filter(Q, UNRELATED).scores, FocusedScorer._forward, []

    def cramped(self, batch):
        if len(batch) > room:
            failures.append(len(batch))
            raise torch.OutOfMemoryError
        return forward(self, batch)

    monkeypatch.setattr(FocusedScorer, "_forward", cramped)
    room = 2
    assert tiny.filter(Q, UNRELATED).scores == pytest.approx(expected, abs=1e-5)
    assert failures
    failures.clear()
    tiny.filter(Q, UNRELATED)
    assert not failures
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        tiny.filter(Q, UNRELATED)


def test_threads_get_their_own_results(small):
    lists = [[text, HIT] for text in UNRELATED]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda texts: small.filter(Q, texts).scores, lists))
    assert found == [pytest.approx(small.filter(Q, texts).scores, abs=1e-5) for texts in lists]
