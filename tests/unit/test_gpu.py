"""CUDA against the CPU. With no pytest: PYTHONPATH=src:tests:tests/unit python -m unittest test_gpu"""

import gc
import tempfile
import unittest
from pathlib import Path

import torch

from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.scoring import Document, ScoringRequest
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from random_models import save_filter
from samples import UNRELATED, Q, filler

REQUESTS = [ScoringRequest(Q, [Document("", text) for text in [*UNRELATED, filler(200)]])]


def raw_scores(scorer, requests):
    return [[reading.raw for reading in readings] for readings in scorer.read(requests)]


@unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA GPU")
class TestCuda(unittest.TestCase):
    device = "cuda"

    @classmethod
    def setUpClass(cls):
        root = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.stored = {kind: StoredFilter.open(save_filter(kind, root / kind), Hub()) for kind in ("base-shape", "bart")}

    def scorer(self, device, dtype=None, kind="base-shape", method="query"):
        return FilterRuntime(self.stored[kind], device, dtype).scorer(method)

    def compare(self, dtype, tolerance, **which):
        expected = raw_scores(self.scorer("cpu", "float32", **which), REQUESTS)
        found = raw_scores(self.scorer(self.device, dtype, **which), REQUESTS)
        torch.testing.assert_close(torch.tensor(found), torch.tensor(expected), atol=tolerance, rtol=tolerance)

    def test_fp32_matches_the_cpu(self):
        self.compare("float32", 1e-3)
        self.compare("float32", 1e-3, kind="bart")

    def test_the_default_dtype_is_close_to_the_cpu(self):
        native = torch.cuda.get_device_capability()[0] >= 8
        assert FilterRuntime(self.stored["base-shape"], self.device, None).dtype == (
            torch.bfloat16 if native else torch.float32
        )
        self.compare(None, 0.05)

    def test_the_summary_method_matches_the_cpu(self):
        self.compare("float32", 1e-3, kind="bart", method="summary")

    def test_graphs_match_plain_launches(self):
        for kind in self.stored:
            plain, graphed = (
                FilterRuntime(self.stored[kind], self.device, "float32", on).scorer("query") for on in (0, 1)
            )
            for count in (3, 12, 2, 3):
                requests = [ScoringRequest(Q, REQUESTS[0].documents[:count])]
                expected = raw_scores(plain, requests)
                torch.testing.assert_close(raw_scores(graphed, requests), expected, atol=1e-3, rtol=1e-3)

    def test_one_transfer_to_the_host_a_call(self):
        scorer = self.scorer(self.device)
        scorer.batch_tokens = 600
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            scorer.read(REQUESTS)
        assert sum("Memcpy DtoH" in event.name for event in profile.events()) == 1

    def test_running_out_of_memory_shrinks_the_batch(self):
        scorer = self.scorer(self.device, "float32")
        requests = [ScoringRequest(Q, [Document("", filler(60, seed)) for seed in range(100)])]
        expected, budget = raw_scores(scorer, requests), scorer.batch_tokens
        gc.collect()
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + 300 * 2**20
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
        self.addCleanup(torch.cuda.set_per_process_memory_fraction, 1.0)
        torch.testing.assert_close(raw_scores(scorer, requests), expected, atol=1e-3, rtol=1e-3)
        assert scorer.batch_tokens < budget
