"""The packed encoders against real Hugging Face checkpoints."""

import re
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from encoder_states import CPU, encode, error_against_hugging_face
from rag_filters.models.encoder import Packing, load_encoder
from rag_filters.models.hub import Hub


@pytest.mark.parametrize("padded", [False, True], ids=["cpu-attention", "accelerator-attention"])
@pytest.mark.parametrize("model", ["google/flan-t5-small", "facebook/bart-base"])
def test_states_match_hugging_face(model, padded, monkeypatch):
    if padded:
        monkeypatch.setattr(Packing, "_attend_each", Packing._attend_padded)
    assert error_against_hugging_face(Hub().fetch(model)) < 1e-4


@pytest.mark.parametrize(("fast", "least"), [(torch.bfloat16, 0.995), (torch.int8, 0.99)])
@torch.inference_mode()
def test_fast_formats_stay_close_to_fp32(fast, least):
    folder = Hub().fetch("google/flan-t5-small")
    full, rough = (encode(folder, dtype)[-1].float() for dtype in (torch.float32, fast))
    assert least < torch.cosine_similarity(full, rough).mean() < 1


def test_no_decoder_weight_is_held():
    folder = Hub().fetch("google/flan-t5-small")
    plain = AutoModelForSeq2SeqLM.from_pretrained(folder).get_encoder()
    held = load_encoder(folder, CPU, torch.float32).weights.values()
    assert sum(tensor.numel() for tensor in held) == sum(tensor.numel() for tensor in plain.parameters())


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_weights_that_were_converted_do_not_stay_mapped():
    def mapped_mib():
        return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    folder = Hub().fetch("google/flan-t5-small")
    held = [load_encoder(folder, CPU, torch.int8)]
    before = mapped_mib()
    held.append(load_encoder(folder, CPU, torch.int8))
    assert mapped_mib() - before < 40  # The products' weights are 72 MiB.
