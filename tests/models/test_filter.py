"""The filter's contract, apart from the quality of its weights."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_filters import Passage
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler


def test_results_are_plain_and_carry_the_passage(small):
    passage = Passage(f"  {HIT}\n", title="Firing", id="a", section=("Studio",))
    result = small.filter(Q, iter([MISS, passage, ""]))
    (best,) = result.kept
    assert (best.index, best.passage, best.text, best.spans) == (1, passage, passage.text, [(0, len(passage.text))])
    assert all(type(score) is float for score in [*result.scores, *result.raw_scores, result.threshold])
    assert result.scores[2] == 0.0
    json.dumps([result.scores, result.raw_scores], allow_nan=False)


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
    with pytest.raises(ValueError, match="at least 99999 queries"):
        small.filter(Q, [HIT], recall=0.99999)


def test_on_unscored(small):
    with pytest.warns(UserWarning, match="dropped"):
        assert small.filter(Q, [CHINESE], on_unscored="drop", min_keep=1).kept == []
    with pytest.raises(ValueError, match="index 1"):
        small.filter(Q, [HIT, CHINESE], on_unscored="raise")


def test_threads_get_their_own_results(small):
    lists = [[text, HIT] for text in UNRELATED]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda texts: small.filter(Q, texts).scores, lists))
    assert found == [pytest.approx(small.filter(Q, texts).scores, abs=1e-5) for texts in lists]
