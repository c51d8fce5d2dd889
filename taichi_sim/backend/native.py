"""Launching a kernel's machine code on the CPU, without Taichi's runtime.

The structures here mirror those of Taichi 1.7.4 on x86-64 Linux. A kernel is a list of tasks.
One with a parallel loop only describes that loop, and Python's threads then run its parts.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang.matrix import MatrixType
from taichi.lang.util import to_numpy_type

from taichi_sim.backend.code_generation import Library, object_file
from taichi_sim.backend.frontend import config, is_array_type, program
from taichi_sim.backend.launching import PACKED, Changes, scalar_dtype

_TEMPORARIES = 2**20
"""The bytes in which Taichi passes values from one task to the next."""
_SUPPORT = """
define void @describe(ptr %loop, i32 %parts, i32 %threads, ptr %closure, ptr %part) {
  call void @llvm.memcpy.p0.p0.i64(ptr %loop, ptr %closure, i64 56, i1 false)
  %part_at = getelementptr i8, ptr %loop, i64 56
  store ptr %part, ptr %part_at
  %parts_at = getelementptr i8, ptr %loop, i64 64
  store i32 %parts, ptr %parts_at
  %threads_at = getelementptr i8, ptr %loop, i64 68
  store i32 %threads, ptr %threads_at
  ret void
}

define void @call(ptr %function, ptr %context, i32 %thread, i32 %index) {
  %usual = alloca i32
  %flushing = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %usual)
  %mode = load i32, ptr %usual
  %own = or i32 %mode, 32768
  store i32 %own, ptr %flushing
  call void @llvm.x86.sse.ldmxcsr(ptr %flushing)
  call void %function(ptr %context, i32 %thread, i32 %index)
  call void @llvm.x86.sse.ldmxcsr(ptr %usual)
  ret void
}
"""
"""`describe` fills a `_RangeFor`. `call` flushes subnormal numbers to zero as Taichi's threads do,
whichever thread calls it."""


class _RangeFor(ctypes.Structure):
    _fields_ = (
        ("closure", ctypes.c_uint64 * 7),
        ("part", ctypes.c_void_p),
        ("parts", ctypes.c_int32),
        ("threads", ctypes.c_int32),
    )


class _LlvmRuntime(ctypes.Structure):
    _fields_ = (
        ("memory_and_fields", ctypes.c_void_p * (11 + 2 * 512)),
        ("thread_pool", ctypes.c_void_p),
        ("parallel_for", ctypes.c_void_p),
        ("sparse_lists", ctypes.c_void_p * (3 * 1024)),
        ("temporaries", ctypes.c_void_p),
    )


class _RuntimeContext(ctypes.Structure):
    _fields_ = (
        ("arguments", ctypes.c_void_p),
        ("runtime", ctypes.c_void_p),
        ("thread", ctypes.c_int32),
        ("results", ctypes.c_void_p),
    )


class _Array(ctypes.Structure):
    _fields_ = (("length", ctypes.c_int32), ("address", ctypes.c_void_p))


class KernelContext:
    """What a kernel's functions are called with: its arguments, which have these `types`."""

    def __init__(self, types: Mapping[str, Any], runtime: _LlvmRuntime | None = None) -> None:
        self._arguments = _structure(types)()
        self._setters, self._changes = list(_setters(self._arguments, types)), Changes(types)
        self._whole = _RuntimeContext(
            ctypes.addressof(self._arguments), ctypes.addressof(runtime) if runtime else None
        )
        self.address = ctypes.addressof(self._whole)

    def fill(self, values: Mapping[str, Any]) -> None:
        """Sets the arguments. Its arrays are NumPy's, and the caller keeps them alive."""
        self._changes.set(values, self._setters)


class NativeLaunch:
    """Launches a kernel whose arguments have these `types`."""

    def __init__(self, code: bytes, types: Mapping[str, Any]) -> None:
        self._library, self._lock = Library(code), threading.Lock()
        self._tasks = self._library.tasks()
        self._loop, self._temporaries = _RangeFor(), np.zeros(_TEMPORARIES, np.uint8)
        self._runtime = _LlvmRuntime(
            thread_pool=ctypes.addressof(self._loop),
            parallel_for=_support().address("describe"),
            temporaries=self._temporaries.ctypes.data,
        )
        self._context = KernelContext(types, self._runtime)
        number, pointer = ctypes.c_int32, ctypes.c_void_p
        signature = ctypes.CFUNCTYPE(None, pointer, pointer, number, number)
        self._call = signature(_support().address("call"))

    def __call__(self, values: Mapping[str, Any]) -> None:
        with self._lock:
            self._context.fill(values)
            for task in self._tasks:
                self._loop.parts = 0
                self._call(task, self._context.address, 0, 0)
                if self._loop.parts > 0:
                    self._run_loop(values)

    def _run_loop(self, values: Mapping[str, Any]) -> None:
        """A helper holds `values`, so that their memory outlives it even after a second Ctrl-C."""
        loop, unclaimed = self._loop, iter(range(self._loop.parts))

        def work(thread: int, _: Any = values) -> None:
            for index in unclaimed:
                self._call(loop.part, ctypes.addressof(loop), thread, index)

        helpers = []
        try:
            with suppress(RuntimeError):  # Python starts none once its main thread has ended.
                for thread in range(1, min(loop.threads, loop.parts)):
                    helpers.append(_helpers(program()).submit(work, thread))
            work(0)
        finally:
            if working := [each for each in helpers if not each.cancel()]:
                wait(working)


@cache
def _support() -> Library:
    return Library(object_file(_SUPPORT))


@lru_cache(maxsize=1)
def _helpers(running: Any) -> ThreadPoolExecutor:
    """Returns the threads beside the caller's. Each start of Taichi sets their number anew."""
    return ThreadPoolExecutor(config().cpu_max_num_threads - 1, "taichi-sim")


def _structure(types: Mapping[str, Any]) -> Any:
    fields = [
        (name, _structure(k.members) if name == PACKED else _c_type(k)) for name, k in types.items()
    ]
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})


def _c_type(kind: Any) -> Any:
    if is_array_type(kind):
        assert kind.ndim == 1
        return _Array
    if isinstance(kind, MatrixType):
        return _c_type(kind.dtype) * (kind.n * kind.m)
    return np.ctypeslib.as_ctypes_type(to_numpy_type(kind))


def _setters(arguments: Any, types: Mapping[str, Any]) -> Iterator[tuple[str, Callable]]:
    for name, kind in types.items():
        if name == PACKED:
            yield from _setters(getattr(arguments, name), kind.members)
        elif is_array_type(kind):
            yield name, _array_setter(getattr(arguments, name), kind)
        else:
            yield name, _number_setter(arguments, name, kind)


def _array_setter(place: _Array, kind: Any) -> Callable[[Any], None]:
    dtype = scalar_dtype(kind)

    def set_array(array: np.ndarray) -> None:
        assert array.dtype == dtype and array.flags.c_contiguous
        place.length, place.address = len(array), array.ctypes.data

    return set_array


def _number_setter(arguments: Any, name: str, kind: Any) -> Callable[[Any], None]:
    if isinstance(kind, MatrixType):
        parts = np.ctypeslib.as_array(getattr(arguments, name))
        return lambda value: parts.__setitem__(..., np.ravel(value))
    number: type = int if kind == ti.i32 else float
    return lambda value: setattr(arguments, name, number(value))
