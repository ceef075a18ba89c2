"""The recall promise, and the examples that calibrating takes."""

import random
from statistics import fmean

import pytest

from rag_filters.filtering.calibration import Calibration
from samples import CHINESE, MISS, PAIRS, Q


def example(query, text):
    return {"query": query, "docs": [{"text": text, "relevant": True}, {"text": MISS, "relevant": False}]}


EXAMPLES = [example(query, f"{hit} See page {page}.") for query, hit in PAIRS for page in range(4)]


@pytest.mark.parametrize(("recall", "size"), [(0.95, 19), (0.95, 100), (0.8, 30)])
def test_the_promised_recall_holds_over_repeated_splits(recall, size):
    rng = random.Random(0)

    def query():
        # Scores are uniform, and those of one query lie close together.
        centre = rng.random()
        return [(centre + rng.random() / 20) % 1 for _ in range(rng.randint(1, 4))]

    # With uniform scores, the expected recall of threshold t is exactly 1 - t.
    recalls = [1 - Calibration([query() for _ in range(size)], recall).bar().threshold for _ in range(1500)]
    assert recall - 0.003 <= fmean(recalls) <= recall + 2 / (size + 1)


def test_each_query_counts_once_however_many_documents_it_has():
    assert Calibration([[0.1, 0.2, 0.3, 0.4], [0.5], [0.6], [0.7]], recall=0.7).bar().threshold == 0.3


def test_too_few_examples_are_refused_with_the_number_needed(tiny):
    with pytest.raises(ValueError, match=r"at least 19 queries .* has 18"):
        tiny.calibrate([*EXAMPLES[:18], {"query": Q, "docs": [{"text": MISS, "relevant": False}]}])


def test_unreadable_examples_do_not_count(tiny):
    with pytest.warns(UserWarning, match="cannot read 1"), pytest.raises(ValueError, match="has 18"):
        tiny.calibrate([*EXAMPLES[:18], example(Q, CHINESE)])


def test_a_bad_example_is_named(tiny):
    with pytest.raises(ValueError, match=r'Example 2, document 1: "relevant"'):
        tiny.calibrate([EXAMPLES[0], {"query": Q, "docs": [{"text": MISS}]}])


def test_calibrating_warns_of_a_query_that_is_cut(tiny):
    with pytest.warns(UserWarning, match="first 64 and its last 64"):
        tiny.calibrate([example(f"{Q} " * 20, PAIRS[0][1])], recall=0.5)
