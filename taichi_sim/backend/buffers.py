"""Arrays that kernels can read and write: NumPy arrays on the CPU, Taichi ndarrays on a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import taichi as ti

from taichi_sim.backend import cuda
from taichi_sim.backend.frontend import device_address, device_array
from taichi_sim.backend.runtime import Runtime
from taichi_sim.errors import InputError

_TYPES = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32}
MAX_ROWS = 2**28
_ALIGNMENT = 64
"""The alignment of host arrays [bytes]. A node that straddles two cache lines is slow to add to."""
_APART = 128
"""The padding between two worlds [bytes], so that their threads never write to one cache line."""
_PLAIN_COPY = 2**18
"""Up to this many bytes of one world are copied to the host on CUDA, in place of the kernel
launches that would keep them on the card and pick out their fields."""


class Buffer:
    """A zero-initialised array with `count` rows for each world. A row has `width` numbers.

    `read` and `write` also take other buffers and PyTorch tensors, whose data stays on the device.
    """

    def __init__(
        self, runtime: Runtime, count: int, dtype: Any, width: int = 1, worlds: int = 1
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.width = width
        self._runtime, self.on_host = runtime, runtime.device == "cpu"
        self._on_cuda = runtime.device == "cuda"
        self.count, self.worlds = max(count, 1), worlds  # Taichi has no empty arrays
        row_bytes = width * self.dtype.itemsize
        self._rows = self.count + (worlds > 1) * math.ceil(_APART / row_bytes)
        self.stride = self._rows * (worlds > 1)
        """The offset between worlds, in rows. It is 0 in a one-world buffer, which all share."""
        count = worlds * self._rows
        size = worlds * self._rows * row_bytes
        if count >= MAX_ROWS or count * width >= 2**31:
            cause = f"{worlds:,} of this scene are more than one batch can index"
            raise InputError(cause, key="worlds", fix="Use fewer.")
        self.array: Any
        if self.on_host:
            raw = np.zeros(size + _ALIGNMENT, np.uint8)
            aligned = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(self.dtype)
            self.array = aligned.reshape(count, width) if width > 1 else aligned
        else:
            with _explaining_lack_of_memory(size):
                self.array = device_array(_TYPES[self.dtype.name], count, width)

    @classmethod
    def holding(
        cls, runtime: Runtime, values: Any, dtype: Any, width: int = 1, worlds: int = 1
    ) -> "Buffer":
        """Returns a buffer of `values`, whose first axis is the world if there are several."""
        values = np.reshape(values, (worlds, -1, width))
        buffer = cls(runtime, values.shape[1], dtype, width, worlds)
        whole = buffer.array if buffer.on_host else np.zeros(buffer._shape, dtype)
        whole.reshape(worlds, -1, width)[:, : values.shape[1]] = values
        if buffer._on_cuda:
            cuda.upload(whole, buffer._address())
        elif not buffer.on_host:
            buffer.array.from_numpy(whole)
        return buffer

    @classmethod
    def stacking(cls, runtime: Runtime, buffers: Sequence["Buffer"]) -> "Buffer":
        """Returns a buffer of several worlds, made from one buffer for each."""
        values = np.stack([each.read_all() for each in buffers])
        return cls.holding(runtime, values, buffers[0].dtype, buffers[0].width, len(buffers))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled buffer lies on the host, since a runtime belongs to one process."""
        own = {"array": self.read_all(), "on_host": True, "_on_cuda": False, "_runtime": None}
        return {name: each for name, each in vars(self).items() if name != "flat"} | own

    def read_all(self) -> np.ndarray:
        """Returns all rows. On the CPU this and `by_world` are views, which kernels may change."""
        if not self.on_host:
            self._runtime.require_alive()
        if self._on_cuda:
            cuda.download(self._address(), whole := np.empty(self._shape, self.dtype))
            return whole
        return self.array if self.on_host else self.array.to_numpy()

    @cached_property
    def flat(self) -> Any:
        """Its numbers as a kernel's array of scalars. On a GPU its rows must be scalars."""
        return self.array.reshape(-1) if self.on_host else self.array

    def in_vectors_of(self, width: int) -> Any:
        """Returns it as a kernel's array. On the CPU a row may be several of those vectors."""
        return self.array if width == self.width else self.array.reshape(-1, width)

    def by_world(self) -> np.ndarray:
        return self.read_all().reshape(self.worlds, -1, *self._shape[1:])[:, : self.count]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.worlds, self.count, self.width

    def read(self, start: int, like: Any) -> Any:
        """Copies out as many rows per world as `like` has, to a tensor if that is one, and else
        to an array or, on a GPU, mostly a buffer. Like `write`, it needs vector rows."""
        count = like.shape[1]
        if self.on_host:
            return self.by_world()[:, start : start + count].copy()
        row_bytes = self.width * self.dtype.itemsize
        if self._is_one_cuda_world and not is_tensor(like) and count * row_bytes <= _PLAIN_COPY:
            copied = np.empty(like.shape, self.dtype)
            cuda.download(self._address() + start * row_bytes, copied)
            return copied
        rows = (
            like.new_empty(like.shape)
            if is_tensor(like)
            else Buffer(self._runtime, count, self.dtype, self.width, self.worlds)
        )
        _copier(self.dtype, self.width)(
            self.array, start, self._rows, *_flat(rows), count, self.worlds
        )
        return rows

    def write(self, rows: Any) -> None:
        """Overwrites the first rows of each world."""
        if self.on_host:
            self.by_world()[:, : rows.shape[1]] = rows
            return
        if self._is_one_cuda_world and isinstance(rows, np.ndarray):
            assert rows.shape[1] <= self.count
            cuda.upload(np.ascontiguousarray(rows, self.dtype), self._address())
            return
        if getattr(rows, "on_host", isinstance(rows, np.ndarray)):
            rows = Buffer.holding(self._runtime, on_host(rows), self.dtype, self.width, self.worlds)
        source, stride = _flat(rows)
        _copier(self.dtype, self.width)(
            source, 0, stride, self.array, self._rows, rows.shape[1], self.worlds
        )

    def move_to_host(self) -> None:
        """Frees the device's memory. The buffer can then still be read, or written to another."""
        if not self.on_host:
            self.array, self.on_host, self._on_cuda = self.read_all(), True, False

    def gather(self, start: int, count: int, stride: int, size: int) -> np.ndarray:
        """Returns, flat, `count` runs of `size` numbers from each world. They lie `stride` numbers
        apart, from the number `start` on."""
        flat = Buffer(self._runtime, self.worlds * count * size, self.dtype)
        self._strided(flat, start, count, stride, size, is_adding=False)
        return flat.read_all()[: self.worlds * count * size]

    def scatter_add(
        self, start: int, count: int, stride: int, size: int, values: np.ndarray
    ) -> None:
        """Adds `values` to the numbers that `gather` reads."""
        self._strided(
            Buffer.holding(self._runtime, values, self.dtype),
            start,
            count,
            stride,
            size,
            is_adding=True,
        )

    def clear(self) -> None:
        if self.on_host:
            self.array.fill(0)
        elif self._on_cuda:
            cuda.clear(self._address(), math.prod(self._shape) * self.dtype.itemsize)
        else:
            _clearer(self.dtype, self.width)(self.array)

    def _strided(self, flat: "Buffer", *place: int, is_adding: bool) -> None:
        self._runtime.require_alive()
        kernel = _strider(self.dtype, self.width)
        kernel(self.array, flat.array, *place, self._rows * self.width, self.worlds, is_adding)

    @property
    def _is_one_cuda_world(self) -> bool:
        return self._on_cuda and self.worlds == 1

    def _address(self) -> int:
        return device_address(self.array)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.worlds * self._rows, self.width)[: 1 + (self.width > 1)]


@contextmanager
def _explaining_lack_of_memory(size: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "memory" not in str(error).lower():
            raise
        cause = f"the GPU has no room for another {size / 1e6:,.0f} MB"
        fix = "Free its memory, use fewer points or worlds, or use cpu."
        raise InputError(cause, key="device", fix=fix) from None


def is_tensor(array: Any) -> bool:
    return hasattr(array, "new_empty")


def on_host(array: Any) -> np.ndarray:
    if isinstance(array, Buffer):
        return np.ascontiguousarray(array.by_world())
    return array.detach().cpu().numpy() if is_tensor(array) else array


def editable(array: Any) -> Any:
    """Returns a copy that can be written to: a tensor of a tensor, and else a NumPy array."""
    return array.clone() if is_tensor(array) else np.array(on_host(array))


def like(given: Any, array: Any) -> Any:
    """Returns a copy of `array` with the array type, the precision and the device of `given`."""
    return given.new_tensor(array) if is_tensor(given) else np.array(array, given.dtype)


def _flat(rows: Any) -> tuple[Any, int]:
    """Returns a buffer's or a tensor's rows as a kernel takes them, and the rows between worlds."""
    if isinstance(rows, Buffer):
        return rows.array, rows.stride
    return rows.reshape(-1, rows.shape[2]), rows.shape[1]


@cache
def _strider(dtype: np.dtype, width: int) -> Callable:
    vectors: Any = ti.types.ndarray(ti.types.vector(width, _TYPES[dtype.name]), ndim=1)
    scalars: Any = ti.types.ndarray(_TYPES[dtype.name], ndim=1)

    @ti.kernel
    def move(
        rows: vectors,
        flat: scalars,
        start: ti.i32,
        count: ti.i32,
        stride: ti.i32,
        size: ti.i32,
        world_stride: ti.i32,
        worlds: ti.i32,
        is_adding: ti.i32,
    ):
        for index in range(worlds * count * size):
            entry = index // size
            at = entry // count * world_stride + start + entry % count * stride + index % size
            if is_adding:
                rows[at // width][at % width] = rows[at // width][at % width] + flat[index]
            else:
                flat[index] = rows[at // width][at % width]

    return move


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


@cache
def _clearer(dtype: np.dtype, width: int) -> Callable:
    """Returns a kernel that zeroes an array. Taichi's `fill` recompiles in each call on vectors."""
    scalar = _TYPES[dtype.name]
    rows: Any = ti.types.ndarray(ti.types.vector(width, scalar) if width > 1 else scalar, ndim=1)

    @ti.kernel
    def clear(target: rows):
        for row in target:
            target[row] = 0

    return clear


Buffers = dict[str, Buffer]


class Shape(NamedTuple):
    """The size and the type of a `Buffer` that is yet to be allocated."""

    rows: int
    dtype: Any
    width: int = 1
