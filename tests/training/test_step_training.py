"""`rag-filters-train step`, on tiny models and lists made here."""

import io
import json
import math
import re
import tarfile
from dataclasses import replace
from random import Random

import pytest
import torch

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example, read_examples
from rag_filters.filtering.focused.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.common.progress import silently
from rag_filters_training.relevance import distilling, held_out, pipeline
from rag_filters_training.relevance.encoding import ListEncoder
from rag_filters_training.relevance.fitting import list_loss, raw_scores
from rag_filters_training.relevance.generated import GENERATORS, identifiers
from rag_filters_training.relevance.lists import TrainingList, draw_lists
from rag_filters_training.relevance.recipe import Recipe, Source
from rag_filters_training.relevance.soft_labels import soften
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler

RECIPE = """
epochs = 12
batch_lists = 4
recall = 0.9
sources = [
    { name = "a.jsonl", lists = 12, domain = "a", lends_text = true },
    { name = "b.jsonl", lists = 12, domain = "b" },
    { name = "papers.jsonl", kind = "summaries", lists = 2 },
    { name = "small_talk", kind = "generated", lists = 2, margin = 1.0, trains = "both" },
]
"""


@pytest.fixture
def data(tmp_path):
    rng = Random(0)
    for name in "ab":
        rows = [
            {
                "query": " ".join(own.split()[1:4]),
                "docs": [
                    {"text": text, "relevant": text == own}
                    for text in {own: 1, **dict.fromkeys(rng.sample(UNRELATED, 3))}
                ],
            }
            for own in UNRELATED
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    papers = [json.dumps({"documents": [text], "summary": text[:20]}) for text in UNRELATED]
    (tmp_path / "papers.jsonl").write_text("\n".join(papers))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


def train(model, data, out, command="step", *flags):
    paths = {"model": model, "data": data, "recipe": data / "recipe.toml", "states": data / "states", "out": data / out}
    return main([command, "--device", "cpu", *flags, *(f"--{name}={path}" for name, path in paths.items())])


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

    def score(step, lists, *rest):
        scored.append(lists[0].drawn.source.domain in seen[step])
        return raw_scores(step, lists, *rest)

    monkeypatch.setattr(pipeline, "fit", fit)
    monkeypatch.setattr(held_out, "raw_scores", score)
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


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_distilled_filter_scores_as_it_did_in_training_and_a_killed_run_resumes(
    kind, stock_folder, data, monkeypatch
):
    assert train(stock_folder(kind), data, "student") == 0
    calls, parts, real = [], [], distilling._live_scores

    def live(one, *rest):
        calls.append(one)
        parts[:] = rest[:2]
        if len(calls) == 28 + 10:
            raise KeyboardInterrupt
        return real(one, *rest)

    monkeypatch.setattr(distilling, "_live_scores", live)
    monkeypatch.setattr(distilling, "_CHECKPOINT_STEPS", 2)
    teacher = f"--teacher={data / 'student'}"
    assert train(data / "student", data, "whole", "distil", teacher) == 0
    example = calls[0].example
    plain, found = (
        CrossAttentionFilter.from_pretrained(data / name, dtype="float32")
        .filter(example.query, example.passages)
        .raw_scores
        for name in ("student", "whole")
    )
    assert found == pytest.approx(real(calls[0], *parts, 0.0).tolist(), abs=5e-3)
    assert found != pytest.approx(plain, abs=5e-3)

    next((data / "states").glob("*/distilling-*")).unlink()
    assert [train(data / "student", data, "killed", "distil", teacher) for _ in range(2)] == [130, 0]
    assert len(calls) == 28 + 10 + 20
    assert (data / "killed/rag_filters.json").read_text() == (data / "whole/rag_filters.json").read_text()


def test_a_manuals_heading_finds_its_section(tmp_path):
    sections = {f"Why {text[:-1].lower()}?": f"{text} See :func:`~care`. {filler(32)}" for text in UNRELATED[:5]}
    page = "".join(f"{heading}\n{'-' * len(heading)}\n\n.. note::\n{text}\n\n" for heading, text in sections.items())
    with tarfile.open(tmp_path / "kit-1.0.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("kit-1.0/docs/faq.rst")
        member.size = len(page)
        archive.addfile(member, io.BytesIO(page.encode()))
    lists = draw_lists(Recipe((Source("kit-*.tar.gz", 5, "manual"),)), tmp_path)
    assert sorted(one.example.passages[0].text.split(" See care. ")[0] for one in lists) == sorted(UNRELATED[:5])
    assert {one.example.relevant for one in lists} == {(True, False, False, False)}


def test_soft_labels_leave_a_known_positive_alone_and_are_cached(tmp_path):
    example = Example(Q, tuple(map(Passage, UNRELATED[:3])), (True, False, False))
    one = TrainingList(example, Source("x", 1, soft_labels=True))
    for judge in (lambda _: [-9.0, 2.0, -11.0], None):
        assert soften(one, judge, tmp_path).targets == pytest.approx([1, 0.5, 0], abs=0.01)


def test_more_lists_keep_the_earlier_ones(data):
    def draw(count):
        return [one.example for one in draw_lists(Recipe((Source("a.jsonl", count),)), data)]

    assert draw(8)[:5] == draw(5)


def test_generated_labels_follow_from_the_text():
    pool = [Example(Q, (Passage(HIT), Passage(MISS)), (True, False))]
    for seed in range(30):
        example = identifiers(pool, Random(seed))
        (wanted,) = [word.strip("?") for word in example.query.split() if any(map(str.isdigit, word))]
        assert tuple(wanted in passage.text for passage in example.passages) == example.relevant
        for name, generate in GENERATORS.items():
            if name not in ("any_size", "several"):
                assert sum(generate(pool, Random(seed)).relevant) == (name != "small_talk")
        example = GENERATORS["several"](pool, Random(seed))
        assert example.query.count("kiln") == sum(example.relevant) > 1
        example = GENERATORS["any_size"](pool, Random(seed))
        assert all(HIT in one.text for one, label in zip(example.passages, example.relevant, strict=True) if label)


@pytest.mark.parametrize("recipe", ["shipped", "real-work"])
def test_the_shipped_recipe_reads_no_test_split(recipe):
    assert not [source.name for source in Recipe.read(recipe).sources if re.search(r"\btest\b", source.name)]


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
    assert StoredFilter.open(data / "mine", Hub()).floor("relative").odds == 1


def marked_file(folder, span):
    text = f"{filler(40)} {HIT} {MISS}"
    docs = [{"text": text, "relevant": True, "evidence": [span or [text.index(HIT), text.index(HIT) + len(HIT)]]}]
    (folder / "marked.jsonl").write_text("\n".join([json.dumps({"query": Q, "docs": docs})] * 40))
    return folder / "marked.jsonl", text


def test_evidence_learns_from_offsets_and_changes_no_score(tiny, tiny_folder, tmp_path):
    path, text = marked_file(tmp_path, None)
    assert main(["evidence", str(path), f"--model={tiny_folder}", f"--out={tmp_path / 'out'}"]) == 0
    taught = CrossAttentionFilter.from_pretrained(tmp_path / "out", dtype="float32")
    before, after = (one.filter(Q, [text]) for one in (tiny, taught))
    edges = [0, text.index(HIT), text.index(HIT) + len(HIT)]
    assert after.raw_scores == before.raw_scores
    old, new = (one._attention[0].sums(edges) for one in (before, after))
    assert new[1] / sum(new) > old[1] / sum(old)


def test_bad_offsets_are_named(tiny_folder, tmp_path, capsys):
    path, _ = marked_file(tmp_path, [5, 10_000])
    assert main(["evidence", str(path), f"--model={tiny_folder}", f"--out={tmp_path / 'out'}"]) == 1
    assert "line 1" in capsys.readouterr().err


def test_a_near_miss_lacks_the_evidence_and_an_echo_only_repeats_the_question(tmp_path):
    path, text = marked_file(tmp_path, None)
    for kind, holds in (("near_misses", MISS), ("echoes", Q[:-1])):
        for one in draw_lists(Recipe((Source(path.name, 10, kind, whole=True),)), tmp_path):
            first, second, *_ = (passage.text for passage in one.example.passages)
            assert (first, holds in second, HIT in second) == (text, True, False)
            assert one.example.relevant[:2] == (True, False)


def test_a_follow_up_gets_its_earlier_turn_and_fiqa_stays_out(tmp_path):
    row = {
        "query": "And glazes?",
        "history": [{"role": "user", "content": Q}],
        "docs": [{"text": HIT, "relevant": True}],
    }
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(row | {"corpus": name}) for name in ("govt", "fiqa")))
    (one,) = draw_lists(Recipe((Source("a.jsonl", 5, "conversations", whole=True),)), tmp_path)
    assert one.example.query == f"{Q} And glazes?"
