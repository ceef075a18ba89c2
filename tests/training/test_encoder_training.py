"""`finetune` and `distil`, and a step on any cross-encoder."""

import json
from dataclasses import replace

import pytest
import torch
from sentence_transformers import CrossEncoder

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example
from rag_filters.filtering.query_scorer import FocusedScorer
from rag_filters.filtering.scoring import answerability
from rag_filters.filtering.step import CrossAttentionStep
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.common.lora import LowRankLinear
from rag_filters_training.common.workers import silently
from rag_filters_training.filter import finetuning
from rag_filters_training.filter.encoding import ListEncoder
from rag_filters_training.filter.fitting import joined
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.objective import Lesson, lesson_loss
from rag_filters_training.filter.recipe import Distilling, Source
from rag_filters_training.filter.teaching import Taught, taught
from random_models import save_cross_encoder
from samples import HIT, MISS, UNRELATED, Q, filler
from training_lists import RECIPE, marked_file, train, write_lists

CPU = torch.device("cpu")
RERANKERS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "mixedbread-ai/mxbai-rerank-xsmall-v1",
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
]
EXAMPLE = Example(Q, (Passage(HIT, title="Firing"), Passage(MISS), Passage(filler(60))), (True, False, False))


@pytest.fixture
def data(tmp_path):
    return write_lists(tmp_path)


@pytest.fixture
def start(stock_folder, data):
    return lambda kind: save_cross_encoder(data / "stock") if kind == "modernbert" else stock_folder(kind)


def raw_scores(folder):
    return CrossAttentionFilter.from_pretrained(folder, dtype="float32").filter(Q, EXAMPLE.passages).raw_scores


@pytest.mark.parametrize("kind", ["t5", "bart", "modernbert"])
def test_a_distilled_filter_scores_as_it_did_in_training_and_a_killed_run_resumes(kind, start, data, monkeypatch):
    assert train(start(kind), data, "student") == 0
    calls, live = [], []

    def read(self, one, step, encoder=None, real=finetuning.UpperLayers.read):
        if encoder:
            calls.append(one)
            live[:] = self, step, encoder
            if len(calls) == 28 + 12:
                raise KeyboardInterrupt
        return real(self, one, step, encoder)

    monkeypatch.setattr(finetuning.UpperLayers, "read", read)
    monkeypatch.setattr(finetuning, "_CHECKPOINT_STEPS", 2)
    teacher = f"--teacher={data / 'student'}"
    assert train(data / "student", data, "whole", "distil", teacher) == 0
    (upper, step, encoder), one = live, TrainingList(EXAMPLE, Source("x", 1))
    upper.prepare([one], silently)
    trained = finetuning.score(step, upper.read(one, step, encoder), upper.lists.settings).raw
    calls.pop()
    assert raw_scores(data / "whole") == pytest.approx(trained, abs=5e-3)
    assert raw_scores(data / "student") != pytest.approx(trained, abs=5e-3)

    next((data / "states").glob("*/lora-*")).unlink()
    assert [train(data / "student", data, "killed", "distil", teacher) for _ in range(2)] == [130, 0]
    assert len(calls) == 28 + 12 + 20
    assert (data / "killed/rag_filters.json").read_text() == (data / "whole/rag_filters.json").read_text()


@pytest.mark.parametrize("kind", ["flan", "modernbert"])
def test_held_out_lists_give_a_finetuned_filter_its_floor(kind, start, data):
    # A cross-encoder needs no step first.
    model = start(kind) if kind == "modernbert" else data / "step"
    assert kind == "modernbert" or train(start(kind), data, "step") == 0
    marked_file(data, None)
    recipe = RECIPE.replace('domain = "b"', 'trains = "nothing"').replace('domain = "a"', "withheld = true")
    marked = 'sources = [{ name = "marked.jsonl", lists = 4, whole = true },'
    (data / "recipe.toml").write_text(recipe.replace("sources = [", marked))
    assert train(model, data, "tuned", "finetune", "--dtype=int8") == 0
    stored = StoredFilter.open(data / "tuned", Hub())
    assert stored.calibrations["relative"].bar().floor > 0
    assert all(b.abs().sum() > 0 for _, b in stored.adapters["query"].factors().values())
    assert 0 < CrossAttentionFilter.from_pretrained(data / "tuned").filter(Q, [HIT, MISS]).answerability < 1


def test_a_teacher_reads_as_it_does_in_use_and_only_once(tmp_path, monkeypatch):
    teacher, one = StoredFilter.open("base", Hub()), TrainingList(EXAMPLE, Source("x", 1))
    first = taught(teacher, [one], tmp_path, CPU, silently, "int8")[one]
    used = CrossAttentionFilter.from_pretrained("base", device="cpu", dtype="int8").filter(Q, EXAMPLE.passages)
    assert first.raw == pytest.approx(used.raw_scores, abs=1e-4)
    assert answerability(first.answers) == pytest.approx(used.answerability, abs=1e-4)
    monkeypatch.delattr(FocusedScorer, "read")
    assert taught(teacher, [one], tmp_path, CPU, silently, "int8") == {one: first}


@pytest.mark.parametrize(("judged", "rises"), [(True, 0), (False, 1)])
def test_the_teacher_overrules_only_labels_that_nobody_judged(judged, rises, tiny_folder, tmp_path):
    stored = StoredFilter.open(tiny_folder, Hub())
    one = TrainingList(Example(Q, (Passage(HIT), Passage(MISS)), (True, False)), Source("x", 1, judged=judged))
    step, lists = CrossAttentionStep.from_bytes(stored.step), ListEncoder(stored, (), tmp_path, CPU)
    read = lists.read(one, step)
    read = replace(read, windows=joined([read]))
    read.windows.matches.requires_grad_()
    lesson = Lesson(one, Taught([-20.0, 20.0], []), {})
    lesson_loss(lesson, read, step, Distilling(teacher_weight=0, dropout=0), 0.5, 0).backward()
    assert (read.windows.matches.grad @ step.match_weights).argmin() == rises


def test_a_pupil_is_saved_with_the_prompt_that_it_learned(start, data):
    assert train(start("t5"), data, "student") == 0
    (data / "recipe.toml").write_text(RECIPE + '[distilling]\nprompt = "{query} Text: {text}"')
    assert train(data / "student", data, "out", "distil", f"--teacher={data / 'student'}") == 0
    assert StoredFilter.open(data / "out", Hub()).query.windowing.prompt == "{query} Text: {text}"
    assert len(set(raw_scores(data / "out"))) == 3


@pytest.mark.parametrize(("tokens", "lessons"), [(10**6, 12), (1, 1)])
def test_each_pass_takes_every_list_while_the_budget_lasts(tokens, lessons, tiny_folder, tmp_path):
    lists = [TrainingList(replace(EXAMPLE, query=f"{Q} {n}"), Source("x", 1)) for n in range(4)]
    encoder = ListEncoder(StoredFilter.open(tiny_folder, Hub()), (), tmp_path, CPU)
    chosen = finetuning._budget(lists, encoder, Distilling(tokens=tokens, passes=3, batch_lists=4))
    assert len(chosen) == lessons
    assert all(set(chosen[first : first + 4]) == set(lists) for first in range(0, lessons - 3, 4))


def test_int8_gradients_point_where_float_ones_do():
    gradients = []
    for int8 in (False, True):
        torch.manual_seed(0)
        layer, x = LowRankLinear(torch.randn(48, 32), torch.randn(48), 2, int8), torch.randn(9, 32, requires_grad=True)
        layer(x).square().sum().backward()
        gradients.append(torch.cat([x.grad.flatten() / x.grad.norm(), layer.b.grad.flatten() / layer.b.grad.norm()]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_a_share_of_the_update_is_kept(start, data):
    model, found = start("modernbert"), []
    for name, share in (("whole", 1), ("half", 0.5)):
        (data / "recipe.toml").write_text(f"{RECIPE}[distilling]\nkept_share = {share}")
        assert train(model, data, name, "finetune") == 0
        factors = StoredFilter.open(data / name, Hub()).adapters["query"].factors()
        found.append(torch.cat([(b @ a).flatten() for _, (a, b) in sorted(factors.items())]))
    assert found[0].abs().max() > 1e-4
    torch.testing.assert_close(found[1], found[0] / 2, atol=1e-6, rtol=1e-2)


@pytest.mark.parametrize("name", RERANKERS)
@torch.no_grad()
def test_a_step_gets_a_rerankers_own_logits(name, tmp_path):
    stored = StoredFilter.open(name, Hub())
    lists = ListEncoder(stored, (0.5, 1), tmp_path, CPU)
    windows, _ = lists.cut(replace(EXAMPLE, passages=(Passage(HIT), Passage(filler(30))), relevant=(True, False)))
    ids, lengths = torch.tensor([token for one in windows for token in one.ids]), [len(one.ids) for one in windows]
    found = lists.encoder(ids, Packing(lengths, CPU), lists.settings.layers)
    theirs = CrossEncoder(str(stored.base_folder), device="cpu", model_kwargs={"dtype": torch.float32})
    expected = theirs.predict([(Q, HIT), (Q, filler(30))], activation_fn=torch.nn.Identity())
    assert found.logits.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    assert [len(states) for states in found.layers] == [len(ids)] * 2


def test_a_step_and_evidence_on_a_real_reranker_filter_and_prune(data):
    path, text = marked_file(data, None)
    assert train(RERANKERS[0], data, "step") == 0
    assert main(["evidence", str(path), f"--model={data / 'step'}", f"--out={data / 'out'}"]) == 0
    assert json.loads((data / "out/rag_filters.json").read_text())["base_model"] == RERANKERS[0]
    result = CrossAttentionFilter.from_pretrained(data / "out").filter(Q, [UNRELATED[1], text], prune=True, min_keep=1)
    (kept,) = result.kept
    assert HIT in kept.text
    assert len(kept.text) < len(text)


def test_a_model_that_sentence_transformers_saved_takes_a_step_and_no_adapter(data, capsys):
    theirs = CrossEncoder(str(save_cross_encoder(data / "stock")), device="cpu")
    theirs.save_pretrained(str(data / "theirs"), create_model_card=False)
    assert train(data / "theirs", data, "step") == 0
    assert len(set(raw_scores(data / "step"))) == 3
    assert train(data / "step", data, "tuned", "finetune") == 1
    assert "takes no adapter" in capsys.readouterr().err
