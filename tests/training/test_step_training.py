"""`rag-filters-train step`, on tiny models and lists made here."""

import json
import math
from dataclasses import replace

import pytest
import torch

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example, read_examples
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.common.workers import silently
from rag_filters_training.filter import held_out, pipeline
from rag_filters_training.filter.encoding import ListEncoder
from rag_filters_training.filter.fitting import list_loss, raw_scores
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.recipe import Source
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler
from training_lists import RECIPE, marked_file, train, write_lists


@pytest.fixture
def data(tmp_path):
    return write_lists(tmp_path)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_step_learns_and_a_second_run_repeats_it_from_the_cache(kind, stock_folder, data, monkeypatch):
    assert train(stock_folder(kind), data, "first") == 0
    trained = CrossAttentionFilter.from_pretrained(data / "first")
    assert trained.filter(Q, [MISS, HIT, UNRELATED[1]], min_keep=1).kept[0].text == HIT

    monkeypatch.setattr(Encoder, "__call__", None)
    assert train(stock_folder(kind), data, "second") == 0
    assert (data / "first/rag_filters.json").read_text() == (data / "second/rag_filters.json").read_text()


def test_the_threshold_comes_from_steps_that_did_not_see_the_domain(stock_folder, data, monkeypatch):
    seen, scored = {}, []

    def fit(blank, lists, real=pipeline.fit, **rest):
        step = real(blank, lists, **rest)
        seen[step] = {one.drawn.source.domain for one in lists}
        return step

    def score(step, one, settings, real=held_out.score):
        scored.append(one.drawn.source.domain in seen[step])
        return real(step, one, settings)

    monkeypatch.setattr(pipeline, "fit", fit)
    monkeypatch.setattr(held_out, "score", score)
    assert train(stock_folder("t5"), data, "out") == 0
    assert scored == [False] * 24


def test_training_scores_a_list_as_inference_does(tiny_folder, tmp_path):
    stored = StoredFilter.open(tiny_folder, Hub())
    example = Example(Q, (Passage(HIT, title="Firing"), Passage(filler(200))), (True, False))
    lists, cpu = [TrainingList(example, Source("x", 1))], torch.device("cpu")
    encoder = ListEncoder(stored, (), tmp_path, cpu)
    settings, step = encoder.settings, encoder.blank_step(lists, 4, silently)
    encoded = [encoder.read(lists[0], step)]
    step.match_weights.data.fill_(1)
    replace(stored, query=settings, step=step.to_bytes()).save(tmp_path / "model")
    found = CrossAttentionFilter.from_pretrained(tmp_path / "model", dtype="float32").filter(Q, example.passages)
    assert found.raw_scores == pytest.approx(raw_scores(step, encoded, settings.window_penalty).tolist(), abs=5e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("epochs", "epoch", "epoch"),
        ("epochs = 12", "epochs = 0", "epochs must"),
        ('domain = "b"', 'domain = "a"', "two domains"),
        ("small_talk", "chatter", "chatter"),
        (", lends_text = true", "", "lends_text"),
        ("b.jsonl", "c.jsonl", "c.jsonl"),
        ("recall = 0.9", 'distilling = { prompt = "{text} {query}" }', "{query} and then {text}"),
    ],
)
def test_a_bad_recipe_is_named(stock_folder, data, capsys, old, new, cause):
    (data / "recipe.toml").write_text(RECIPE.replace(old, new))
    assert train(stock_folder("t5"), data, "out") == 1
    assert cause in capsys.readouterr().err


def test_training_leaves_out_what_inference_would_not_score(tiny_folder, tmp_path):
    encoder = ListEncoder(StoredFilter.open(tiny_folder, Hub()), (), tmp_path, torch.device("cpu"))
    example = Example(Q, tuple(map(Passage, (" ", HIT, "...", CHINESE, MISS))), (True, True, False, False, False))
    with pytest.warns(UserWarning, match="Left out 3 empty or unreadable"):
        (kept,) = encoder.scorable([TrainingList(example, Source("x", 1), (1, 0.9, 0, 0, 0.2))])
    assert (kept.example, kept.targets) == (Example(Q, (Passage(HIT), Passage(MISS)), (True, False)), (0.9, 0.2))


def test_a_gate_lowers_only_what_it_is_sure_of_and_survives_saving(tiny_folder, tmp_path):
    encoder = ListEncoder(StoredFilter.open(tiny_folder, Hub()), (), tmp_path, torch.device("cpu"))
    one = TrainingList(Example(Q, (Passage(HIT),), (True,)), Source("x", 1))
    step = encoder.blank_step([one], 4, silently)
    encoded = [encoder.read(one, step)]
    plain = raw_scores(step, encoded, 0).item()
    step.gate = CrossAttentionStep.from_bytes(step.to_bytes())
    step.gate.head_weights.data.zero_()
    for bias, change in ((10, 0), (-10, -20)):
        step.gate.bias.data.fill_(bias)
        found = raw_scores(CrossAttentionStep.from_bytes(step.to_bytes()), encoded, 0).item()
        assert found == pytest.approx(plain + change, abs=1e-3)


def test_an_undecided_list_costs_ln_2_in_each_of_the_two_losses():
    one = TrainingList(Example(Q, (Passage(HIT), Passage(MISS)), (True, False)), Source("x", 1))
    assert round(list_loss(torch.zeros(2), [one]).item() / math.log(2), 3) == 2.0


def test_refit_teaches_answerability_which_calibrating_and_saving_keep(stock_folder, data):
    rows = [{"query": f"{a} {b}", "docs": [{"text": MISS, "relevant": False}]} for a in ("zinc", "quiz") for b in "xyz"]
    (data / "none.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert train(stock_folder("t5"), data, "step") == 0
    (data / "recipe.toml").write_text(RECIPE.replace("sources = [", 'sources = [{ name = "none.jsonl", lists = 6 },'))
    assert train(data / "step", data, "refit", "refit") == 0
    before, after = (CrossAttentionFilter.from_pretrained(data / name) for name in ("step", "refit"))
    assert before.filter(Q, [HIT]).answerability is None
    assert after.filter("zinc x", [MISS]).answerability < 0.5 < after.filter("sleep in shallow", [MISS]).answerability
    assert after.filter(Q, [HIT, MISS]).answerability >= after.filter(Q, [HIT]).answerability - 1e-5
    after.calibrate(read_examples(data / "a.jsonl"), recall=0.8).save_pretrained(data / "mine")
    assert StoredFilter.open(data / "mine", Hub()).calibrations["relative"].bar().floor > 0


def test_evidence_learns_from_offsets_and_changes_no_score(tiny, tiny_folder, tmp_path):
    path, text = marked_file(tmp_path, None)
    assert main(["evidence", str(path), f"--model={tiny_folder}", f"--out={tmp_path / 'out'}"]) == 0
    taught = CrossAttentionFilter.from_pretrained(tmp_path / "out", dtype="float32")
    before, after = (one.filter(Q, [text]) for one in (tiny, taught))
    edges = [0, text.index(HIT), text.index(HIT) + len(HIT)]
    assert after.raw_scores == before.raw_scores
    old, new = (one._attention[0].sums(edges) for one in (before, after))
    assert new[1] / sum(new) > old[1] / sum(old)


def test_sharpening_narrows_the_attention(tiny_folder, tmp_path, capsys):
    path, text = marked_file(tmp_path, None)
    evidence, peaks = ["evidence", str(path), f"--model={tiny_folder}"], []
    for factor in ("1", "3"):
        assert main([*evidence, f"--sharpen={factor}", f"--out={tmp_path / factor}"]) == 0
        weights = CrossAttentionFilter.from_pretrained(tmp_path / factor).filter(Q, [text])._attention[0].weights
        peaks.append(max(weights) / sum(weights))
    assert peaks[1] > peaks[0]
    assert main([*evidence, "--sharpen=0", f"--out={tmp_path / 'flat'}"]) == 1
    assert "--sharpen" in capsys.readouterr().err


def test_bad_offsets_are_named(tiny_folder, tmp_path, capsys):
    path, _ = marked_file(tmp_path, [5, 10_000])
    assert main(["evidence", str(path), f"--model={tiny_folder}", f"--out={tmp_path / 'out'}"]) == 1
    assert "line 1" in capsys.readouterr().err
