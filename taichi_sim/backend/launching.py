"""Launching a kernel through Taichi's own runtime, as on a GPU."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl, matrix
from taichi.lang.util import to_numpy_type

from taichi_sim.backend.frontend import config, is_array_type

PACKED = "packed"
"""The name of the struct that holds the plain arguments of a kernel that has too many."""


class TaichiLaunch:
    """Launches a traced kernel in a tenth of the time of Taichi's wrapper, and never on a Tape."""

    def __init__(self, traced: Any, types: Mapping[str, Any]) -> None:
        self._traced, self._program = traced, impl.get_runtime()
        prog = self._program.prog
        self._compiled = prog.compile_kernel(prog.config(), prog.get_device_caps(), traced)
        self._types, self._context = types, None
        self._keeps_context = config().arch != ti.cuda
        """Whether arguments stay set. A launch on CUDA leaves its context pointing to the card."""
        self._setters = list[tuple]()
        for index, (name, kind) in enumerate(types.items()):
            members = enumerate(kind.members.items()) if name == PACKED else ()
            places: list[tuple] = [(key, (index, at), own) for at, (key, own) in members]
            self._setters += [
                (key, partial(_setter(own, len(at) > 1), at))
                for key, at, own in places or [(name, (index,), kind)]
            ]

    def __call__(self, values: Mapping[str, Any]) -> None:
        context = self._context or self._traced.make_launch_context()
        if not self._context:
            self._changes = Changes(self._types)
        self._changes.set(values, self._setters, context)
        self._program.prog.launch_kernel(self._compiled, context)
        self._context = context if self._keeps_context else None


class Changes:
    """Sets the arguments that differ from those of the last launch. It keeps no array alive."""

    def __init__(self, types: Mapping[str, Any]) -> None:
        self._arrays = {name for name, kind in types.items() if is_array_type(kind)}
        self._last: dict[str, Any] = {}

    def set(self, values: Mapping[str, Any], setters: Sequence[tuple], *given: Any) -> None:
        """Calls `setter(*given, value)` for each (name, setter) whose value is new."""
        for name, setter in setters:
            value, last = values[name], self._last.get(name)
            kept: Any
            if name in self._arrays:
                is_same, kept = last is not None and last() is value, weakref.ref(value)
            else:
                kept = value if isinstance(value, int) else None
                is_same = last is not None and last == kept
            if not is_same:
                self._last[name] = None  # An interrupt must not leave an old address in force.
                setter(*given, value)
                self._last[name] = kept


def scalar_dtype(kind: Any) -> np.dtype:
    """Returns the type of the numbers in an array argument, whose rows may be vectors."""
    return np.dtype(to_numpy_type(getattr(kind.dtype, "dtype", kind.dtype)))


def _setter(kind: Any, in_struct: bool) -> Callable[[tuple, Any, Any], None]:
    if is_array_type(kind):
        dtype = scalar_dtype(kind)

        def set_array(index: tuple, context: Any, array: Any) -> None:
            if not isinstance(array, np.ndarray):
                return context.set_arg_ndarray(index, array.arr)
            assert array.dtype == dtype and array.flags.c_contiguous
            return context.set_arg_external_array_with_shape(
                index, array.ctypes.data, array.nbytes, array.shape[:1], 0
            )

        return set_array
    if isinstance(kind, matrix.MatrixType):
        set_part = _setter(kind.dtype, in_struct=True)

        def set_parts(index: tuple, context: Any, parts: Any) -> None:
            for at, part in enumerate(np.ravel(parts).tolist()):
                set_part((*index, at), context, part)

        return set_parts
    number: type = int if kind == ti.i32 else float
    method = f"set_{'struct_' * in_struct}arg_{number.__name__}"
    return lambda index, context, value: getattr(context, method)(index, number(value))
