"""Calls to the CUDA driver that Taichi does not offer: device queries and plain memory copies."""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from taichi_sim.errors import Error

_DEVICE = 0
"""The device's index. Taichi always takes the first that `CUDA_VISIBLE_DEVICES` leaves."""
_MULTIPROCESSOR_COUNT = 16


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, byref(name))
        raise Error(f"the CUDA driver answered {function} with {(name.value or b'').decode()}")


@cache
def _context() -> c_void_p:
    """Returns the device's primary context, which Taichi and PyTorch use too."""
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _DEVICE)
    return context


def _call_in_context(function: str, *arguments: Any) -> None:
    _call("cuCtxSetCurrent", _context())
    _call(function, *arguments)


@cache
def has_device() -> bool:
    """Whether a GPU is usable. Taichi's own probe prints an error given a driver and no card."""
    try:
        _call("cuInit", 0)
    except (OSError, Error):
        return False
    return True


def is_hidden() -> bool:
    """Whether the driver is there only under a name that Taichi does not try, as on WSL2."""
    return not _loads("libcuda.so") and _loads("libcuda.so.1")


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def device_name() -> str:
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), _DEVICE)
    return name.value.decode()


@cache
def memory_bytes() -> int:
    """Returns the GPU memory that was free at the first call. Asking keeps no context alive."""
    context, free, total = c_void_p(), c_size_t(), c_size_t()
    _call("cuDevicePrimaryCtxRetain", byref(context), _DEVICE)
    try:
        _call("cuCtxSetCurrent", context)
        _call("cuMemGetInfo_v2", byref(free), byref(total))
    finally:
        _call("cuDevicePrimaryCtxRelease_v2", _DEVICE)
    return free.value


@cache
def multiprocessors() -> int:
    count = ctypes.c_int()
    _call("cuDeviceGetAttribute", byref(count), _MULTIPROCESSOR_COUNT, _DEVICE)
    return count.value


def upload(source: np.ndarray, address: int) -> None:
    """Copies `source` to the device. It runs after the kernels launched so far, but unlike
    `download` it need not wait for them: the driver stages `source` before it returns.

    Taichi would copy a NumPy argument both ways, through memory that it allocates for that.
    """
    _call_in_context("cuMemcpyHtoDAsync_v2", c_void_p(address), *_memory_of(source), None)


def download(address: int, target: np.ndarray) -> None:
    start, size = _memory_of(target)
    _call_in_context("cuMemcpyDtoH_v2", start, c_void_p(address), size)


def clear(address: int, size: int) -> None:
    _call_in_context("cuMemsetD8_v2", c_void_p(address), 0, c_size_t(size))


def _memory_of(array: np.ndarray) -> tuple[c_void_p, c_size_t]:
    assert array.flags.c_contiguous
    return c_void_p(array.ctypes.data), c_size_t(array.nbytes)
