"""LoRA adapters: parity with PEFT, and their place in a saved filter."""

from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSeq2SeqLM

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.code import load_seq2seq
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.adapters import Adapter
from rag_filters.models.encoder import Packing, load_encoder
from rag_filters.models.hub import Hub
from samples import HIT, MISS, Q

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

CPU, IDS = torch.device("cpu"), torch.tensor([[5, 9, 20, 7, 1]])


def lora(base, folder, seed=0, **options):
    torch.manual_seed(seed)
    config = LoraConfig(r=2, lora_alpha=6, target_modules="all-linear", init_lora_weights=False, **options)
    model = get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(base), config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(("kind", "options"), [("flan", {}), ("bart", {"use_rslora": True})])
def test_merged_weights_give_what_peft_gives(stock_folder, tmp_path, kind, options):
    expected = lora(stock_folder(kind), tmp_path, **options)(input_ids=IDS, decoder_input_ids=IDS)
    stored = StoredFilter.open(tmp_path, Hub())
    loading = stored.base_folder, CPU, torch.float32, stored.adapters["summary"]
    logits = load_seq2seq(*loading).model(input_ids=IDS, decoder_input_ids=IDS).logits
    torch.testing.assert_close(logits, expected.logits, atol=1e-3, rtol=1e-3)
    (states,) = load_encoder(*loading)(IDS[0], Packing([5], CPU), [3])
    torch.testing.assert_close(states, expected.encoder_last_hidden_state[0], atol=1e-3, rtol=1e-3)


def test_peft_opens_what_we_write(stock_folder, tmp_path):
    expected = lora(stock_folder("t5"), tmp_path / "theirs")(input_ids=IDS, decoder_input_ids=IDS).logits
    adapter = Adapter.from_factors(Adapter.read(tmp_path / "theirs").factors(), None)
    StoredFilter(stock_folder("t5"), adapters={"summary": adapter}).save(tmp_path / "ours")
    base = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "ours")
    found = PeftModel.from_pretrained(base, tmp_path / "ours" / adapter.folder_name)(
        input_ids=IDS, decoder_input_ids=IDS
    )
    torch.testing.assert_close(found.logits, expected, atol=0.05, rtol=0.05)


def test_each_scorer_has_its_own_adapter_and_other_filters_keep_the_plain_weights(tiny, tiny_folder, tmp_path):
    def scores(one):
        return [one.filter(query, [HIT, MISS]).raw_scores for query in (Q, None)]

    plain = scores(tiny)
    for seed, method in enumerate(("query", "summary")):
        lora(tiny_folder, tmp_path / "lora", seed)
        replace(tiny._stored, adapters={method: Adapter.read(tmp_path / "lora")}).save(tmp_path / "model")
        adapted = CrossAttentionFilter.from_pretrained(tmp_path / "model", dtype="float32")
        assert [a != b for a, b in zip(scores(adapted), plain, strict=True)] == [method == "query", method == "summary"]
        assert len(list((tmp_path / "model").glob("adapter-*"))) == 1
    assert scores(tiny) == plain


def test_peft_merges_what_is_no_plain_lora(stock_folder, tmp_path):
    expected = lora(stock_folder("t5"), tmp_path / "dora", use_dora=True)(input_ids=IDS, decoder_input_ids=IDS).logits
    stored = StoredFilter.open(tmp_path / "dora", Hub(tmp_path / "cache"))
    found = load_seq2seq(stored.base_folder, CPU, torch.float32).model(input_ids=IDS, decoder_input_ids=IDS)
    torch.testing.assert_close(found.logits, expected, atol=1e-3, rtol=1e-3)


def test_an_adapter_for_another_model_is_refused(stock_folder, tmp_path):
    lora(stock_folder("t5"), tmp_path / "t5")
    with pytest.raises(ValueError, match="another base model"):
        load_encoder(stock_folder("flan"), CPU, torch.float32, Adapter.read(tmp_path / "t5"))
