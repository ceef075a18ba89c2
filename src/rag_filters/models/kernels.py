"""The work between int8 products, as loops that Numba compiles for this CPU.

Each takes a token through several steps while its row is in the nearest cache, where torch would make a pass over the
whole batch for each step. They start no threads, so a process may fork. Arrays are contiguous, with a row a token.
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
    """Numba's own raises whatever unpickling a damaged file does."""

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
    """Compile at the first call. Sums may be reordered, and a NaN stays one."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})
    with suppress(RuntimeError):  # Where no folder can be written, each process compiles for itself.
        compiled._cache = _Cache(function)
    return cast("Callable[..., Any]", compiled)


@kernel
def _quantize_row(row: Array, integers: Array, most: int) -> f32:
    # Without their signs, floats compare as their bits do, and only a maximum of integers is vectorised.
    bits, largest = row.view(np.int32), np.int32(0)
    for at in range(len(row)):
        largest = max(largest, np.int32(bits[at] & 0x7FFFFFFF))
    scale = np.int32(largest).view(f32) / f32(most) + f32(1e-20)
    for at in range(len(row)):
        integers[at] = np.int32(np.rint(row[at] / scale))
    return scale


@kernel
def quantize(rows: Array, most: int, integers: Array, scales: Array) -> None:
    """Write each row as integers of up to `most`, and the scale that restores them."""
    for token in range(len(rows)):
        scales[token] = _quantize_row(rows[token], integers[token], most)


@kernel
def add_product(total: Array, sums: Array, scales: Array, columns: Array) -> None:
    """Add a product's sums, at their rows' and columns' scales."""
    for token in range(len(sums)):
        row, own, scale = total[token], sums[token], scales[token]
        for at in range(len(row)):
            row[at] += f32(own[at]) * scale * columns[at]


@kernel
def rescale(out: Array, sums: Array, scales: Array, columns: Array, bias: Array) -> None:
    """Write a product's sums at their rows' and columns' scales, plus a bias."""
    for token in range(len(sums)):
        row, own, scale = out[token], sums[token], scales[token]
        for at in range(len(row)):
            row[at] = f32(own[at]) * scale * columns[at] + bias[at]


@kernel
def norm_and_quantize(rows: Array, weight: Array, epsilon: float, integers: Array, scales: Array) -> None:
    """T5's norm, and then `quantize`."""
    weighted = np.empty(len(weight), f32)
    for token in range(len(rows)):
        row, squares = rows[token], f32(0)
        for at in range(len(row)):
            squares += row[at] * row[at]
            weighted[at] = row[at] * weight[at]
        scales[token] = _quantize_row(weighted, integers[token], 127) / np.sqrt(squares / len(row) + epsilon)


@kernel
def normal_below(x: f32) -> f32:
    """The factor of GELU's tanh form. Lambert's continued fraction gives the tanh to within 1e-4."""
    u = x * (f32(0.7978845608) + f32(0.0356774081) * x * x)
    u = f32(5) if u > 5 else f32(-5) if u < -5 else u
    square = u * u
    above = f32(135135) + square * (f32(17325) + square * (f32(378) + square))
    below = f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28)))
    share = f32(0.5) + f32(0.5) * u * above / below
    return f32(1) if share > 1 else f32(0) if share < 0 else share


@kernel
def gate_and_quantize(sums: Array, scales: Array, columns: Array, integers: Array) -> None:
    """The GELU of a product's first half times its second half, and then `quantize`, which replaces `scales`."""
    width = integers.shape[1]
    gated, gate_columns, value_columns = np.empty(width, f32), columns[:width], columns[width:]
    for token in range(len(sums)):
        gates, values, scale = sums[token, :width], sums[token, width:], scales[token]
        for at in range(width):
            gate = f32(gates[at]) * scale * gate_columns[at]
            gated[at] = gate * normal_below(gate) * f32(values[at]) * scale * value_columns[at]
        scales[token] = _quantize_row(gated, integers[token], 127)
