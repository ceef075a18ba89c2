"""`summarizer`, `tune`, `detect` and `analyse`."""

import json
import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from transformers import AutoModelForSeq2SeqLM, Trainer

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.code import load_seq2seq
from rag_filters.filtering.stored import StoredFilter
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.llama_index import CrossAttentionPostprocessor
from rag_filters.models.hub import Hub
from rag_filters_training.cli import main
from rag_filters_training.code.data import read_records, split_records, tuning_set
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.train import attention_loss
from rag_filters_training.code.tuning import auroc_lead, detection_figures
from rag_filters_training.common.reports import rouge
from samples import HIT, MISS, UNRELATED, Q, write_corpus

RECIPE = """
model = "none"
learning_rate = 3e-3
batch_size = 2
epochs = 2
samples = 8
save_steps = 3
summary_tokens = 8
detection_samples = 10
baseline_seeds = 2
frozen_rates = [1e-3, 1e-2]
frozen_epochs = 2
ft_all_epochs = 1
"""


@pytest.fixture
def run(tmp_path):
    data = write_corpus(tmp_path / "data.jsonl")

    def run(command, model, *flags, recipe="", status=0, call=main):
        (tmp_path / "recipe.toml").write_text(RECIPE + recipe)
        out = [] if command in ("detect", "analyse") else [f"--out={tmp_path / flags[0]}"]
        shared = [f"--model={model}", f"--data={data}", f"--recipe={tmp_path / 'recipe.toml'}"]
        assert call([command, *shared, *out, *flags[len(out) :]]) == status
        return out and tmp_path / flags[0]

    return run


def weights(folder):
    stored = StoredFilter.open(folder, Hub())
    loaded = load_seq2seq(stored.base_folder, torch.device("cpu"), torch.float32, stored.adapters.get("summary"))
    return torch.cat([weight.flatten() for weight in loaded.model.parameters()])


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("kind", ["flan", "bart"])
def test_a_killed_run_resumes_and_ends_where_a_whole_one_does(run, stock_folder, tmp_path, monkeypatch, kind, rank):
    flags, steps = (f"--lora-rank={rank}", "--cpu"), []
    whole = weights(run("summarizer", stock_folder(kind), "whole", *flags))
    assert not torch.equal(whole, weights(stock_folder(kind)))

    def step(self, *arguments, real=Trainer.training_step):
        steps.append(self.state.global_step)
        if steps == list(range(8)):
            raise KeyboardInterrupt
        return real(self, *arguments)

    monkeypatch.setattr(Trainer, "training_step", step)
    killed = run("summarizer", stock_folder(kind), "killed", *flags, status=130)
    (work,) = killed.iterdir()
    (work / "checkpoint-7").mkdir()  # As a kill in the middle of a save leaves it.
    torch.testing.assert_close(weights(run("summarizer", stock_folder(kind), "killed", *flags)), whole)
    assert steps[8:] == [6, 7]
    assert not work.exists()


def test_the_checkpoint_of_the_lowest_validation_loss_is_kept(run, stock_folder, monkeypatch):
    seen = []

    def evaluate(self, *arguments, **options):
        seen.append(torch.cat([weight.detach().flatten() for weight in self.model.parameters()]))
        self.log({"eval_loss": float(len(seen))})
        return {}

    monkeypatch.setattr(Trainer, "evaluate", evaluate)
    kept = weights(run("summarizer", stock_folder("t5"), "out", "--cpu"))
    assert [torch.equal(kept, one) for one in (seen[0], seen[-1])] == [True, False]


def test_a_curve_has_what_tuning_finds_at_each_checkpoint(run, stock_folder):
    trained = run("summarizer", stock_folder("t5"), "trained", "--max-steps=3", "--curve=2", "--cpu")
    points = json.loads((trained / "curve.json").read_text())
    assert [point["step"] for point in points] == [2, 3]
    assert (trained / "curve.png").read_bytes().startswith(b"\x89PNG")
    kept = min(points, key=lambda point: point["validation_loss"])
    grid = json.loads((run("tune", trained, "tuned") / "tuning.json").read_text())["grid"]
    best = min(grid, key=lambda point: (point["fpr"], -point["auroc"]))
    assert best == pytest.approx({name: kept[name] for name in best})


@pytest.mark.parametrize("fastest", [torch.bfloat16, torch.float32])
def test_mixed_precision_follows_the_hardware_and_saves_float32(run, stock_folder, monkeypatch, fastest):
    seen = set()
    monkeypatch.setattr("rag_filters_training.common.runs.fastest_float", lambda _: fastest)

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear):
            seen.add(output.dtype)

    model, recipe = stock_folder("t5"), "mixed_precision = true\nattention_weight = 1.0"
    with torch.nn.modules.module.register_module_forward_hook(note):
        folder = run("summarizer", model, "out", "--max-steps=1", "--cpu", recipe=recipe)
    assert seen == {fastest}
    assert {one.dtype for one in safetensors.torch.load_file(folder / "model.safetensors").values()} == {torch.float32}


def test_flan_keeps_its_own_output_layer(run):
    folder = run("summarizer", "google/flan-t5-small", "out", "--max-steps=1", "--cpu")
    saved = safetensors.torch.load_file(folder / "model.safetensors")
    stock = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small").lm_head.weight
    assert (saved["lm_head.weight"] - stock).abs().max() < 0.01
    assert torch.equal(AutoModelForSeq2SeqLM.from_pretrained(folder).lm_head.weight, saved["lm_head.weight"])


@pytest.mark.parametrize("recipe", ["", "delta_from_list = true\nattention_weight = 1.0\nlora_rank = 2"])
def test_the_filter_repeats_what_tuning_found(run, stock_folder, tmp_path, recipe):
    trained = run("summarizer", stock_folder("t5"), "trained", "--max-steps=2", "--cpu", recipe=recipe)
    folder = run("tune", trained, "tuned", "--ngram=2", recipe=recipe)
    tuned, settings = (
        CrossAttentionFilter.from_pretrained(folder, dtype="float32"),
        StoredFilter.open(folder, Hub()).query_free,
    )
    split = split_records(read_records(tmp_path / "data.jsonl"))
    samples = tuning_set(split, None, NoiseRecipe.read(tmp_path / "recipe.toml"))
    results = [tuned.filter(None, sample.documents) for sample in samples]
    scores, relevant = [s for r in results for s in r.scores], [label for s in samples for label in s.relevant]

    report = json.loads((folder / "tuning.json").read_text())
    best = min(report["grid"], key=lambda point: (point["fpr"], -point["auroc"]))
    assert (len(report["grid"]), len(report["layers"])) == (420, 2)
    assert (settings.alpha, settings.beta) == (best["alpha"], best["beta"])
    assert detection_figures(scores, relevant)["auroc"] == pytest.approx(best["auroc"], abs=0.01)
    assert sorted(s for s, label in zip(scores, relevant, strict=True) if not label)[18] == pytest.approx(0.5)
    assert results[0].threshold == pytest.approx(0.5)
    assert tuned.filter(None, samples[0].documents, recall=0.8).threshold < max(scores)
    assert (folder / "tuning.png").read_bytes().startswith(b"\x89PNG")


def test_tuning_reads_summaries_of_the_length_that_it_saves(run, stock_folder):
    settings = StoredFilter.open(run("tune", stock_folder("bart"), "out", "--summary-tokens=1"), Hub()).query_free
    assert settings.summary_tokens == 1
    assert sum(count for key, count in settings.counts.items() if " " not in key) == 10


def test_tuning_again_reads_the_cached_attentions(run, stock_folder, tmp_path, monkeypatch):
    cache = f"--attentions={tmp_path / 'cache'}"
    first = run("tune", stock_folder("bart"), "first", cache)
    monkeypatch.setattr("rag_filters.filtering.code.Seq2Seq.attend", None)
    assert (run("tune", stock_folder("bart"), "second", cache) / "tuning.json").read_text() == (
        first / "tuning.json"
    ).read_text()


@pytest.mark.filterwarnings("error:This model has no calibration")
def test_a_tuned_bart_runs_in_both_frameworks(run):
    folder = str(
        run(
            "tune",
            run("summarizer", "facebook/bart-base", "trained", "--max-steps=1", "--lora-rank=2", "--cpu"),
            "tuned",
        )
    )
    texts = [HIT, MISS, "The kiln cools for two days.", UNRELATED[1]]
    result = CrossAttentionFilter.from_pretrained(folder).filter(None, texts)
    options = {"model": folder, "threshold": sorted(result.scores)[2]}
    expected = [passage.text for passage in result.with_threshold(options["threshold"]).kept]
    documents = CrossAttentionDocumentCompressor(**options).compress_documents([Document(t) for t in texts], Q)
    nodes = CrossAttentionPostprocessor(**options).postprocess_nodes(
        [NodeWithScore(node=TextNode(text=t)) for t in texts]
    )
    assert [one.page_content for one in documents] == [one.text for one in nodes] == expected
    assert len(expected) == 2


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_detect_reports_every_scorer_on_every_set(run, stock_folder, tmp_path, capsys, kind):
    tuned, data = run("tune", stock_folder(kind), "tuned"), tmp_path / "data.jsonl"
    capsys.readouterr()
    run("detect", tuned, f"--test={data}", f"--other={data}", "--frozen", "--ft-all", "--json")
    sets = json.loads(capsys.readouterr().out)["sets"]
    assert list(sets) == ["in-domain", "from-data", "random"]
    assert list(sets["random"]["scorers"]) == ["CODE", "Frozen", "FT-ALL", "Sentence-BERT", "length"]
    assert sets["random"]["scorers"]["length"]["auroc"] == 1
    assert sets["in-domain"]["scorers"]["Sentence-BERT"]["auroc"] > 0.99
    assert sets["in-domain"]["scorers"]["Frozen"]["auroc_sd"] > 0
    assert sets["in-domain"]["similarity"] < 0.3
    figures, leads = sets["in-domain"]["scorers"], sets["in-domain"]["auroc_leads"]
    assert list(leads) == list(figures)[1:]
    for kind, (lead, low, high) in leads.items():
        assert low <= lead <= high
        assert lead == pytest.approx(figures["CODE"]["auroc"] - figures[kind]["auroc"])


def test_a_lead_is_paired_and_resamples_whole_lists():
    lists = [(True, False), (False, True, False)] * 20
    right = torch.tensor([label for one in lists for label in one]).float()
    noise = torch.rand(len(right), generator=torch.Generator().manual_seed(0))
    assert auroc_lead(noise, [2 * noise], lists) == (0, 0, 0)
    assert auroc_lead(right, [right, -right], lists) == (0.5, 0.5, 0.5)
    assert auroc_lead(right[:2], [-right[:2]], lists[:1]) == (1, 1, 1)
    lead, low, high = auroc_lead(right, [noise], lists)
    assert 0.3 < low < lead < high < 0.7


def test_analyse_reports_the_papers_three_analyses(run, stock_folder, tmp_path, capsys):
    tuned, data = run("tune", stock_folder("t5"), "tuned"), tmp_path / "data.jsonl"
    (tmp_path / "digits.jsonl").write_text(json.dumps({"documents": ["12 34"], "summary": "1"}))
    capsys.readouterr()
    run("analyse", tuned, f"--test={data}", f"--other={tmp_path / 'digits.jsonl'}", "--widths", "--json")
    concentration, attention, widths = json.loads(capsys.readouterr().out).values()
    assert concentration["under 5"]["concentration"] == [1, 1, 1]
    assert all(0 < low <= value <= high for value, low, high in attention["5 to 128"].values())
    assert list(widths) == ["4N, 2N, 1N", "16N, 4N, 1N", "24N, 8N, 1N"]
    assert len({tuple(row["AUROC"]) for row in widths.values()}) > 1


def test_detect_refuses_a_model_that_is_not_tuned(run, stock_folder, tmp_path, capsys):
    run("detect", stock_folder("t5"), f"--test={tmp_path / 'data.jsonl'}", status=1)
    assert "has not been tuned" in capsys.readouterr().err


def test_training_refuses_to_overwrite_another_model_before_it_starts(run, stock_folder, tmp_path, capsys):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "config.json").write_text("{}")
    assert [path.name for path in run("summarizer", stock_folder("t5"), "theirs", status=1).iterdir()] == [
        "config.json"
    ]
    assert "another model" in capsys.readouterr().err


def test_the_attention_loss_is_low_when_the_relevant_document_is_attended():
    owners, attention = torch.tensor([-1, 0, 1, -1]), torch.tensor([[0.5, 0.49, 0.01, 0.0]])
    losses = [attention_loss(attention, owners, torch.tensor(labels)) for labels in ([1, 0, -1], [0, 1, -1])]
    assert losses[0] < 0.1 < 4 < losses[1]


def test_a_levelled_loss_asks_a_list_with_no_distractor_to_be_even():
    owners, relevant = torch.tensor([0, 1]), torch.tensor([1, 1])
    even, uneven = torch.tensor([[0.5, 0.5]]), torch.tensor([[0.99, 0.01]])
    assert attention_loss(uneven, owners, relevant) == 0
    assert attention_loss(even, owners, relevant, True) < 0.1 < 3 < attention_loss(uneven, owners, relevant, True)


def test_an_adapter_trains_in_int8_on_varied_lists_and_is_tuned_on_them(run, stock_folder):
    recipe = "most_documents = 6\nint8 = true\nattention_weight = 1.0\ndelta_from_list = true\nlora_rank = 2\n"
    trained = run("summarizer", stock_folder("flan"), "trained", "--cpu", recipe=recipe)
    assert not torch.equal(weights(trained), weights(stock_folder("flan")))
    assert 0 < StoredFilter.open(run("tune", trained, "tuned", recipe=recipe), Hub()).query_free.delta_share <= 1


def test_rouge_is_stemmed_f1():
    assert rouge(["kilns fired"], ["the kiln fires"]) == pytest.approx({"rouge1": 0.8, "rouge2": 2 / 3, "rougeL": 0.8})


@pytest.mark.slow
def test_two_processes_under_accelerate_train_as_one_does_with_twice_the_batch(run, stock_folder, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = {"distributed_type": "MULTI_CPU", "compute_environment": "LOCAL_MACHINE", "use_cpu": True}
    (tmp_path / "accelerate.json").write_text(json.dumps(config))

    def launch(arguments):
        flags = [f"--config_file={tmp_path / 'accelerate.json'}", "--num_processes=2", "--num_machines=2"]
        flags += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}", "-m", "rag_filters_training.cli"]
        command = [sys.executable, "-m", "accelerate.commands.launch"]
        processes = []
        for rank in range(2):
            # On a CPU, accelerate leaves these to MPI.
            ranks = {"WORLD_SIZE": "2", "RANK": str(rank), "LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2"}
            whole = [*command, f"--machine_rank={rank}", *flags, *arguments]
            processes.append(subprocess.Popen(whole, env=os.environ | ranks))
        return max(abs(process.wait(timeout=300)) for process in processes)

    two = weights(run("summarizer", stock_folder("t5"), "two", "--cpu", recipe="dropout = false", call=launch))
    one = weights(run("summarizer", stock_folder("t5"), "one", "--cpu", recipe="dropout = false\naccumulation = 2"))
    stock = weights(stock_folder("t5"))
    assert torch.cosine_similarity(two - stock, one - stock, dim=0) > 0.99
