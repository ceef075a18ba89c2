"""`rag-filters-train step`, on tiny models and lists made here."""

import json
from dataclasses import replace
from random import Random

import pytest
import torch

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.examples import Example
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.encoders import Encoder
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.relevance import pipeline
from rag_filters_training.relevance.fitting import raw_scores
from rag_filters_training.relevance.generated import GENERATORS, identifiers
from rag_filters_training.relevance.lists import TrainingList, draw_lists
from rag_filters_training.relevance.recipe import DEFAULT_RECIPE, Recipe, Source
from samples import HIT, MISS, UNRELATED, Q, filler

RECIPE = """
epochs = 12
batch_lists = 4
recall = 0.9
sources = [
    { name = "a.jsonl", lists = 12, domain = "a", lends_text = true },
    { name = "b.jsonl", lists = 12, domain = "b" },
    { name = "papers.jsonl", kind = "summaries", lists = 2 },
    { name = "small_talk", kind = "generated", lists = 2, margin = 1.0 },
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


def train(model, data, out):
    paths = {"model": model, "data": data, "recipe": data / "recipe.toml", "states": data / "states", "out": data / out}
    return main(["step", "--device", "cpu", *(f"--{name}={path}" for name, path in paths.items())])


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

    def fit(blank, lists, *rest, real=pipeline.fit):
        step = real(blank, lists, *rest)
        seen[step] = {one.source.domain for one in lists}
        return step

    def score(step, lists, *rest):
        scored.append(lists[0].source.domain in seen[step])
        return raw_scores(step, lists, *rest)

    monkeypatch.setattr(pipeline, "fit", fit)
    monkeypatch.setattr(pipeline, "raw_scores", score)
    assert train(stock_folder("t5"), data, "out") == 0
    assert scored == [False] * 24


def test_training_scores_a_list_as_inference_does(tiny_folder, tmp_path):
    stored = StoredFilter.open(tiny_folder, Hub())
    example = Example(Q, (Passage(HIT, title="Firing"), Passage(filler(200))), (True, False))
    lists, cpu = [TrainingList(example, Source("x", 1))], torch.device("cpu")
    settings, step, encoded = pipeline.encode_lists(stored, lists, Recipe(()), tmp_path, cpu, lambda items, _: items)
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


def test_an_empty_document_is_named(stock_folder, data, capsys):
    (data / "b.jsonl").write_text(json.dumps({"query": "kiln", "docs": [{"text": " ", "relevant": True}]}))
    assert train(stock_folder("t5"), data, "out") == 1
    assert "empty document" in capsys.readouterr().err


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
            assert sum(generate(pool, Random(seed)).relevant) == (name != "small_talk")


def test_the_shipped_recipe_reads_no_test_split():
    assert not [source.name for source in Recipe.read(DEFAULT_RECIPE).sources if "test" in source.name]
