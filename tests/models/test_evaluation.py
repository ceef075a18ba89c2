import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from rag_filters import Passage
from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import CROSS_ENCODER, baselines_for, load_embedder, load_minilm
from rag_filters.evaluation.report import (
    ScoredSet,
    aupr,
    auroc,
    figures,
    intervals,
    irrelevant_kept,
    resampled,
    score_set,
)
from rag_filters.models.hub import Hub
from samples import HIT, MISS, Q, filler


def labelled(*relevant):
    return Example(Q, (Passage(HIT),) * len(relevant), tuple(map(bool, relevant)))


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.3
    scores = (labels + rng.normal(size=200)).round(1)
    false_positives, true_positives, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    assert aupr(scores, labels) == pytest.approx(average_precision_score(labels, scores))
    assert irrelevant_kept(scores, labels) == pytest.approx(false_positives[true_positives >= 0.95][0])


def test_figures_at_the_threshold():
    scores = [[0.9, 0.2, 0.6], [0.8, 0.1], [0.3]]
    kept = [[score > 0.5 for score in row] for row in scores]
    found = figures([labelled(1, 1, 0), labelled(1, 0), labelled(0)], ScoredSet(scores, scores, kept))
    expected = {"recall": 0.75, "irrelevant_dropped": 2 / 3, "dropped": 0.5, "empty_lists": 1 / 3, "auroc": 7 / 9}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_set_with_nothing_relevant_has_no_ranking_figures():
    found = figures([labelled(0)], ScoredSet([[0.1]], [[0.1]], [[False]]))
    assert (found["auroc"], found["recall"], found["empty_lists"]) == (None, None, 1.0)


@pytest.mark.parametrize(("relative", "expected"), [(True, [2.0, -1.0]), (False, [4.0, 1.0])])
def test_baselines_are_list_relative_when_the_filter_is(tiny, relative, expected):
    found = score_set([labelled(1, 0)], tiny, {"peer": lambda _: [4.0, 1.0]}, {"relative": relative}, lambda: None)
    assert found["peer"].scores == [expected]


def test_the_minilm_baselines_match_sentence_transformers(minilm):
    from sentence_transformers import CrossEncoder

    long = filler(700)
    example = Example(Q, (Passage(HIT, title="Firing"), Passage(MISS), Passage(long)), (True, False, False))
    texts = [f"Firing: {HIT}", MISS, long]
    peers = baselines_for([example], load_minilm(Hub(), "cpu"), load_embedder(Hub(), "cpu"))
    logits = CrossEncoder(CROSS_ENCODER, device="cpu").predict([(Q, text) for text in texts])
    cosines = minilm.similarity(minilm.encode(Q), minilm.encode(texts))[0]
    assert peers["cross-encoder"](example) == pytest.approx(logits.tolist(), abs=1e-3)
    assert peers["embeddings"](example) == pytest.approx(cosines.tolist(), abs=1e-3)


def test_intervals_have_the_width_of_a_binomial_over_queries_not_documents():
    examples = [Example(str(n), (Passage("a"),) * 10, (True,) * 10) for n in range(100)]
    rows = [[float(n % 2)] * 10 for n in range(100)]
    drawn = resampled(examples, ScoredSet(rows, rows, [list(map(bool, row)) for row in rows]))
    assert intervals(drawn)["recall"] == pytest.approx((0.4, 0.6), abs=0.02)
    assert "auroc" not in intervals(drawn)
