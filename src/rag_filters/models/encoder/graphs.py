"""Replaying an encoder as CUDA graphs, which saves launching its hundreds of small kernels one by one."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rag_filters.models.encoder.layers import Encoder
from rag_filters.models.encoder.packing import Grid, Packing

# Past this many tokens the kernels take longer than their launches.
_MOST_TOKENS = 8192
_ROW_STEP = 4
_COLUMN_STEP = 64


@dataclass(frozen=True)
class _Graph:
    """`replay` reads `ids` and the grid's mask, and returns states that the next replay overwrites."""

    ids: Tensor
    grid: Grid
    replay: Callable[[], list[Tensor]]


class GraphedEncoder:
    """An encoder that pads each small batch to one of a few shapes, and records a graph for each shape it meets."""

    def __init__(self, encoder: Encoder) -> None:
        """Nothing is recorded yet."""
        self.device = encoder.device
        self._encoder = encoder
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._pool: Any = None
        self._lock = threading.Lock()

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> list[Tensor]:
        """Like the encoder's own call."""
        count, longest = len(packing.lengths), packing.longest
        rows, columns = count + -count % _ROW_STEP, longest + -longest % _COLUMN_STEP
        if rows * columns > _MOST_TOKENS:
            return self._encoder(ids, packing, layers)
        key = (rows, columns, *layers)
        with self._lock:
            if key not in self._graphs:
                given, grid = ids.new_zeros((rows, columns)), Grid(rows, columns, self.device)
                self._graphs[key] = _Graph(
                    given, grid, self._record(lambda: self._encoder(given.flatten(), grid, layers))
                )
            graph = self._graphs[key]
            # Rows past the batch keep what an earlier one left, and nothing reads their states.
            graph.ids[:count, :longest] = packing.pad(ids)
            graph.grid.mask[:count, :longest] = packing.mask
            graph.grid.mask[:count, longest:] = False
            return [packing.unpad(graph.grid.pad(states)[:count, :longest]) for states in graph.replay()]

    def _record(self, run: Callable[[], list[Tensor]]) -> Callable[[], list[Tensor]]:
        """The graphs share one pool of memory, since each one's states are copied out before another runs."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device):
            run()  # What is done once, such as copying the position buckets, must not be recorded.
            with torch.cuda.graph(graph, self._pool, torch.cuda.Stream(), capture_error_mode="thread_local"):
                states = run()
        self._pool = graph.pool()

        def replay() -> list[Tensor]:
            graph.replay()
            return states

        return replay
