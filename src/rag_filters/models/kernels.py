"""The work between int8 matrix products, as loops that Numba compiles for this CPU.

Each takes a token through several steps while its row is in the nearest cache, where torch would make a pass over the
whole batch for each step. They start no threads, so a process may fork. Arrays are contiguous, with one row per token.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy import float32 as f32
from numpy.typing import NDArray

Array = NDArray[Any]


class _Cache(FunctionCache):
    """A cache of compiled kernels that ignores damaged files. Numba's own raises whatever unpickling them raises."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # noqa: BLE001
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile at the first call. Sums may be reordered, but NaNs still propagate."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})
    with suppress(RuntimeError):  # Where no folder can be written, each process compiles for itself.
        compiled._cache = _Cache(function)
    return cast("Callable[..., Any]", compiled)


@kernel
def _quantize_row(row: Array, integers: Array, max_integer: int) -> f32:
    # Only an integer maximum is vectorised, so compare the bits: without their signs, floats sort as their bits do.
    bits, largest = row.view(np.int32), np.int32(0)
    for i in range(len(row)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    scale = np.int32(largest).view(f32) / f32(max_integer) + f32(1e-20)
    for i in range(len(row)):
        integers[i] = np.int32(np.rint(row[i] / scale))
    return scale


@kernel
def quantize(rows: Array, most: int, integers: Array, scales: Array) -> None:
    """Write each row as integers of up to `most`, and the scale that restores them."""
    for token in range(len(rows)):
        scales[token] = _quantize_row(rows[token], integers[token], most)


@kernel
def add_product(total: Array, sums: Array, scales: Array, columns: Array) -> None:
    """Add an integer matrix product to `total`, multiplied by its row and column scales."""
    for token in range(len(sums)):
        row, row_sums, scale = total[token], sums[token], scales[token]
        for i in range(len(row)):
            row[i] += f32(row_sums[i]) * scale * columns[i]


@kernel
def rescale(out: Array, sums: Array, scales: Array, columns: Array, bias: Array) -> None:
    """Write an integer matrix product to `out`, multiplied by its row and column scales, plus a bias."""
    for token in range(len(sums)):
        row, row_sums, scale = out[token], sums[token], scales[token]
        for i in range(len(row)):
            row[i] = f32(row_sums[i]) * scale * columns[i] + bias[i]


@kernel
def norm_and_quantize(rows: Array, weight: Array, epsilon: float, integers: Array, scales: Array) -> None:
    """Apply T5's RMS norm, and then `quantize`."""
    weighted = np.empty(len(weight), f32)
    for token in range(len(rows)):
        row, squares = rows[token], f32(0)
        for i in range(len(row)):
            squares += row[i] * row[i]
            weighted[i] = row[i] * weight[i]
        scales[token] = _quantize_row(weighted, integers[token], 127) / np.sqrt(squares / len(row) + epsilon)


@kernel
def normal_below(x: f32) -> f32:
    """The normal CDF, as GELU's tanh form approximates it. Lambert's continued fraction gives tanh to within 1e-4."""
    u = x * (f32(0.7978845608) + f32(0.0356774081) * x * x)
    u = f32(5) if u > 5 else f32(-5) if u < -5 else u
    square = u * u
    numerator = f32(135135) + square * (f32(17325) + square * (f32(378) + square))
    denominator = f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28)))
    cdf = f32(0.5) + f32(0.5) * u * numerator / denominator
    return f32(1) if cdf > 1 else f32(0) if cdf < 0 else cdf


@kernel
def gate_and_quantize(sums: Array, scales: Array, columns: Array, integers: Array) -> None:
    """The GELU of a product's first half times its second half, and then `quantize`, which replaces `scales`."""
    width = integers.shape[1]
    gated, gate_columns, value_columns = np.empty(width, f32), columns[:width], columns[width:]
    for token in range(len(sums)):
        gates, values, scale = sums[token, :width], sums[token, width:], scales[token]
        for i in range(width):
            gate = f32(gates[i]) * scale * gate_columns[i]
            gated[i] = gate * normal_below(gate) * f32(values[i]) * scale * value_columns[i]
        scales[token] = _quantize_row(gated, integers[token], 127)
