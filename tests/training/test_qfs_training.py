"""`ranker`, `generator`, `judge` and `queries`."""

import json
from random import Random

import pytest
import spacy
import torch
from langchain_core.language_models import FakeListChatModel
from rouge_score.rouge_scorer import RougeScorer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, BartConfig

from rag_filters import HQFSSummarizer
from rag_filters.models.hub import Hub
from rag_filters.models.loading import load_writer
from rag_filters.summarizing.intent import INTENT_FILE
from rag_filters_training.cli import main
from rag_filters_training.common.tasks import read_tasks
from rag_filters_training.hqfs.data import down_sampled, mask_summary, read_with_intents, rouge_target
from rag_filters_training.hqfs.ranker import ranking_loss
from rag_filters_training.hqfs.recipe import QFSRecipe
from samples import HIT, MISS, PAIRS, UNRELATED, Q, write_corpus

WRITER = FakeListChatModel(responses=["What happens? [/Query] More."])
RECIPE = """
[ranker]
model = "cross-encoder/ms-marco-MiniLM-L6-v2"
learning_rate = 1e-3
batch_size = 2
lora_rank = 2
lora_modules = '.*query'
blend = true

[generator]
model = "google/flan-t5-small"
learning_rate = 1e-3
batch_size = 2
lora_rank = 2
lora_modules = 'decoder.*\\.q'
settings = { beams = 2 }
"""


@pytest.fixture
def flags(tmp_path):
    rows = [
        {"sections": [{"title": "Notes", "text": f"{other} {text}"}], "summaries": [{"query": q, "summary": text * 2}]}
        for (q, text), other in zip(PAIRS, UNRELATED, strict=False)
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return [f"--data={tmp_path / 'data.jsonl'}", f"--recipe={tmp_path / 'recipe.toml'}", "--max-steps=2"]


@pytest.mark.parametrize("loss", ["regression", "pairwise"])
def test_a_trained_ranker_extracts(flags, tmp_path, loss):
    assert main(["ranker", *flags, f"--loss={loss}", f"--out={tmp_path / 'out'}"]) == 0
    trained = HQFSSummarizer.from_pretrained(tmp_path / "out")
    assert trained.summarize([*UNRELATED, HIT], Q, mode="extractive").text == HIT
    assert trained.summarize([HIT], Q).text == HIT
    with pytest.raises(ValueError, match="no generator"):
        trained.summarize([*UNRELATED, HIT])


def test_a_trained_generator_writes(flags, tmp_path):
    assert main(["generator", *flags, f"--out={tmp_path / 'out'}"]) == 0
    trained = HQFSSummarizer.from_pretrained(tmp_path / "out")
    assert trained.summarize([MISS, HIT], Q).text == HIT
    assert "kiln" in trained.summarize([HIT], mode="paper").text


def test_the_shipped_intents_are_those_of_the_examples(tmp_path):
    assert main(["intent", f"--out={tmp_path / 'intent.json'}"]) == 0
    fitted, shipped = (json.loads(path.read_text()) for path in (tmp_path / "intent.json", INTENT_FILE))
    assert (fitted["framing"], list(fitted["weights"])) == (shipped["framing"], list(shipped["weights"]))
    assert all(row == pytest.approx(shipped["weights"][name], abs=0.05) for name, row in fitted["weights"].items())


def test_a_whole_bart_gets_length_tokens(flags, tmp_path):
    sizes = {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    AutoModelForSeq2SeqLM.from_config(BartConfig(d_model=8, **sizes)).save_pretrained(tmp_path / "bart")
    AutoTokenizer.from_pretrained(Hub().fetch("facebook/bart-base")).save_pretrained(tmp_path / "bart")
    assert (
        main(["generator", *flags, f"--model={tmp_path / 'bart'}", "--lora-rank=0", f"--out={tmp_path / 'out'}"]) == 0
    )
    generator = HQFSSummarizer.from_pretrained(tmp_path / "out")._runtime.generator()
    assert generator.tokenizer.control("<len10>") == generator.model.config.vocab_size - 1


def test_flan_keeps_its_own_output_layer():
    model = load_writer(Hub().fetch("google/flan-t5-small"), torch.device("cpu"), torch.float32)
    assert not torch.equal(model.lm_head.weight, model.shared.weight)


@pytest.mark.parametrize("name", ["cpu", "paper"])
def test_the_shipped_recipes_are_valid(name):
    assert QFSRecipe.read(name).generator.learning_rate > 0


def test_targets_are_rouge():
    sentence, summary = "The kilns were fired on Tuesday, twice.", "A kiln is fired on Tuesdays."
    expected = RougeScorer(["rouge1", "rouge2"], use_stemmer=True).score(summary, sentence)
    assert rouge_target(sentence, summary) == pytest.approx(expected["rouge2"][2] + 0.15 * expected["rouge1"][2])
    kept = down_sampled([0.3] * 10 + [0.01] * 1000, 0.1, Random(0))
    assert kept[:10] == list(range(10))
    assert 80 < len(kept) < 140


@pytest.mark.parametrize("kind", ["regression", "pairwise", "listwise"])
def test_each_loss_prefers_the_right_order(kind):
    targets = torch.tensor([1.0, 0.3, 0.0])
    assert ranking_loss(kind, targets, targets) < ranking_loss(kind, targets.flip(0), targets)


def test_entities_are_masked(tmp_path):
    pipeline = spacy.blank("en")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "DATE", "pattern": "Tuesday"}])
    pipeline.to_disk(tmp_path)
    assert mask_summary(HIT, str(tmp_path)) == ("The kiln is fired every ", ".")


def test_spacys_english_pipeline_masks_names_figures_and_noun_phrases():
    pytest.importorskip("en_core_web_sm")
    summary = "Ada Finch fired the kiln in Leeds on Tuesday, and it took 14 hours."
    assert mask_summary(summary, "en_core_web_sm") == ("", " fired ", " in ", " on ", ", and it took ", ".")


def test_judge_reports_each_measure_with_its_interval(flags, tmp_path, capsys):
    assert main(["generator", *flags, "--tasks=qfs", f"--out={tmp_path / 'out'}"]) == 0
    capsys.readouterr()
    judge = ["judge", str(tmp_path / "data.jsonl"), f"--model={tmp_path / 'out'}", "--rows=2", "--json"]
    assert main([*judge, "--k", "1", "--lengths", "30"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["Ranker"]["Mean over tasks"]["Spearman"] == pytest.approx([1, 1, 1])
    assert report["k"]["1"]["Selection's ROUGE-2 recall"][0] > 40
    value, low, high = report["Tokens asked for"]["30"]["Tokens written"]
    assert 0 < low <= value <= high
    assert main([*judge, "--k", "0"]) == 1


def test_mup_rows_share_their_paper(tmp_path):
    paper = {"title": "Kilns", "abstractText": "We fire.", "sections": [{"heading": "1 Introduction", "text": HIT}]}
    rows = [{"paper_id": "a", "paper": paper, "summary": summary} for summary in ("One.", "Two.")]
    (tmp_path / "mup.jsonl").write_text("\ufeff" + "\r\n".join(map(json.dumps, rows)))
    (task,) = read_tasks(tmp_path / "mup.jsonl")
    assert task.summaries == ("One.", "Two.")
    assert [one.section for one in task.passages] == [("Abstract",), ("1 Introduction",)]


def test_a_conversation_trains_on_its_reference_unless_its_terms_forbid_that(tmp_path):
    history = [{"role": role, "content": text} for role, text in (("user", "I have pots."), ("assistant", "Good."))]
    docs = [{"text": MISS, "relevant": False}, {"text": HIT, "relevant": True}]
    row = {"query": Q, "history": history, "docs": docs, "reference": "On Tuesdays."}
    rows = [row, row | {"corpus": "fiqa"}, row | {"reference": None}]
    (tmp_path / "turns.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (task,) = read_with_intents(tmp_path / "turns.jsonl", "conversations")
    assert (task.query.text, task.summaries) == (f"I have pots. {Q}", ("On Tuesdays.",))
    assert [span.index for span in task.evidence] == [1]


def test_a_bad_row_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "A.", "summary": "B."}\n{"text": "A."}')
    with pytest.raises(ValueError, match="line 2"):
        read_tasks(tmp_path / "a.jsonl")


@pytest.mark.parametrize("writer", [f"--langchain={__name__}:WRITER", "--model=google/flan-t5-small"])
def test_written_queries_are_marked_and_can_be_trained_on(tmp_path, writer):
    data, out = write_corpus(tmp_path / "a.jsonl"), tmp_path / "b.jsonl"
    data.write_text(data.read_text().splitlines()[0])
    assert main(["queries", f"--data={data}", f"--out={out}", writer]) == 0
    assert json.loads(out.read_text())["summaries"][0]["labels"] == "model-labelled"
    assert "[/Query]" not in read_tasks(out)[0].query.text != ""
