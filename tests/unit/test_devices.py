"""Choosing a device and sharing it. GPUs are mocked here, and real in test_gpu.py."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.torch_version import TorchVersion

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.loading import shared_weights
from rag_filters.models.process import forward_pass
from samples import HIT, Q


@pytest.fixture
def hardware(monkeypatch):
    """Make torch count devices. A kernel on one of them raises `error`, if that is given."""

    def install(gpus, mps, error=None):
        def ones(*size, device=None, **options):
            if error and device is not None and torch.device(device).type != "cpu":
                raise error
            return real(*size, **options)

        real = torch.ones
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return install


@pytest.mark.parametrize(("gpus", "mps", "expected"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_the_best_device_is_chosen(hardware, gpus, mps, expected):
    hardware(gpus, mps)
    assert choose_device(None).type == expected


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("cuda", RuntimeError("The NVIDIA driver on your system is too old")),
        ("cuda", RuntimeError("CUDA error: no kernel image is available")),
        ("cuda", AssertionError("Torch not compiled with CUDA enabled")),
        ("mps", RuntimeError("MPS backend out of memory")),
    ],
)
def test_a_device_that_does_not_work_gives_way_to_the_cpu_unless_it_was_named(hardware, tiny_folder, kind, error):
    hardware(int(kind == "cuda"), kind == "mps", error)
    with pytest.warns(UserWarning, match=f"{error}.*runs on the CPU"):
        loaded = CrossAttentionFilter.from_pretrained(tiny_folder)
    assert loaded.filter(Q, [HIT]).passages[0].scored
    with pytest.raises(ValueError, match=f"device='{kind}' is not available.*{error}"):
        CrossAttentionFilter.from_pretrained(tiny_folder, device=kind)


def test_mps_needs_its_torch(hardware, monkeypatch):
    hardware(0, True)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.7.1"))
    with pytest.warns(UserWarning, match=r"needs torch 2\.8"):
        assert choose_device(None).type == "cpu"
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0"))
    assert choose_device(None).type == "mps"


def test_one_thread_at_a_time_computes_loads_or_reads_results_on_mps(tiny, tiny_folder, monkeypatch):
    running, peak, scorer = set(), [], tiny._runtime.scorer("query")

    def use(*_):
        running.add(threading.get_ident())
        time.sleep(0.02)
        peak.append(len(running))
        running.remove(threading.get_ident())
        return torch.nn.Identity()

    def load():
        shared_weights(lambda *_: use(), tiny_folder, torch.device("mps"), torch.float32, None)

    monkeypatch.setattr(QueryScorer, "read", use)
    monkeypatch.setattr(FilterRuntime, "_build", lambda *_: scorer)
    runtime = FilterRuntime(tiny._stored, "cpu", None)
    runtime.device = torch.device("mps")
    with ThreadPoolExecutor(9) as threads:
        list(threads.map(lambda work: work(), [forward_pass("mps")(use), load, runtime.scorer("query").read] * 3))
    assert peak == [1] * 9


def test_a_lack_of_memory_on_mps_is_torchs_own_error():
    with pytest.raises(torch.OutOfMemoryError), forward_pass("mps"):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)")
    with pytest.raises(RuntimeError) as raised, forward_pass("mps"):
        raise RuntimeError("shapes differ")
    assert raised.type is RuntimeError


def test_cudnn_attention_is_off_until_the_last_cuda_pass_ends():
    enabled, entered, leave = torch.backends.cuda.cudnn_sdp_enabled, threading.Event(), threading.Event()

    def first():
        with forward_pass("cuda"):
            entered.set()
            leave.wait(10)

    assert enabled()
    with ThreadPoolExecutor(1) as thread:
        earlier = thread.submit(first)
        entered.wait(10)
        with forward_pass("cuda"):
            leave.set()
            earlier.result()
            assert not enabled()
    assert enabled()


@pytest.mark.parametrize("native", [True, False])
def test_bf16_is_chosen_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0) if native else (7, 5))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    for device in ("cuda", "cpu"):
        assert choose_dtype(None, torch.device(device), "t5") == (torch.bfloat16 if native else torch.float32)
    assert choose_dtype(None, torch.device("mps"), "t5") == torch.float32


def test_int8_is_chosen_for_a_t5_on_a_cpu_with_vnni_and_no_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    cpu = torch.device("cpu")
    assert [choose_dtype(None, cpu, kind) for kind in ("t5", "bart")] == [torch.int8, torch.float32]
    assert choose_dtype(None, torch.device("mps"), "t5") == torch.float32
    with pytest.raises(ValueError, match="int8' is for CPUs"):
        choose_dtype("int8", torch.device("cuda"), "t5")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert choose_dtype(None, cpu, "t5") == torch.bfloat16


@pytest.mark.parametrize("avx2", [True, False])
def test_an_encoder_under_a_step_takes_int8_on_any_cpu_with_avx2(monkeypatch, avx2):
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: avx2)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    found = [choose_dtype(None, torch.device("cpu"), kind, under_head=True) for kind in ("t5", "xlm-roberta", "bart")]
    assert found == [torch.int8 if avx2 else torch.float32] * 2 + [torch.float32]
    assert choose_dtype(None, torch.device("cpu"), "bart", generator=True) == (torch.int8 if avx2 else torch.float32)
    assert choose_dtype(None, torch.device("mps"), "t5", under_head=True) == torch.float32
