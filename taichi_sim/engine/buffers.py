"""Arrays where kernels can reach them: NumPy's own on the CPU, Taichi's on a GPU."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import device_array
from taichi_sim.engine.runtime import Runtime
from taichi_sim.errors import InputError

_TYPES = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32}
MOST_ROWS = 2**28
_ALIGNMENT = 64
"""Bytes. A node that straddles two cache lines is slow to add to."""
_APART = 128
"""Bytes between two worlds, so that their threads never write to one cache line."""


class Buffer:
    """For each world, `count` numbers or `count` vectors of `width` numbers. They start as zeros.

    What is read or written by world may be a PyTorch tensor, and then stays on a CUDA device.
    """

    def __init__(
        self, runtime: Runtime, count: int, dtype: Any, width: int = 1, worlds: int = 1
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.width = width
        self.on_host = runtime.device == "cpu"
        self.count, self.worlds = max(count, 1), worlds  # Taichi has no empty arrays
        row_bytes = width * self.dtype.itemsize
        self._rows = self.count + (worlds > 1) * math.ceil(_APART / row_bytes)
        self.stride = self._rows * (worlds > 1)
        """From a row of one world to that of the next. All worlds share a buffer of one."""
        count = worlds * self._rows
        size = worlds * self._rows * row_bytes
        if count >= MOST_ROWS or count * width >= 2**31:
            cause = f"{worlds:,} of this scene are more than one batch can index"
            raise InputError(cause, key="worlds", fix="Use fewer.")
        self.array: Any
        if self.on_host:
            raw = np.zeros(size + _ALIGNMENT, np.uint8)
            aligned = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(self.dtype)
            self.array = aligned.reshape(count, width) if width > 1 else aligned
        else:
            self.array = device_array(_TYPES[self.dtype.name], count, width)

    @classmethod
    def holding(
        cls, runtime: Runtime, values: Any, dtype: Any, width: int = 1, worlds: int = 1
    ) -> "Buffer":
        """With several `worlds`, those are the first axis of `values`."""
        values = np.reshape(values, (worlds, -1, width))
        buffer = cls(runtime, values.shape[1], dtype, width, worlds)
        whole = buffer.array if buffer.on_host else np.zeros(buffer._shape, dtype)
        whole.reshape(worlds, -1, width)[:, : values.shape[1]] = values
        if not buffer.on_host:
            buffer.array.from_numpy(whole)
        return buffer

    @classmethod
    def stacking(cls, runtime: Runtime, buffers: Sequence["Buffer"]) -> "Buffer":
        """Of one for each world."""
        values = np.stack([each.read_all() for each in buffers])
        return cls.holding(runtime, values, buffers[0].dtype, buffers[0].width, len(buffers))

    def read_all(self) -> np.ndarray:
        """On the CPU a view, which the next kernel may change. So too for `by_world`."""
        return self.array if self.on_host else self.array.to_numpy()

    def by_world(self) -> np.ndarray:
        return self.read_all().reshape(self.worlds, -1, *self._shape[1:])[:, : self.count]

    def read(self, start: int, like: Any) -> Any:
        """A copy of as many rows of each world as `like` has. Of vectors, as is `write`."""
        if self.on_host:
            return self.by_world()[:, start : start + like.shape[1]].copy()
        rows = like.new_empty(like.shape) if is_tensor(like) else np.empty(like.shape, self.dtype)
        count, flat = like.shape[1], rows.reshape(-1, self.width)
        _copier(self.dtype, self.width)(
            self.array, start, self._rows, flat, count, count, len(rows)
        )
        return rows

    def write(self, rows: Any) -> None:
        """Replace the first rows of each world."""
        if self.on_host:
            self.by_world()[:, : rows.shape[1]] = rows
        else:
            count, flat = rows.shape[1], rows.reshape(-1, self.width)
            _copier(self.dtype, self.width)(
                flat, 0, count, self.array, self._rows, count, len(rows)
            )

    def clear(self) -> None:
        self.array.fill(0)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.worlds * self._rows, self.width)[: 1 + (self.width > 1)]


def is_tensor(array: Any) -> bool:
    return hasattr(array, "new_empty")


def on_host(array: Any) -> np.ndarray:
    return array.detach().cpu().numpy() if is_tensor(array) else array


def like(given: Any, array: Any) -> Any:
    """A copy of `array` of the kind, the precision and the device of `given`."""
    return given.new_tensor(array) if is_tensor(given) else np.array(array, given.dtype)


@cache
def _copier(dtype: np.dtype, width: int) -> Callable:
    rows: Any = ti.types.ndarray(
        ti.types.vector(width, _TYPES[dtype.name]), ndim=1, needs_grad=False
    )

    @ti.kernel
    def copy(
        source: rows,
        start: ti.i32,
        source_stride: ti.i32,
        target: rows,
        target_stride: ti.i32,
        count: ti.i32,
        worlds: ti.i32,
    ):
        for world, row in ti.ndrange(worlds, count):
            target[world * target_stride + row] = source[world * source_stride + start + row]

    return copy


Buffers = dict[str, Buffer]


class Shape(NamedTuple):
    """The arguments of a `Buffer`."""

    rows: int
    dtype: Any
    width: int = 1
