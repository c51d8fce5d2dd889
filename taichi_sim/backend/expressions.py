"""Helpers that emit Taichi expressions from plain Python. They use Taichi's internals.

A Python function that a kernel calls runs once, while the kernel is traced, and can emit code.
"""

from typing import Any

import numpy as np
import taichi as ti
from taichi.lang import impl, matrix
from taichi.lang.expr import Expr

from taichi_sim.backend.frontend import runs_natively

Index = ti.i32
"""Annotates an integer argument of a `ti.func`."""
Ref = ti.template()
"""Annotates any other argument of a `ti.func`: it is passed by reference."""


class Traced:
    """A Python object that a kernel may hold in a local variable."""

    _data_oriented = True


class Arguments(Traced):
    """A kernel's arguments, as attributes."""

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)


class Flat(Traced):
    """The numbers of an array whose elements are vectors of `width`, one after another."""

    def __init__(self, array: Any, width: int = 1) -> None:
        self._array, self._width = array, width

    @property
    def start(self) -> Any:
        return element(self._array, 0)

    def __getitem__(self, index: Any) -> Any:
        if self._width == 1:
            return element(self._array, index)
        if runs_natively():  # There an index within a vector is only an offset to its address.
            return element(self.start, named(index))
        row = named((index := named(index)) // self._width)
        return element(element(self._array, row), index - row * self._width)


def named(value: Any) -> Any:
    """Evaluates an expression once, into a local variable. Otherwise each use would repeat it."""
    return impl.expr_init(value)


def shared(value: Any) -> Any:
    """Returns `named(value)`, or `value` itself if it costs nothing to repeat."""
    return named(value) if isinstance(value, Expr) and not value.ptr.is_lvalue() else value


def together(*values: Any) -> tuple:
    """Returns its arguments as a tuple. A kernel can unpack `*values` in a call, not in a tuple."""
    return values


def element(array: Any, *index: Any) -> Any:
    return impl.subscript(None, array, *index)


def assign(target: Any, value: Any) -> None:
    target._assign(value)


def accumulate(target: Any, value: Any, atomic: bool) -> None:
    if atomic:
        ti.atomic_add(target, value)
    else:
        assign(target, target + value)


@ti.func
def branch(condition: Index, body: Ref):
    """Emits an `if` in the kernel, from plain Python that is being traced."""
    if condition:
        body()  # type: ignore[misc]


def entries(value: Any) -> np.ndarray:
    """Returns the scalar expressions of a scalar, vector or matrix, as an array of objects."""
    if not isinstance(value, Expr):
        return np.array(value, dtype=object)
    return parts_of(named(value))


def parts_of(value: Any) -> np.ndarray:
    """Returns the `entries` of a value that is already in a variable and will not change."""
    scalars = np.empty(value.get_shape() if value.is_tensor() else (), dtype=object)
    for index in np.ndindex(scalars.shape):
        scalars[index] = element(value, *index) if index else value
    return scalars


def assemble(scalars: np.ndarray) -> Any:
    """Builds a scalar, vector or matrix variable from its scalars: the inverse of `entries`."""
    return named(joined(scalars))


def joined(scalars: np.ndarray) -> Any:
    """Builds the same value as `assemble` but stores it in no variable, for a single use."""
    return matrix.make_matrix(scalars.tolist()) if scalars.ndim else scalars.item()
