"""Finding, saving and opening models, and choosing where they run."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.hub import Hub
from samples import HIT, MISS, Q

load = CrossAttentionFilter.from_pretrained


def edit_settings(folder, change):
    path = folder / "rag_filters.json"
    table = json.loads(path.read_text())
    change(table)
    path.write_text(json.dumps(table))


def test_a_saved_filter_gives_the_same_results(small, tmp_path):
    small.save_pretrained(tmp_path / "new" / "model")
    assert load(tmp_path / "new" / "model", device="cpu", dtype="fp32").filter(Q, [HIT]) == small.filter(Q, [HIT])
    shipped = StoredFilter.open("small", Hub())
    own = len(shipped.step) + sum(len(adapter.weights) for adapter in shipped.adapters.values())
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < own + 2**18


def test_a_local_base_model_is_bundled(tiny, tiny_folder, tmp_path):
    tiny.save_pretrained(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in tiny_folder.iterdir()}
    assert str(tiny_folder) not in (tmp_path / "rag_filters.json").read_text()


def test_saving_over_a_filter_keeps_other_files(tiny, small, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tiny.save_pretrained(tmp_path)
    small.save_pretrained(tmp_path)
    assert load(tmp_path).filter(Q, [MISS, HIT]).scores == load("small").filter(Q, [MISS, HIT]).scores
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("step-*"))) == 1


def test_saving_refuses_to_overwrite_someone_elses_model(tiny, stock_folder):
    with pytest.raises(FileExistsError, match="another model"):
        tiny.save_pretrained(stock_folder("bart"))


def test_a_failed_save_leaves_the_old_model(tiny, small, tmp_path, monkeypatch):
    small.save_pretrained(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        tiny.save_pretrained(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.update(format_version=99), "Upgrade rag-filters"),
        (lambda table: table["query"]["windowing"].update(prompt="{query} {text}"), "fingerprint"),
        (lambda table: table.update(base_revision="0" * 40), "fingerprint"),
        (lambda table: table.pop("summary"), "not a valid settings file"),
    ],
)
def test_changed_settings_are_refused(small, tmp_path, change, cause):
    small.save_pretrained(tmp_path)
    edit_settings(tmp_path, change)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_changed_step_weights_are_refused(small, tmp_path):
    small.save_pretrained(tmp_path)
    (path,) = tmp_path.glob("step-*")
    path.write_bytes(path.read_bytes()[:-4] + b"1234")
    with pytest.raises(ValueError, match="fingerprint"):
        load(tmp_path)


@pytest.mark.parametrize("method", ["query", "summary"])
def test_missing_or_damaged_weights_are_an_error(tiny_folder, tmp_path, method):
    path = shutil.copytree(tiny_folder, tmp_path / "model") / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if "encoder.block.1." not in k}, path)
    with pytest.raises(ValueError, match=r"lacks .*block\.1"):
        load(path.parent, method=method)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(OSError, match="damaged"):
        load(path.parent, method=method)


@pytest.mark.parametrize(
    ("model", "options", "error", "cause"),
    [
        ("./missing", {}, FileNotFoundError, "no model folder"),
        ("not a name", {}, OSError, "'not a name' was not found"),
        ("", {}, ValueError, "model must"),
        ("sentence-transformers/all-MiniLM-L6-v2", {}, ValueError, "'bert' model.*BART or T5"),
        ("google/flan-t5-small", {"method": "query"}, ValueError, "trained cross-attention step"),
        ("small", {"method": "magic"}, ValueError, "method must"),
        ("small", {"alpha": -1}, ValueError, "alpha must"),
        ("small", {"ngram": 3}, ValueError, "ngram must"),
        ("small", {"method": "summary", "layer": 8}, ValueError, "8 layers"),
        ("small", {"dtype": "float16"}, ValueError, "overflows"),
        ("small", {"dtype": "int4"}, ValueError, "dtype must"),
        ("small", {"device": "gpu"}, ValueError, "device must"),
        ("small", {"device": "cuda:99"}, ValueError, "not available"),
        ("small", {"devise": "cpu"}, TypeError, "devise"),
    ],
)
def test_a_bad_model_or_option_is_named(model, options, error, cause):
    with pytest.raises(error, match=cause):
        load(model, **options)


def test_an_empty_folder_or_cache_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        load(tmp_path)
    with pytest.raises(OSError, match=r"flan-t5-small.*local_files_only.*rag-filters download"):
        load("small", cache_dir=tmp_path, local_files_only=True)


@pytest.mark.slow
def test_a_downloaded_folder_runs_read_only_with_no_network(tmp_path):
    def run(*arguments, **variables):
        command = [sys.executable, "-m", "rag_filters", *map(str, arguments)]
        return subprocess.run(command, input=HIT, capture_output=True, text=True, env=os.environ | variables)

    folder = tmp_path / "model"
    assert run("download", "--model", "small", "--to", folder).returncode == 0
    for path in [*folder.iterdir(), folder]:
        assert not path.is_symlink()
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in [*folder.iterdir(), folder]}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {"HF_HOME": str(tmp_path / "empty"), "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        for method in ("query", "summary"):
            assert "Kept 1 of 1" in run("filter", Q, "--model", folder, "--method", method, **offline).stdout
        failed = run("filter", Q, "--model", "small", **offline)
    assert {path: path.stat().st_mtime_ns for path in [*folder.iterdir(), folder]} == before
    assert failed.returncode == 1
    assert "cannot be reached" in failed.stderr
    assert "Traceback" not in failed.stderr


@pytest.mark.parametrize(("gpus", "mps", "expected"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, gpus, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device(None).type == expected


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


def test_a_format_1_folder_keeps_its_scores_and_thresholds():
    opened = load(Path(__file__).parents[1] / "stored" / "format-1", device="cpu", dtype="float32")
    result = opened.filter(Q, [HIT, MISS])
    assert result.raw_scores == pytest.approx([3.0641, -8.0533], abs=1e-3)
    assert (result.threshold, opened.filter(Q, [], relative=False).threshold) == (0.041014, 0.057341)


def test_a_format_2_folder_keeps_its_scores_and_thresholds():
    opened = load(Path(__file__).parents[1] / "stored" / "format-2", device="cpu", dtype="float32")
    asked, free = opened.filter(Q, [HIT, MISS]), opened.filter(None, [HIT, MISS, "The kiln cools for two days."])
    assert asked.raw_scores == pytest.approx([4.3827, -10.6217], abs=1e-3)
    assert free.scores == pytest.approx([0.8955, 0.8207, 0.878], abs=1e-3)
    assert (asked.threshold, free.threshold) == (0.101882, 0.307098)
