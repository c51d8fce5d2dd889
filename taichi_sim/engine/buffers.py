"""Arrays where kernels can reach them: NumPy's own on the CPU, Taichi's on a GPU."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import device_array
from taichi_sim.engine.runtime import Runtime

_TYPES = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32}
_ALIGNMENT = 64
"""Bytes. A node that straddles two cache lines is slow to add to."""


class Buffer:
    """`count` numbers, or `count` vectors of `width` numbers. They start as zeros."""

    def __init__(self, runtime: Runtime, count: int, dtype: Any, width: int = 1) -> None:
        self.dtype, self.width, self.on_host = np.dtype(dtype), width, runtime.device == "cpu"
        count = max(count, 1)  # Taichi has no empty arrays
        size = count * width * self.dtype.itemsize
        self.array: Any
        if self.on_host:
            raw = np.zeros(size + _ALIGNMENT, np.uint8)
            aligned = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(self.dtype)
            self.array = aligned.reshape(count, width) if width > 1 else aligned
        else:
            self.array = device_array(_TYPES[self.dtype.name], count, width)

    @classmethod
    def holding(cls, runtime: Runtime, values: Any, dtype: Any, width: int = 1) -> "Buffer":
        values = np.ascontiguousarray(values, dtype).reshape((-1, width) if width > 1 else -1)
        buffer = cls(runtime, len(values), dtype, width)
        if buffer.on_host:
            buffer.array[: len(values)] = values
        elif len(values):
            buffer.array.from_numpy(values)
        return buffer

    def read_all(self) -> np.ndarray:
        """On the CPU a view, which the next kernel may change. So too for `read`."""
        return self.array if self.on_host else self.array.to_numpy()

    def read(self, start: int, count: int) -> np.ndarray:
        """Of a buffer of vectors, as is `write`."""
        if self.on_host:
            return self.array[start : start + count]
        rows = np.zeros((count, self.width), self.dtype)
        _copier(self.dtype, self.width)(self.array, start, rows, count)
        return rows

    def write(self, rows: np.ndarray) -> None:
        """Replace the first rows."""
        if self.on_host:
            self.array[: len(rows)] = rows
        else:
            _copier(self.dtype, self.width)(rows, 0, self.array, len(rows))

    def clear(self) -> None:
        self.array.fill(0)


@cache
def _copier(dtype: np.dtype, width: int) -> Callable:
    rows: Any = ti.types.ndarray(ti.types.vector(width, _TYPES[dtype.name]), ndim=1)

    @ti.kernel
    def copy(source: rows, start: ti.i32, target: rows, count: ti.i32):
        for row in range(count):
            target[row] = source[start + row]

    return copy


Buffers = dict[str, Buffer]


class Shape(NamedTuple):
    """The arguments of a `Buffer`."""

    rows: int
    dtype: Any
    width: int = 1
