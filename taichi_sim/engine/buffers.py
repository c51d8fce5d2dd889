"""Flat arrays where kernels can reach them: NumPy's own on the CPU, Taichi's on a GPU."""

from typing import Any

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
        self.dtype, self.on_host = np.dtype(dtype), runtime.device == "cpu"
        count = max(count, 1)  # Taichi has no empty arrays
        self.bytes = count * width * self.dtype.itemsize
        self.array: Any
        if self.on_host:
            raw = np.zeros(self.bytes + _ALIGNMENT, np.uint8)
            aligned = raw[-raw.ctypes.data % _ALIGNMENT :][: self.bytes].view(self.dtype)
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
        if self.on_host:
            return self.array[start : start + count]
        values = np.zeros(count, self.dtype)
        _copy(self.array, start, values, 0, count)
        return values

    def write(self, start: int, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, self.dtype).ravel()
        if self.on_host:
            self.array[start : start + len(values)] = values
        else:
            _copy(values, 0, self.array, start, len(values))

    def clear(self) -> None:
        self.array.fill(0)


@ti.kernel
def _copy(
    source: ti.types.ndarray(ndim=1),
    source_start: ti.i32,
    target: ti.types.ndarray(ndim=1),
    target_start: ti.i32,
    count: ti.i32,
):
    for i in range(count):
        target[target_start + i] = source[source_start + i]
