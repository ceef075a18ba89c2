"""A ranker whose logits are kept on disk, so that each sentence is read once."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import torch

from rag_filters.models.hub import Hub
from rag_filters.summarizing.hqfs.inputs import Pair
from rag_filters.summarizing.hqfs.ranker import Ranker
from rag_filters.summarizing.runtime import Runtime
from rag_filters.summarizing.stored import StoredSummarizer


def cached_ranker(
    stored: StoredSummarizer, hub: Hub, device: torch.device, cache: Path, dtype: str | None = None
) -> Ranker:
    """The summarizer's ranker. A run that is killed, or another process, reuses what this one has scored."""
    ranker = Runtime(stored, hub, device, dtype).ranker()
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{stored.ranker.identity}-{dtype}.sqlite"

    def logits(pairs: Sequence[Pair]) -> list[float]:
        keys = [hashlib.sha256(repr(pair).encode()).digest()[:16] for pair in pairs]
        with closing(sqlite3.connect(path, timeout=60)) as table, table:
            table.execute("PRAGMA synchronous = OFF")
            table.execute("CREATE TABLE IF NOT EXISTS logits (key BLOB PRIMARY KEY, logit REAL)")
            known = dict(row for key in keys for row in table.execute("SELECT * FROM logits WHERE key = ?", (key,)))
            new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
            found = dict(zip(new, ranker.logits(list(new.values())), strict=True))
            table.executemany("INSERT OR IGNORE INTO logits VALUES (?, ?)", found.items())
        known |= found
        return [known[key] for key in keys]

    return Ranker(logits, ranker.vocabulary, ranker.settings, ranker.blend)
