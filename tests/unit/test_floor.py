"""One recall promise for both decisions: whether a list answers, and which of its documents to keep."""

import random
from statistics import fmean

import pytest

from rag_filters.filtering.calibration import Calibration, CalibrationReport, Floor, ScoredList


@pytest.mark.parametrize(("recall", "size"), [(0.95, 19), (0.9, 60)])
def test_the_promise_covers_the_floor(recall, size):
    rng, floor = random.Random(0), Floor(odds=3.0)

    def lists(count, relevant):
        return [ScoredList([rng.random()], [relevant], rng.random() / (2 - relevant)) for _ in range(count)]

    def kept(calibration):
        threshold = calibration.threshold()
        return fmean(
            min(one.scores[0], calibration.floor.bar(one.answerability)) >= threshold for one in lists(50, True)
        )

    found = fmean(kept(Calibration.from_lists(lists(size, True) + lists(20, False), recall, floor)) for _ in range(800))
    assert recall - 0.005 <= found <= recall + 2 / (size + 1)


def test_lists_with_no_answer_bound_the_floor_and_are_reported():
    lists = [ScoredList([0.9], [True], 0.6)] * 9 + [
        ScoredList([0.9], [False], chance) for chance in (0.1, 0.2, 0.3, 0.4)
    ]
    calibration = Calibration.from_lists(lists, 0.8, Floor(odds=3.0))
    assert (calibration.floor.ceiling, calibration.threshold()) == (0.4, 0.9)
    report = CalibrationReport.of(lists, calibration)
    assert (report.recall, report.unanswerable, report.unanswerable_emptied) == (1, 4, 1)
    assert "empties 4 of the 4 lists" in str(report)


def test_a_few_lists_with_no_answer_bound_nothing():
    assert Floor(3.0).fitted([ScoredList([0.9], [False], 0.1)], recall=0.8) == Floor(3.0)
