"""One recall promise for the whole rule: whether a list answers, and which of its documents to keep."""

import json
import random
from itertools import compress
from statistics import fmean

import pytest

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.calibration import Calibration, CalibrationReport, Rule, ScoredList
from rag_filters.filtering.scoring import sigmoid
from rag_filters.filtering.stored import TiedCalibration
from random_models import save_cross_encoder
from samples import HIT, MISS, Q

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

RULE = Rule(0.5, (-2, 3), 0.02)


def drawn(rng, count):
    """Lists with an answer. Their answerability has a long tail, and says nothing of their scores."""
    raws = ([rng.gauss(0, 2) for _ in range(3)] for _ in range(count))
    return [ScoredList(list(map(sigmoid, raw)), [True, True, False], rng.random() ** 4, max(raw)) for raw in raws]


@pytest.mark.parametrize(("recall", "size"), [(0.95, 19), (0.9, 30), (0.9, 149), (0.99, 149)])
def test_the_promise_covers_the_floor_and_the_floor_keeps_its_bound(recall, size):
    rng = random.Random(0)
    bars = [Calibration.from_lists(drawn(rng, size), recall, RULE).bar() for _ in range(500)]
    trials = [(bar, one) for bar in bars for one in drawn(rng, 40)]
    found = fmean(fmean(compress(bar.kept(one), one.relevant)) for bar, one in trials)
    assert recall - 0.005 <= found <= recall + 2 / (size + 1)
    assert fmean(not bar.passes(one.answerability) for bar, one in trials) <= max(RULE.emptied, 1 / (size + 1)) + 0.003


def test_a_lower_recall_raises_the_threshold_and_not_the_floor():
    calibration = Calibration.from_lists(drawn(random.Random(0), 500), 0.95, RULE)
    usual, strict, careful = (calibration.bar(recall) for recall in (0.95, 0.5, 0.99))
    assert strict.threshold > usual.threshold > careful.threshold
    assert strict.floor == usual.floor > careful.floor


def test_a_doubtful_list_keeps_its_best_and_a_strong_one_is_judged_more_strictly():
    bar = Calibration.from_lists(drawn(random.Random(0), 500), 0.5, RULE).bar()
    assert bar.kept(ScoredList([1e-6, 1e-5], [], bar.floor, -9)) == [False, True]
    assert bar.kept(ScoredList([0.9, 0.9], [], bar.floor / 2, 3)) == [False, False]
    assert [bar.kept(ScoredList([0.999, bar.threshold], [], 1.0, best))[1] for best in (-1, 1)] == [True, False]


def test_lists_with_no_answer_are_reported():
    lists = [ScoredList([0.9], [True], 0.6)] * 9 + [ScoredList([0.9], [False], chance) for chance in (0.01, 0.5)]
    report = CalibrationReport.of(lists, Calibration.from_lists(lists, 0.8, RULE))
    assert (report.recall, report.unanswerable, report.unanswerable_emptied) == (1, 2, 0.5)
    assert "empties 1 of the 2 lists" in str(report)


@pytest.mark.parametrize(("ceiling", "floor"), [(1.0, 0.5), (0.4, 0.4)])
def test_a_floor_of_format_3_still_follows_its_threshold(ceiling, floor):
    bar = TiedCalibration([[0.25]] * 20, 0.9, floor={"odds": 3.0, "ceiling": ceiling}).bar()
    assert (bar.threshold, bar.floor, bar.keeps_best) == (0.25, pytest.approx(floor), False)


def test_only_a_list_relative_call_has_a_floor_unless_the_user_sets_one(tmp_path):
    examples = [{"query": Q, "docs": [{"text": f"note {number}", "relevant": True}]} for number in range(20)]
    stock = CrossAttentionFilter.from_pretrained(save_cross_encoder(tmp_path / "stock"))
    stock.calibrate(examples, 0.5).save_pretrained(tmp_path / "saved")
    table = json.loads((path := tmp_path / "saved/rag_filters.json").read_text())
    assert [bool(table["calibrations"][name]["answerabilities"]) for name in ("relative", "absolute")] == [True, False]
    for entry in table["calibrations"].values():
        entry["floor"] = {"odds": 1e12, "ceiling": 1.0}
    path.write_text(json.dumps(table | {"format_version": 3}))
    CrossAttentionFilter.from_pretrained(path.parent).save_pretrained(tmp_path / "again")
    opened = CrossAttentionFilter.from_pretrained(tmp_path / "again")

    def emptied(**options):
        return {one.reason for one in opened.filter(Q, [HIT, MISS], **options).passages} == {"no_answer"}

    assert (emptied(), emptied(relative=False), emptied(min_answerability=0)) == (True, False, False)
    assert emptied(threshold=0, min_answerability=1)
