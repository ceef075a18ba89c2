"""`rag-filters-train build` for filters, on tiny models and lists made here."""

import json
import math
from dataclasses import replace

import pytest
import torch
from sentence_transformers import CrossEncoder

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.data.examples import Example, read_examples
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoder import Packing
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.common import trainer
from rag_filters_training.common.lora import Bfloat16Packing, LowRankLinear
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.recipe import ListSource
from rag_filters_training.filter.train import FilterLearner, ListReader, _SkipSmallGradients, best_windows, list_loss
from random_models import save_cross_encoder
from samples import CHINESE, HIT, MISS, UNRELATED, Q, filler
from training_lists import RECIPE, build, marked_file, write_lists

CPU = torch.device("cpu")
RERANKERS = [
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "mixedbread-ai/mxbai-rerank-xsmall-v1",
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
]
EXAMPLE = Example(Q, (Passage(HIT, title="Firing"), Passage(MISS), Passage(filler(90))), (True, False, False))
LISTS = 4 * 16


@pytest.fixture
def data(tmp_path):
    return write_lists(tmp_path)


@pytest.fixture
def start(stock_folder, data):
    return lambda kind: save_cross_encoder(data / "stock") if kind == "modernbert" else stock_folder(kind)


def listed(example, **more):
    return TrainingList(MarkedExample.of(example), ListSource("x", 1), **more)


def raw_scores(folder):
    return CrossAttentionFilter.from_pretrained(folder, dtype="float32").filter(Q, EXAMPLE.passages).raw_scores


@pytest.mark.parametrize("kind", ["flan", "bart", "modernbert"])
def test_a_filter_scores_as_it_did_in_training_and_a_killed_run_resumes(kind, start, data, monkeypatch):
    calls, model = [], start(kind)

    def gradients(self, one, real=FilterLearner.gradients):
        calls.append(self)
        if len(calls) == LISTS + 20:
            raise KeyboardInterrupt
        return real(self, one)

    monkeypatch.setattr(FilterLearner, "gradients", gradients)
    monkeypatch.setattr(trainer, "_SAVE_STEPS", 2)
    assert build(model, data, "whole") == 0
    read, _ = calls[-1].read(listed(EXAMPLE))
    assert raw_scores(data / "whole") == pytest.approx(
        best_windows(calls[-1].head(read.windows), read.counts, 0.5).tolist(), abs=0.05
    )
    stored = StoredFilter.open(data / "whole", Hub())
    assert all(b.abs().sum() > 0 for _, b in stored.adapters["query"].factors().values())
    assert stored.calibrations["relative"].bar().floor > 0
    assert "| b |" in stored.card.decode()

    next((data / "cache").glob("filter-*.pt")).unlink()
    assert [build(model, data, "killed") for _ in range(2)] == [130, 0]
    assert len(calls) == LISTS + 20 + LISTS - 16
    assert (data / "killed/rag_filters.json").read_text() == (data / "whole/rag_filters.json").read_text()


def test_a_real_model_learns_scores_answerability_and_evidence_together(data):
    _, text = marked_file(data, None)
    recipe = RECIPE.replace("sources = [", 'sources = [{ name = "marked.jsonl", lists = 3 },')
    recipe = recipe.replace("frozen_layers = 1", "frozen_layers = 7\nhead_learning_rate = 3e-3")
    assert build("google/flan-t5-small", data, "out", recipe=recipe) == 0
    built = CrossAttentionFilter.from_pretrained(data / "out")
    assert built.filter(Q, [MISS, HIT, UNRELATED[1]], min_keep=1).kept[0].text == HIT
    assert built.filter(Q, [HIT]).answerability > built.filter(Q, [UNRELATED[1]]).answerability
    (kept,) = built.filter(Q, [text], prune=True, min_keep=1).kept
    assert HIT in kept.text
    assert len(kept.text) < len(text)


def test_the_pruning_bar_is_the_highest_that_keeps_the_needed_strings(start, data, monkeypatch):
    _, text = marked_file(data, None)
    recipe = RECIPE.replace("validation = {", 'validation = { c = [{ name = "marked.jsonl", lists = 2 }],')
    monkeypatch.setattr("rag_filters_training.filter.evaluate._PRUNING_BARS", (1e-30, 1e-25, 5.0))
    assert build(start("t5"), data, "out", recipe=recipe) == 0
    assert StoredFilter.open(data / "out", Hub()).query.pruning_bar == 1e-25
    assert (
        CrossAttentionFilter.from_pretrained(data / "out").filter(Q, [text], prune=True, min_keep=1).kept[0].text
        == text
    )


def test_a_query_free_scorer_is_trained_or_taken_from_another_filter(start, data, capsys):
    texts = [f"{text} {filler(60)} {n}" for n in range(4) for text in UNRELATED]
    rows = [{"query": Q, "docs": [{"text": text, "title": text[:9] + text[-1], "relevant": False}]} for text in texts]
    (data / "long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = "samples = 4\nvalidation_samples = 2\ndetection_samples = 4\nsummary_tokens = 4\ntrain_tokens = 64"
    noise = f'model = ""\nlearning_rate = 1e-3\nbatch_size = 2\nepochs = 1\nlora_rank = 2\nmost_documents = 4\n{sizes}'
    (data / "noise.toml").write_text(noise)
    recipe = f'query_free = {json.dumps(str(data / "noise.toml"))}\nquery_free_data = ["long.jsonl"]\n{RECIPE}'
    assert build(start("t5"), data, "both", recipe=recipe) == 0
    assert build(start("t5"), data, "taken", f"--query-free-from={data / 'both'}") == 0
    both, taken = (StoredFilter.open(data / name, Hub()) for name in ("both", "taken"))
    assert (both.method, set(both.adapters), both.query_free.tuned) == ("query", {"query", "summary"}, True)
    assert replace(taken, base_folder=None, card=b"") == replace(both, base_folder=None, card=b"")
    assert build(start("bart"), data, "other", f"--query-free-from={data / 'both'}") == 1
    assert "another model" in capsys.readouterr().err


def test_a_pupil_comes_closer_to_its_teacher_and_keeps_its_prompt(start, data):
    # The labels call every document relevant, so only the teacher can say otherwise.
    (data / "a.jsonl").write_text((data / "a.jsonl").read_text().replace('"relevant": false', '"relevant": true'))
    examples, teacher = read_examples(data / "a.jsonl"), CrossAttentionFilter.from_pretrained("small")
    distances = []
    for name, extra in (("alone", ""), ("pupil", 'teacher = "small"')):
        recipe = f'prompt = "{{query}} Text: {{text}}"\nhead_learning_rate = 1e-2\n{extra}\n{RECIPE}'
        assert build(start("t5"), data, name, recipe=recipe) == 0
        own, wanted = (
            torch.tensor([raw for one in examples for raw in model.filter(one.query, one.passages).raw_scores])
            for model in (CrossAttentionFilter.from_pretrained(data / name), teacher)
        )
        distances.append((own - wanted.clamp(min=-8)).abs().mean())
    assert distances[1] < distances[0]
    assert StoredFilter.open(data / "pupil", Hub()).query.windowing.prompt == "{query} Text: {text}"


def test_a_teacher_passes_over_the_sources_that_are_not_taught(start, data, monkeypatch):
    seen = set()

    def gradients(self, one, real=FilterLearner.gradients):
        seen.add((one.source.name, len(one.taught) == len(one.example.passages) + 1))
        return real(self, one)

    monkeypatch.setattr(FilterLearner, "gradients", gradients)
    recipe = 'teacher = "small"' + RECIPE.replace("withheld = true", "taught = false")
    assert build(start("t5"), data, "out", recipe=recipe) == 0
    assert seen == {("a.jsonl", False), ("papers.jsonl", True), ("small_talk", True)}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("passes", "pass", "pass"),
        ("passes = 4", "passes = 0", "passes must"),
        ("b.jsonl", "a.jsonl", "Hold whole domains out"),
        ("small_talk", "chatter", "chatter"),
        (", lends_text = true", "", "lends_text"),
        ("b.jsonl", "c.jsonl", "c.jsonl"),
        ("recall = 0.9", "recall = 0.99", "at least 99 queries"),
        ("frozen_layers = 1", "frozen_layers = 3", "3 layers"),
        ("recall = 0.9", 'prompt = "{text} {query}"', "{query} and then {text}"),
        ("recall = 0.9", 'mixture = "french"', "french"),
        ("recall = 0.9", "evidence_weight = -1", "evidence_weight must"),
    ],
)
def test_a_bad_recipe_is_named(stock_folder, data, capsys, old, new, cause):
    assert build(stock_folder("t5"), data, "out", recipe=RECIPE.replace(old, new)) == 1
    assert cause in capsys.readouterr().err


def test_a_trained_filter_is_no_stock_model(tiny_folder, data, capsys):
    assert build(tiny_folder, data, "out") == 1
    assert "already trained" in capsys.readouterr().err


def test_bad_offsets_are_named(stock_folder, data, capsys):
    marked_file(data, [5, 10_000])
    assert build(stock_folder("t5"), data, "out", recipe=RECIPE.replace("a.jsonl", "marked.jsonl")) == 1
    assert "marked.jsonl, line" in capsys.readouterr().err


def test_rule_fits_cut_offs_and_changes_no_score(small, data):
    (data / "recipe.toml").write_text(f'model = "unused"\n{RECIPE}')
    assert main(["rule", str(data / "recipe.toml"), "--model=small", f"--data={data}", f"--out={data / 'out'}"]) == 0
    fitted = CrossAttentionFilter.from_pretrained(data / "out", device="cpu", dtype="float32")
    assert fitted.filter(Q, [HIT, MISS]).scores == small.filter(Q, [HIT, MISS]).scores
    assert len(StoredFilter.open(data / "out", Hub()).calibrations["relative"].scores) == 12


def test_training_leaves_out_what_inference_would_not_score(tiny_folder):
    reader = ListReader(StoredFilter.open(tiny_folder, Hub()), CPU)
    example = Example(Q, tuple(map(Passage, (" ", HIT, "...", CHINESE, MISS))), (True, True, False, False, False))
    with pytest.warns(UserWarning, match="Left out 3 empty or unreadable"):
        (kept,) = reader.scorable([listed(example, soft_labels=(1, 0.9, 0, 0, 0.2))])
    assert (kept.example.passages, kept.targets) == ((Passage(HIT), Passage(MISS)), (0.9, 0.2))


def test_an_undecided_list_costs_ln_2_in_each_of_the_two_losses():
    one = listed(Example(Q, (Passage(HIT), Passage(MISS)), (True, False)))
    assert list_loss(torch.zeros(2), one).item() == pytest.approx(2 * math.log(2))


def test_gradients_by_lot_keep_their_sum():
    torch.manual_seed(0)
    windows, weights = [torch.zeros(1, requires_grad=True) for _ in range(4000)], torch.rand(4000)
    (_SkipSmallGradients.apply(2.0, *windows) @ weights).backward()
    passed = [one.grad for one in windows if one.grad is not None]
    assert len(passed) < 1200
    assert float(sum(passed)) == pytest.approx(float(weights.sum()), rel=0.1)


def test_int8_gradients_point_where_float_ones_do():
    gradients = []
    for int8 in (False, True):
        torch.manual_seed(0)
        layer, x = LowRankLinear(torch.randn(48, 32), torch.randn(48), 2, int8), torch.randn(9, 32, requires_grad=True)
        layer(x).square().sum().backward()
        gradients.append(torch.cat([x.grad.flatten() / x.grad.norm(), layer.b.grad.flatten() / layer.b.grad.norm()]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_attention_in_bfloat16_keeps_sequences_apart():
    torch.manual_seed(0)
    given = *torch.randn(3, 45, 2, 8), torch.randn(1, 2, 40, 40), 0.3
    torch.testing.assert_close(
        *(kind([5, 40], CPU).attend(*given) for kind in (Packing, Bfloat16Packing)), atol=0.05, rtol=0
    )


@pytest.mark.parametrize("name", RERANKERS)
def test_a_head_gets_a_rerankers_own_logits(name, monkeypatch):
    monkeypatch.setattr("rag_filters_training.filter.train.choose_dtype", lambda *_, **__: torch.float32)
    stored = StoredFilter.open(name, Hub())
    reader = ListReader(stored, CPU)
    windows, _ = reader.cut(Example(Q, (Passage(HIT), Passage(filler(30))), (True, False)))
    (states,), logits = reader.states(windows)
    theirs = CrossEncoder(str(stored.base_folder), device="cpu", model_kwargs={"dtype": torch.float32})
    expected = theirs.predict([(Q, HIT), (Q, filler(30))], activation_fn=torch.nn.Identity())
    assert logits.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    assert len(states) == sum(len(one.ids) for one in windows)


def test_a_model_that_sentence_transformers_saved_takes_a_head_and_no_adapter(data, capsys):
    theirs = CrossEncoder(str(save_cross_encoder(data / "stock")), device="cpu")
    theirs.save_pretrained(str(data / "theirs"), create_model_card=False)
    assert build(data / "theirs", data, "head", recipe=RECIPE.replace("rank = 2", "rank = 0")) == 0
    assert len(set(raw_scores(data / "head"))) == 3
    assert build(data / "theirs", data, "tuned") == 1
    assert "takes no adapter" in capsys.readouterr().err
