"""Replaying an encoder as CUDA graphs, which saves launching its hundreds of small kernels one by one."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rag_filters.models.encoder import Encoder, Grid, Packing
from rag_filters.models.process import capturing

# Past this many tokens the kernels take longer than their launches.
_MAX_TOKENS = 8192
_ROW_STEP = 4
_COLUMN_STEP = 64
# Each graph holds its states on the GPU. Further shapes run without one: eviction would mean endless re-recording.
_MOST_GRAPHS = 32


@dataclass(frozen=True)
class _Graph:
    """`replay` reads `ids` and the grid's mask, and returns states that the next replay overwrites."""

    ids: Tensor
    grid: Grid
    replay: Callable[[], list[Tensor]]


class GraphedEncoder:
    """An encoder that pads each small batch to one of a few shapes, and records a graph for the first ones it meets."""

    def __init__(self, encoder: Encoder) -> None:
        """Wrap an encoder. Graphs are recorded on first use."""
        self.device = encoder.device
        self._encoder = encoder
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None
        self._lock = threading.Lock()

    def __call__(self, ids: Tensor, packing: Packing, layers: Collection[int]) -> list[Tensor]:
        """Encode as `Encoder` does, replaying a graph if the batch is small enough."""
        count, longest = len(packing.lengths), packing.longest
        rows, columns = count + -count % _ROW_STEP, longest + -longest % _COLUMN_STEP
        if rows * columns > _MAX_TOKENS:
            return self._encoder(ids, packing, layers)
        key = (rows, columns, *layers)
        with self._lock:
            if key not in self._graphs:
                if len(self._graphs) >= _MOST_GRAPHS:
                    return self._encoder(ids, packing, layers)
                inputs, grid = ids.new_zeros((rows, columns)), Grid(rows, columns, self.device)
                self._graphs[key] = _Graph(
                    inputs, grid, self._record(lambda: self._encoder(inputs.flatten(), grid, layers))
                )
            graph = self._graphs[key]
            # Unused rows keep an earlier batch's ids. Their states are never read.
            graph.ids[:count, :longest] = packing.pad(ids)
            graph.grid.mask[:count, :longest] = packing.mask
            graph.grid.mask[:count, longest:] = False
            return [packing.unpad(graph.grid.pad(states)[:count, :longest]) for states in graph.replay()]

    def _record(self, run: Callable[[], list[Tensor]]) -> Callable[[], list[Tensor]]:
        """Record `run` as a CUDA graph, and return a function that replays it.

        The graphs can share one memory pool, since each one's states are copied out before another runs.
        Graphs that share a pool must be recorded on one stream.
        """
        graph = torch.cuda.CUDAGraph()
        with capturing(), torch.cuda.device(self.device):
            if self._stream is None:
                self._stream = torch.cuda.Stream()
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                run()  # Warm up: one-off work, such as allocating the stream's workspace, must not be recorded.
            torch.cuda.current_stream().wait_stream(self._stream)
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                states = run()
        self._pool = graph.pool()

        def replay() -> list[Tensor]:
            graph.replay()
            return states

        return replay
