"""Living inside someone else's process: settings, threads, forks and output."""

import logging
import subprocess
import sys
import threading

import pytest
import torch

from rag_filters import CrossAttentionFilter
from rag_filters.models.process import shared
from samples import HIT, MISS, Q


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)


@pytest.mark.filterwarnings("ignore:This model has no calibration")
@pytest.mark.parametrize("method", ["query", "summary"])
def test_the_library_prints_and_logs_nothing(method, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    CrossAttentionFilter.from_pretrained("small", method=method, dtype="bfloat16").filter(Q, [HIT, MISS])
    assert capfd.readouterr() == ("", "")
    assert "kiln" not in caplog.text
    assert torch.get_default_dtype() == torch.float32
    assert torch.is_grad_enabled()


def test_no_thread_is_still_ending_after_a_load():
    thread = shared(object(), threading.current_thread)
    assert thread is not threading.current_thread()
    assert thread.is_alive()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["dtype='float32'", "dtype='bfloat16'", "method='summary', min_keep=1"])
def test_a_child_forked_after_warm_up_can_filter(options):
    done = python(f"""
import os, signal, threading
from langchain_core.documents import Document
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.models.process import loading

component = CrossAttentionDocumentCompressor(model="small", device="cpu", {options})
component.warm_up()
held = threading.Event()
def hold():
    with loading():
        held.set()
        threading.Event().wait()
threading.Thread(target=hold, daemon=True).start()
held.wait()
if os.fork() == 0:
    signal.alarm(90)
    with loading():
        print(len(component.compress_documents([Document({HIT!r})], {Q!r})), flush=True)
    os._exit(0)
os.wait()
""")
    assert done.stdout == "1\n", done.stderr


@pytest.mark.slow
def test_a_filter_starts_without_transformers():
    code = "import sys, rag_filters; rag_filters.CrossAttentionFilter.from_pretrained('small').filter('Why?', ['So.'])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'transformers' not in sys.modules"], check=True)
