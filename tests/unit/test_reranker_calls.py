"""A cross-encoder as a filter, on a ModernBERT with random weights. Real ones are in models/test_cross_encoders.py."""

import json
import math
import random
import shutil
import warnings

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.models.cross_encoders import CrossEncoder
from random_models import save_cross_encoder
from samples import CHINESE, HIT, MISS, UNRELATED, Q

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

EXAMPLES = [{"query": Q, "docs": [{"text": f"note {i}", "relevant": True}]} for i in range(20)]


def load(folder, **options):
    return CrossAttentionFilter.from_pretrained(folder, **{"device": "cpu", "dtype": "float32"} | options)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_cross_encoder(tmp_path_factory.mktemp("modernbert"))


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.fixture(scope="module")
def reranker(folder):
    return load(folder)


@pytest.fixture
def pairs(monkeypatch):
    """Every (query, text) that a model gets."""
    seen, logits = [], CrossEncoder.logits
    monkeypatch.setattr(CrossEncoder, "logits", lambda self, some: seen.extend(some) or logits(self, some))
    return seen


@pytest.mark.parametrize("labels", [1, 2])
def test_raw_scores_are_the_models_own_log_odds(tmp_path, labels):
    texts = [HIT, MISS, "x" * (93 - len(Q)), CHINESE[:7]]
    save_cross_encoder(tmp_path, labels)
    model, tokenizer = (kind.from_pretrained(tmp_path) for kind in (AutoModelForSequenceClassification, AutoTokenizer))
    rows = [model(**tokenizer(Q, text, return_tensors="pt")).logits[0].tolist() for text in texts]
    expected = [row[0] if labels == 1 else row[1] - row[0] for row in rows]
    result = load(tmp_path).filter(Q, texts, relative=False)
    assert result.raw_scores == pytest.approx(expected, abs=1e-4)
    assert result.scores == pytest.approx([1 / (1 + math.exp(-logit)) for logit in expected], abs=1e-4)
    assert result.answerability == pytest.approx(max(result.scores))


def test_windows_fit_the_model_and_cover_any_script(reranker, pairs):
    rng = random.Random(0)
    for alphabet in ("abcdefghijklmnop   ", CHINESE.replace("，", ""), "เตาผทกวนองคร", "ab😀😺 ž"):
        pairs.clear()
        text = " ".join("".join(rng.choices(alphabet, k=400)).split())
        reranker.filter(Q, [Passage(text, title="Kiln")])
        assert all(len(f"{query}{window}".encode()) <= 93 and window.startswith("Kiln: ") for query, window in pairs)
        start = end = 0
        for _, window in pairs:
            start = text.index(piece := window.removeprefix("Kiln: "), start)
            assert start <= end
            end = start + len(piece)
        assert end == len(text)


def test_a_document_has_the_logit_of_its_best_window(reranker, pairs):
    (whole,) = reranker.filter(Q, [" ".join(UNRELATED)]).raw_scores
    windows = [text for _, text in pairs]
    assert whole == pytest.approx(max(reranker.filter(Q, windows).raw_scores), abs=1e-4)


def test_a_long_query_keeps_both_ends_and_a_long_title_is_read_once(reranker, pairs):
    with pytest.warns(UserWarning, match="first 23 and its last 23"):
        reranker.filter(f"Start {'x' * 200} end?", [Passage(HIT, title=MISS)])
    assert all(query.startswith("Start") and query.endswith("end?") for query, _ in pairs)
    assert [text.startswith("Otters") for _, text in pairs] == [True, False]


def test_control_tokens_in_text_stay_text(reranker, folder, pairs):
    reranker.filter("a [SEP] b", [Passage("c [CLS] d \ud800", title="[PAD]")])
    assert [token for token in AutoTokenizer.from_pretrained(folder)(*pairs[0]).input_ids if token < 3] == [1, 2, 2]


def test_units_are_scored_only_for_pruning_and_change_no_score(reranker, pairs):
    texts = ["Pots dry. Kilns burn. Otters swim.", "Bees dance. Lava cools.", HIT, "...", ""]
    plain = reranker.filter(Q, texts, threshold=0)
    assert len(pairs) == 3
    pairs.clear()
    pruned = reranker.filter(Q, texts, threshold=0, prune=True, pinned=[1])
    assert {text for _, text in pairs} == {*texts[:3], "Pots dry.", "Kilns burn.", "Otters swim."}
    assert [*pruned.scores, pruned.answerability] == pytest.approx([*plain.scores, plain.answerability], abs=1e-4)
    assert pruned._attention[0].starts == (0, 10, 22)
    assert sum(pruned._attention[0].weights) == pytest.approx(1)
    assert "Kilns" in plain._repr_html_()


def test_it_warns_once_of_its_guess_until_it_is_calibrated_and_saved(folder, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        guessing = load(folder)
        (threshold,) = {guessing.filter(Q, [HIT], relative=relative).threshold for relative in (True, False)}
        (calibrated := guessing.calibrate(EXAMPLES, recall=0.5)).save_pretrained(tmp_path)
        assert load(tmp_path).filter(Q, UNRELATED) == calibrated.filter(Q, UNRELATED)
    assert [f"scores of {threshold:g} or more" in str(one.message) for one in caught] == [True]
    assert calibrated.filter(Q, []).threshold != threshold
    edit(tmp_path / "rag_filters.json", cross_encoder={"overlap_tokens": 8})
    with pytest.raises(ValueError, match="fingerprint"):
        load(tmp_path)


def test_what_a_cross_encoder_cannot_do_is_named(reranker, folder, tmp_path):
    with pytest.raises(ValueError, match="needs a query"):
        reranker.filter(None, [HIT])
    with pytest.raises(ValueError, match="needs a query"):
        load(folder, method="summary")
    with pytest.raises(ValueError, match="alpha is a query-free setting"):
        load(folder, alpha=0.5)
    with pytest.raises(ValueError, match=r"recall= needs a calibration"):
        reranker.filter(Q, [HIT], recall=0.9)
    with pytest.raises(ValueError, match="3 labels"):
        load(save_cross_encoder(tmp_path, 3))


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_an_error(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:50])
    with pytest.raises(OSError, match="damaged"):
        load(copy)
    if name != "tokenizer_config.json":
        (copy / name).unlink()
        with pytest.raises(FileNotFoundError, match=name):
            load(copy)


def test_weights_in_torchs_older_format_open_and_are_saved(reranker, copy, tmp_path):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    reranker.save_pretrained(tmp_path / "saved")
    load(copy).save_pretrained(tmp_path / "saved")
    assert not (tmp_path / "saved" / "model.safetensors").exists()
    assert load(tmp_path / "saved").filter(Q, [HIT]).scores == pytest.approx(reranker.filter(Q, [HIT]).scores, abs=1e-5)


def test_a_models_own_code_runs_only_when_the_user_asks(reranker, copy, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    ran = tmp_path / "ran"
    (copy / "own.py").write_text(f"""
import pathlib
from transformers import ModernBertConfig, ModernBertForSequenceClassification
pathlib.Path({str(ran)!r}).touch()
class Config(ModernBertConfig):
    model_type = "own"
class Model(ModernBertForSequenceClassification):
    config_class = Config
""")
    classes = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    edit(copy / "config.json", model_type="own", architectures=["Model"], auto_map=classes)
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        load(copy)
    assert not ran.exists()
    load(copy, trust_remote_code=True).save_pretrained(tmp_path / "saved")
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        load(tmp_path / "saved")
    trusted = load(tmp_path / "saved", trust_remote_code=True)
    assert trusted.filter(Q, [HIT]).scores == pytest.approx(reranker.filter(Q, [HIT]).scores, abs=1e-5)


def test_running_out_of_memory_shrinks_a_rerankers_batch(folder, reranker, monkeypatch):
    expected, logits = reranker.filter(Q, UNRELATED).scores, CrossEncoder.logits

    def cramped(self, some):
        if len(some) > 2:
            raise torch.OutOfMemoryError
        return logits(self, some)

    monkeypatch.setattr(CrossEncoder, "logits", cramped)
    assert load(folder).filter(Q, UNRELATED).scores == pytest.approx(expected, abs=1e-4)
