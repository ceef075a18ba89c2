from hypothesis import given, settings
from hypothesis import strategies as st

from rag_filters import FilterResult, Passage, ScoredPassage
from rag_filters.filtering.selection import Selection


def result(scores, threshold=0.5, **options):
    """None stands for an unscored document."""
    passages = (ScoredPassage(i, Passage("x"), score or 0.0, 0.0, score is not None) for i, score in enumerate(scores))
    return FilterResult(tuple(passages), threshold, Selection(**options))


def kept(*arguments, **options):
    return [passage.index for passage in result(*arguments, **options).kept]


def test_kept_is_best_first_with_unscored_last():
    assert kept([None, 0.5, 0.2, 0.9]) == [3, 1, 0]
    assert kept([None, 0.5, 0.2, 0.9], order="input") == [0, 1, 3]


def test_top_n_is_a_hard_cap_that_takes_the_best():
    assert kept([None, 0.6, 0.7, 0.9], top_n=2, order="input") == [2, 3]


def test_min_keep_counts_scored_documents():
    assert kept([None, 0.1, 0.2], min_keep=1) == [2, 0]


def test_with_threshold_keeps_the_options_and_the_original():
    first = result([0.1, 0.2, 0.6], top_n=2)
    assert [passage.index for passage in first.with_threshold(0).kept] == [2, 1]
    assert [passage.index for passage in first.kept] == [2]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.none() | st.floats(0, 1)), st.floats(0, 1), st.integers(0, 3), st.integers(3, 6))
def test_kept_and_dropped_share_out_the_list(scores, threshold, min_keep, top_n):
    found = result(scores, threshold, min_keep=min_keep, top_n=top_n)
    assert sorted(passage.index for passage in found.kept + found.dropped) == list(range(len(scores)))
    assert min(min_keep, len(scores)) <= len(found.kept) <= top_n
    assert all(k.score >= d.score for k in found.kept if k.scored for d in found.dropped)
