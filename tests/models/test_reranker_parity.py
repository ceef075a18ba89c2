"""Each kind of reranker scores as its own library does. The models are tiny, with random weights."""

import json
import warnings

import huggingface_hub
import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from rag_filters import CrossAttentionFilter
from rag_filters.langchain import CrossAttentionDocumentCompressor
from random_models import save_cross_encoder
from samples import HIT, MISS, Q

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

TEXTS = [HIT, MISS, "Pots dry."]
MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}|{% endfor %}"


@pytest.fixture
def base(tmp_path):
    return save_cross_encoder(tmp_path / "base")


@pytest.fixture
def ours(tmp_path):
    def scores(folder, texts=TEXTS):
        loaded = CrossAttentionFilter.from_pretrained(folder, device="cpu", dtype="float32", cache_dir=tmp_path / "hub")
        return pytest.approx(loaded.filter(Q, texts).raw_scores, abs=1e-3)

    return scores


def predicted(folder, texts=TEXTS):
    model = CrossEncoder(str(folder), device="cpu")
    return model.predict([(Q, text) for text in texts], activation_fn=torch.nn.Identity()).tolist()


@torch.no_grad()
def log_odds(model, base):
    rows = [model.eval()(**AutoTokenizer.from_pretrained(base)(Q, t, return_tensors="pt")).logits[0] for t in TEXTS]
    return [float(row[0] if len(row) == 1 else row[1] - row[0]) for row in rows]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
def trained(model):
    torch.manual_seed(1)
    for parameter in (one for one in model.parameters() if one.requires_grad):
        parameter += 0.2 * torch.randn_like(parameter)
    return model


def headless(base):
    AutoModel.from_pretrained(base).save_pretrained(base)
    return base


@pytest.mark.parametrize("place", ["chat_template.jinja", "tokenizer_config.json"])
def test_a_chat_template_frames_the_pair(base, ours, place):
    plain = predicted(base)
    if place.endswith("jinja"):
        (base / place).write_text(TEMPLATE)
    else:
        edit(base / place, chat_template=TEMPLATE)
    assert plain != ours(base) == predicted(base)


@pytest.mark.parametrize("text", [{"max_length": 70}, {"max_length": 80, "padding": "max_length"}])
def test_processing_options_hold_and_cut_nothing_off(base, ours, tmp_path, text):
    module = Transformer(str(base), transformer_task="sequence-classification", processing_kwargs={"text": text})
    CrossEncoder(modules=[module], device="cpu").save_pretrained(str(tmp_path / "saved"), create_model_card=False)
    assert ours(tmp_path / "saved") == predicted(tmp_path / "saved")
    loaded = CrossAttentionFilter.from_pretrained(tmp_path / "saved")
    assert loaded._runtime.scorer("query")._model.longest == text["max_length"]


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(r=2, target_modules=["Wqkv"]),
        LoraConfig(r=2, target_modules=["Wqkv"], task_type="SEQ_CLS"),
        LoraConfig(r=2, target_modules=["Wqkv"], init_lora_weights="pissa"),
        LoraConfig(r=2, target_modules=["Wqkv"], init_lora_weights="olora"),
        LoraConfig(r=2, target_modules=["Wqkv"], use_dora=True),
        IA3Config(target_modules=["Wqkv"], feedforward_modules=[]),
    ],
    ids=["plain", "SEQ_CLS", "PiSSA", "OLoRA", "DoRA", "IA3"],
)
def test_an_adapter_scores_as_peft_does_and_can_be_saved(base, ours, tmp_path, config):
    stock = AutoModelForSequenceClassification.from_pretrained
    trained(get_peft_model(stock(base), config)).save_pretrained(folder := tmp_path / "adapter")
    expected = log_odds(PeftModel.from_pretrained(stock(base), folder), base)
    assert ours(base) != expected == ours(folder)
    CrossAttentionFilter.from_pretrained(folder, cache_dir=tmp_path / "hub").save_pretrained(tmp_path / "saved")
    assert ours(tmp_path / "saved") == expected


@pytest.mark.parametrize("labels", [1, 2])
def test_an_adapter_may_bring_the_head_that_its_base_lacks(base, ours, tmp_path, labels):
    model = AutoModelForSequenceClassification.from_pretrained(headless(base), num_labels=labels)
    config = LoraConfig(r=2, target_modules=["Wqkv"], task_type="SEQ_CLS", modules_to_save=["head"])
    (adapted := trained(get_peft_model(model, config))).save_pretrained(tmp_path / "adapter")
    assert ours(tmp_path / "adapter") == log_odds(adapted, base)


def test_a_lora_folders_default_prompt_is_used(base, ours, tmp_path):
    theirs = CrossEncoder(str(base), device="cpu", prompts={"ask": "Find: "}, default_prompt_name="ask")
    theirs.add_adapter(LoraConfig(r=2, target_modules=["Wqkv"], init_lora_weights=False))
    theirs.save_pretrained(str(folder := tmp_path / "adapter"), create_model_card=False)
    assert ours(folder) == predicted(folder)


def test_an_adapter_that_cannot_be_merged_is_refused(base, ours, tmp_path):
    config = PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    get_peft_model(AutoModelForSequenceClassification.from_pretrained(base), config).save_pretrained(tmp_path / "soft")
    with pytest.raises(ValueError, match="PEFT cannot merge"):
        ours(tmp_path / "soft")


def test_missing_weights_are_an_error(base, ours, tmp_path):
    CrossEncoder(str(base), device="cpu").save_pretrained(str(tmp_path / "classifier"), create_model_card=False)
    head = Dense(32, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
    modular = CrossEncoder(modules=[Transformer(str(base)), Pooling(32), head], device="cpu")
    modular.save_pretrained(str(tmp_path / "modular"), create_model_card=False)
    (tmp_path / "modular" / "modules.json").unlink()
    model = AutoModelForSequenceClassification.from_pretrained(headless(base), num_labels=1)
    adapted = get_peft_model(model, LoraConfig(r=2, target_modules=["Wqkv"], task_type="SEQ_CLS"))
    adapted.save_pretrained(tmp_path / "adapter")
    for folder in (headless(tmp_path / "classifier"), tmp_path / "modular", tmp_path / "adapter"):
        with pytest.raises(ValueError, match=r"lacks \d+ weights"):
            ours(folder)


@pytest.mark.parametrize(
    ("names", "sign", "warns"),
    [
        (("relevant", "not_relevant"), -1, False),
        (("yes", "no"), -1, False),
        (("LABEL_1", "LABEL_0"), -1, False),
        (("Irrelevant", "Relevant"), 1, False),
        (("LABEL_0", "LABEL_1"), 1, False),
        (("a", "c"), 1, True),
    ],
)
def test_the_relevant_label_may_come_first(ours, tmp_path, names, sign, warns):
    folder = save_cross_encoder(tmp_path / "two", 2)
    expected = log_odds(AutoModelForSequenceClassification.from_pretrained(folder), folder)
    edit(folder / "config.json", id2label=dict(enumerate(names)), label2id={n: i for i, n in enumerate(names)})
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert ours(folder) == [sign * one for one in expected]
    assert any("which means relevant" in str(one.message) for one in caught) == warns


def test_similar_texts_do_not_tie_in_bfloat16():
    texts = [f"The kiln is fired every Tuesday in room {number}." for number in range(21)]
    scores = CrossAttentionFilter.from_pretrained(MINILM, device="cpu", dtype="bfloat16").filter(Q, texts).raw_scores
    assert len(set(scores)) == len(texts)


def test_the_revision_and_the_token_reach_the_hub_and_are_not_saved(base, tmp_path, monkeypatch):
    asked = set()
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda name, **given: asked.add((given["revision"], given["token"])) or base,
    )
    compressor = CrossAttentionDocumentCompressor(model="team/private", revision="v2", token="hf_secret")
    compressor._load().save_pretrained(tmp_path / "saved")
    assert asked == {("v2", "hf_secret")}
    assert (
        "hf_secret"
        not in f"{compressor!r} {compressor.model_dump()} {(tmp_path / 'saved/rag_filters.json').read_text()}"
    )
    for local in ("small", base):
        with pytest.raises(ValueError, match="revision is for a model on the Hugging Face Hub"):
            CrossAttentionFilter.from_pretrained(local, revision="v2")
