"""The packed encoders against plain Hugging Face models."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import torch

from encoder_states import CPU, LENGTHS, SEQUENCES, encode, error_against_hugging_face
from rag_filters.models import cuda_graphs
from rag_filters.models.cuda_graphs import GraphedEncoder
from rag_filters.models.encoder import Packing, load_encoder
from rag_filters.models.loading import load_writer


@pytest.mark.parametrize("padded", [False, True], ids=["cpu-attention", "accelerator-attention"])
@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
def test_states_match_hugging_face(kind, padded, stock_folder, monkeypatch):
    if padded:
        monkeypatch.setattr(Packing, "_attend_each", Packing._attend_padded)
    assert error_against_hugging_face(stock_folder(kind)) < 1e-4


@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
@torch.inference_mode()
def test_int8_states_do_not_depend_on_batch_mates(kind, stock_folder):
    together = encode(stock_folder(kind), torch.int8)[-1][-LENGTHS[-1] :]
    encoder = load_encoder(stock_folder(kind), CPU, torch.int8)
    (alone,) = encoder(SEQUENCES[-1], Packing(LENGTHS[-1:], CPU), [encoder.depth])
    torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
@torch.inference_mode()
def test_a_writer_in_int8_stays_close_to_fp32(kind, stock_folder):
    given = {"input_ids": SEQUENCES[2][None], "decoder_input_ids": SEQUENCES[0][None]}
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


@torch.inference_mode()
def test_only_so_many_graphs_are_kept(stock_folder, monkeypatch):
    monkeypatch.setattr(GraphedEncoder, "_record", lambda self, run: run)
    monkeypatch.setattr(cuda_graphs, "_MOST_GRAPHS", 2)
    plain = load_encoder(stock_folder("flan"), CPU, torch.float32)
    graphed = GraphedEncoder(plain)
    for length in (10, 70, 130, 200, 10):
        ids, packing = SEQUENCES[1][:length], Packing([length], CPU)
        torch.testing.assert_close(graphed(ids, packing, [3]), plain(ids, packing, [3]), atol=1e-4, rtol=1e-4)
    assert len(graphed._graphs) == 2


def test_graphs_are_recorded_one_at_a_time_and_each_pool_on_one_stream(stock_folder, monkeypatch):
    captures, running, peak = [], set(), []

    @contextmanager
    def capture(graph, pool, stream, **_):
        graph.pool.return_value = pool or object()
        captures.append((graph.pool(), stream))
        running.add(graph)
        time.sleep(0.02)
        peak.append(len(running))
        yield
        running.remove(graph)

    for name in ("CUDAGraph", "Stream", "current_stream", "device", "stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: MagicMock())
    monkeypatch.setattr(torch.cuda, "graph", capture)
    plain = load_encoder(stock_folder("flan"), CPU, torch.float32)

    def record(graphed):
        for length in (10, 70):
            graphed(SEQUENCES[1][:length], Packing([length], CPU), [3])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(record, [GraphedEncoder(plain), GraphedEncoder(plain)]))
    assert peak == [1] * 4
    assert len(set(captures)) == len(dict(captures)) == 2
