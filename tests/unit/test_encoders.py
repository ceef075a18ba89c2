"""The packed encoders against plain Hugging Face models."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from rag_filters.models.checkpoints import load_writer
from rag_filters.models.encoder.graphs import GraphedEncoder
from rag_filters.models.encoder.layers import load_encoder
from rag_filters.models.encoder.packing import Packing
from rag_filters.models.hub import Hub

CPU = torch.device("cpu")
LENGTHS = [5, 300, 41]


def encode(folder, dtype, sequences):
    encoder = load_encoder(folder, CPU, dtype)
    return encoder(torch.cat(sequences), Packing(LENGTHS, CPU), [2, encoder.depth])


@pytest.fixture(scope="module")
def sequences():
    return torch.randint(4, 99, (sum(LENGTHS),), generator=torch.Generator().manual_seed(0)).split(LENGTHS)


@pytest.mark.parametrize("padded", [False, True], ids=["cpu-attention", "accelerator-attention"])
@pytest.mark.parametrize("model", ["t5", "flan", "bart", "google/flan-t5-small", "facebook/bart-base"])
@torch.inference_mode()
def test_states_match_hugging_face(model, padded, sequences, stock_folder, monkeypatch):
    if padded:
        monkeypatch.setattr(Packing, "_attend_each", Packing._attend_padded)
    folder = Hub().fetch(model) if "/" in model else stock_folder(model)
    plain = AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").get_encoder()
    expected = [plain(ids[None], output_hidden_states=True).hidden_states for ids in sequences]
    for layer, states in zip((2, -1), encode(folder, torch.float32, sequences), strict=True):
        reference = torch.cat([hidden[layer][0] for hidden in expected])
        assert ((states - reference).norm(dim=1) / reference.norm(dim=1)).max() < 1e-4


@pytest.mark.parametrize(("fast", "least"), [(torch.bfloat16, 0.995), (torch.int8, 0.99)])
@torch.inference_mode()
def test_fast_formats_stay_close_to_fp32(fast, least, sequences):
    folder = Hub().fetch("google/flan-t5-small")
    full, rough = (encode(folder, dtype, sequences)[-1].float() for dtype in (torch.float32, fast))
    assert least < torch.cosine_similarity(full, rough).mean() < 1


@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
@torch.inference_mode()
def test_int8_states_do_not_depend_on_batch_mates(kind, stock_folder, sequences):
    together = encode(stock_folder(kind), torch.int8, sequences)[-1][-LENGTHS[-1] :]
    encoder = load_encoder(stock_folder(kind), CPU, torch.int8)
    (alone,) = encoder(sequences[-1], Packing(LENGTHS[-1:], CPU), [encoder.depth])
    torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
@torch.inference_mode()
def test_a_writer_in_int8_stays_close_to_fp32(kind, stock_folder, sequences):
    given = {"input_ids": sequences[2][None], "decoder_input_ids": sequences[0][None]}
    full, rough = (load_writer(stock_folder(kind), CPU, dtype)(**given).logits for dtype in (torch.float32, torch.int8))
    assert torch.cosine_similarity(full, rough, dim=-1).min() > 0.99
    assert not torch.equal(full, rough)


@pytest.mark.parametrize("kind", ["flan", "bart"])
@torch.inference_mode()
def test_batches_padded_for_graphs_keep_their_states(kind, stock_folder, monkeypatch):
    recorded = []
    monkeypatch.setattr(GraphedEncoder, "_record", lambda self, run: recorded.append(run) or run)
    plain = load_encoder(stock_folder(kind), CPU, torch.float32)
    graphed = GraphedEncoder(plain)
    for lengths in ([64, 9, 30], [5, 20], [3, 7, 60, 1], [70], [300] * 30):
        ids, packing = torch.randint(4, 99, (sum(lengths),)), Packing(lengths, CPU)
        torch.testing.assert_close(graphed(ids, packing, [2, 3]), plain(ids, packing, [2, 3]), atol=1e-4, rtol=1e-4)
    assert len(recorded) == 2


def test_no_decoder_weight_is_held():
    folder = Hub().fetch("google/flan-t5-small")
    plain = AutoModelForSeq2SeqLM.from_pretrained(folder).get_encoder()
    held = load_encoder(folder, CPU, torch.float32).weights.values()
    assert sum(tensor.numel() for tensor in held) == sum(tensor.numel() for tensor in plain.parameters())
