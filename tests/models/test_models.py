"""Finding, saving and opening models."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.stored import StoredFilter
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
    own = len(shipped.head) + sum(len(adapter.weights) for adapter in shipped.adapters.values())
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < own + 2**18


def test_saving_over_a_filter_keeps_other_files(tiny, small, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tiny.save_pretrained(tmp_path)
    small.save_pretrained(tmp_path)
    assert load(tmp_path).filter(Q, [MISS, HIT]).scores == load("small").filter(Q, [MISS, HIT]).scores
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("step-*"))) == 1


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


def test_an_edited_adapter_breaks_the_calibration(small, tmp_path):
    small.save_pretrained(tmp_path)
    path = tmp_path / small._stored.adapters["summary"].folder_name / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lora_alpha": 99}))
    with pytest.raises(ValueError, match="fingerprint"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("model", "options", "error", "cause"),
    [
        ("./missing", {}, FileNotFoundError, "no model folder"),
        ("not a name", {}, OSError, "'not a name' was not found"),
        ("", {}, ValueError, "model must"),
        ("sentence-transformers/all-MiniLM-L6-v2", {}, ValueError, "'bert' model.*BART or T5"),
        ("google/flan-t5-small", {"method": "query"}, ValueError, "trained cross-attention head"),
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


@pytest.mark.parametrize(
    ("scheme", "status", "cause"), [("https", 403, "403 Forbidden"), ("http", 403, "403"), ("http", 200, "JSON")]
)
@pytest.mark.parametrize("model", ["small", "someone/model"])
def test_a_proxy_that_refuses_or_shows_its_own_page_is_named(model, scheme, status, cause, tmp_path, monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<p>Sign in first.</p>")

        do_CONNECT = do_GET

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        address = f"127.0.0.1:{proxy.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"{scheme}://{address}")
        monkeypatch.setenv(f"{scheme}_proxy", f"http://{address}")
        monkeypatch.setenv("no_proxy", "")
        huggingface_hub.close_session()
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(OSError, match=f"{cause}.*proxy"):
                load(model, cache_dir=tmp_path)
        finally:
            proxy.shutdown()
            huggingface_hub.close_session()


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


def test_a_format_1_folder_keeps_its_scores_and_thresholds():
    opened = load(Path(__file__).parents[1] / "stored" / "format-1", device="cpu", dtype="float32")
    result = opened.filter(Q, [HIT, MISS])
    assert result.raw_scores == pytest.approx([3.0641, -8.0533], abs=1e-3)
    assert (result.threshold, opened.filter(Q, [], relative=False).threshold) == (0.041014, 0.057341)


def test_a_format_2_folder_keeps_its_scores_and_thresholds():
    opened = load(Path(__file__).parents[1] / "stored" / "format-2", device="cpu", dtype="float32")
    asked, free = opened.filter(Q, [HIT, MISS]), opened.filter(None, [HIT, MISS, "The kiln cools for two days."])
    assert asked.raw_scores == pytest.approx([3.0273, -9.9211], abs=1e-3)
    assert free.scores == pytest.approx([0.8955, 0.8187, 0.8528], abs=1e-3)
    assert (asked.threshold, free.threshold) == (0.101882, 0.307098)


def test_a_format_3_folder_keeps_its_scores_threshold_and_floor():
    opened = load(Path(__file__).parents[1] / "stored" / "format-3", device="cpu", dtype="float32")
    result = opened.filter(Q, [HIT, MISS])
    assert [*result.raw_scores, result.answerability] == pytest.approx([1.9432, -4.5061, 0.9887], abs=1e-3)
    assert (result.threshold, opened.filter(Q, [MISS]).dropped[0].reason) == (0.078532, "no_answer")
