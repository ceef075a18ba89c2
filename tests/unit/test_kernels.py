"""The compiled kernels and the fused encoder, against torch and the plain encoder."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from encoder_states import CPU, LENGTHS, SEQUENCES
from rag_filters.models import fused_encoder, kernels
from rag_filters.models.devices import choose_dtype
from rag_filters.models.encoder import Packing, T5Encoder, load_encoder
from rag_filters.models.int8 import Int8Linear, padded_rows, quantized


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return torch.randn(7, 74) * torch.tensor([0, 1e-6, 0.1, 1, 3, 30, 3e4])[:, None]


def assert_restores(integers, scales, expected):
    steps = expected.abs().amax(dim=1, keepdim=True) / 127
    assert ((integers * scales[:, None] - expected).abs() <= 0.53 * steps + 1e-12).all()


def test_quantizing_loses_half_a_step_at_most(rows):
    assert_restores(*quantized(rows), rows)


def test_the_norm_is_t5s(rows):
    weight, (integers, scales) = torch.randn(74), quantized(rows)
    kernels.norm_and_quantize(rows.numpy(), weight.numpy(), 1e-6, integers.numpy(), scales.numpy())
    assert_restores(integers, scales, functional.rms_norm(rows, [74], weight, 1e-6))


def test_the_gate_is_gelus(rows):
    scales, columns, integers = torch.rand(7), torch.rand(74), torch.empty(7, 37, dtype=torch.int8)
    gates, values = (rows * scales[:, None] * columns).chunk(2, dim=1)
    kernels.gate_and_quantize(rows.numpy(), scales.numpy(), columns.numpy(), integers.numpy())
    assert_restores(integers, scales, functional.gelu(gates, approximate="tanh") * values)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_overflow_is_not_hidden(rows, bad):
    rows[3, 5] = bad
    assert quantized(rows)[1].isfinite().tolist() == [at != 3 for at in range(7)]


@torch.inference_mode()
def test_the_fused_encoder_matches_the_plain_one(stock_folder, monkeypatch):
    encoders = [load_encoder(stock_folder("flan"), CPU, torch.int8)]
    monkeypatch.setattr(fused_encoder, "FusedT5Encoder", T5Encoder)
    encoders.append(load_encoder(stock_folder("flan"), CPU, torch.int8))
    assert type(encoders[0]) is not type(encoders[1])
    fast, plain = (torch.cat(one(torch.cat(SEQUENCES), Packing(LENGTHS, CPU), [1, 2, 3])) for one in encoders)
    assert torch.cosine_similarity(fast, plain).min() > 0.998
    torch.testing.assert_close(fast.norm(dim=1), plain.norm(dim=1), rtol=0.03, atol=0)


@pytest.mark.parametrize("count", [1, 3, 31, 32, 33, 70])
def test_a_product_does_not_depend_on_the_other_rows(count):
    torch.manual_seed(0)
    layer, rows = Int8Linear(torch.randn(24, 40), torch.randn(24)), torch.randn(100, 40)
    assert torch.equal(layer(rows[:count]), layer(rows)[:count])


def test_batches_come_in_few_sizes():
    assert all(rows <= padded_rows(rows) < rows + 32 for rows in range(1, 1025))
    assert len(set(map(padded_rows, range(1, 1025)))) < 40


def doubled(number):
    return 2 * number


def test_a_damaged_cache_is_compiled_over(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert kernels.kernel(doubled)(2) == 4
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert (kernels.kernel(doubled)(3), bool(index.read_bytes())) == (6, True)


@pytest.mark.parametrize("lacking", ["jit", "operator", "flags"])
def test_without_what_int8_needs_floats_are_chosen(monkeypatch, lacking):
    monkeypatch.setattr("numba.config.DISABLE_JIT", lacking == "jit")
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    if lacking != "jit":
        monkeypatch.delattr(*((torch, "_int_mm") if lacking == "operator" else (torch.cpu, "_is_avx2_supported")))
    assert choose_dtype(None, torch.device("cpu"), "xlm-roberta", under_head=True).is_floating_point
