"""Living inside someone else's process: settings, threads and forks."""

import subprocess
import sys
import threading
import time

import pytest
import torch
from langchain_core.documents import Document

from rag_filters.filtering import runtime
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.llama_index import CrossAttentionPostprocessor
from rag_filters.models import process
from rag_filters.models.encoder import Encoder
from random_models import save_filter
from samples import Q

both = pytest.mark.parametrize("component", [CrossAttentionDocumentCompressor, CrossAttentionPostprocessor])


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)


@both
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"treshold": 0.5}, "treshold"),
        ({"recall": 0.9, "threshold": 0.5}, "not both"),
        ({"top_n": 1, "min_keep": 2}, "min_keep"),
        ({"method": "magic"}, "method"),
        ({"method": "summary", "alpha": 0}, "alpha"),
        ({"on_error": "ignore"}, "on_error"),
    ],
)
def test_bad_settings_fail_at_construction(component, options, cause):
    with pytest.raises(ValueError, match=cause):
        component(**options)


@both
def test_paths_and_torch_objects_become_plain_settings(component, tiny_folder):
    made = component(model=tiny_folder, device=torch.device("cpu"), dtype=torch.float32)
    made.warm_up()
    assert (made.model, made.device, made.dtype) == (str(tiny_folder), "cpu", "torch.float32")


def test_many_threads_load_once_and_take_turns(tmp_path, monkeypatch):
    loads, running, peak, load, encode = [], set(), [], runtime.load_encoder, Encoder.__call__

    def slow_encode(*arguments):
        running.add(threading.get_ident())
        peak.append(len(running))
        time.sleep(0.02)
        running.remove(threading.get_ident())
        return encode(*arguments)

    monkeypatch.setattr(runtime, "load_encoder", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr(Encoder, "__call__", slow_encode)
    folder = save_filter("t5", tmp_path)
    states = [{"input": Q, "context": [Document(f"note {i}")]} for i in range(16)]
    found = CrossAttentionDocumentCompressor(model=folder, threshold=0).batch(states, {"max_concurrency": 16})
    CrossAttentionPostprocessor(model=folder, local_files_only=True).warm_up()
    assert [state["context"][0].page_content for state in found] == [f"note {i}" for i in range(16)]
    assert len(loads) == 1
    assert len(peak) == 16
    assert max(peak) <= process.FORWARD_PASSES_AT_ONCE


def test_a_folder_that_is_saved_again_is_read_again(tiny, tmp_path):
    component = CrossAttentionDocumentCompressor(model=tmp_path, device="cpu", dtype="float32")
    examples = [{"query": Q, "docs": [{"text": f"note {i}", "relevant": True}]} for i in range(20)]
    documents = [Document(f"note {i}") for i in range(20)]
    counts = []
    for recall in (0.95, 0.1):
        tiny.calibrate(examples, recall).save_pretrained(tmp_path)
        counts.append(sum(len(component.compress_documents([document], Q)) for document in documents))
    assert counts == [20, 3]


def test_cuda_opened_before_a_fork_is_refused(monkeypatch):
    state = process._State()
    monkeypatch.setattr(process, "_state", state)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    state.before_fork()
    process.check_not_forked("cuda")
    state.in_child()
    with pytest.raises(RuntimeError, match="forked"), process.forward_pass("cuda"):
        pass


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [("langchain", "langchain_core", "langchain"), ("llama_index", "llama_index", "llama-index")],
)
def test_a_missing_framework_names_its_extra(module, package, extra):
    done = python(f"import sys; sys.modules[{package!r}] = None; import rag_filters.{module}")
    assert f"rag-filters[{extra}]" in done.stderr
