"""Real vector instructions on the CPU. This uses Taichi's internals.

Taichi splits every vector into scalars, and LLVM cannot join them again, since any store might
change an array's address. That pass can be turned off, but then only plain arithmetic on reals
compiles, and vectors of booleans come out wrong. So we do the splitting ourselves while a kernel is
traced, for all but such arithmetic on vectors that fill a register.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import taichi as ti
from taichi._lib import core
from taichi.lang import ops
from taichi.lang.expr import Expr

from taichi_sim.backend.expressions import Flat, assemble, assign, entries, joined, named, parts_of
from taichi_sim.backend.frontend import default_real, runs_natively
from taichi_sim.backend.intrinsics import call
from taichi_sim.backend.overriding import overridden

WIDTH = 8
"""The SIMD width: the number of lanes in a packet."""
_ROUNDS = {
    32: ((0, 1, 4, 3, 5, 2), (0, 2, 4, 3, 1, 5), (3, 1, 2, 0, 4, 5)),
    64: ((0, 1, 5, 3, 4, 2), (0, 4, 2, 3, 1, 5), (3, 1, 2, 0, 4, 5)),
}
"""How each round of `transposed` permutes the three bits of a row's index and those of a column's,
by the bits of a number. Each shuffle is then one instruction for each register."""
_WHOLE = (core.expr_add, core.expr_sub, core.expr_mul, core.expr_truediv, core.expr_sqrt)


def whole_packets(count: int) -> int:
    """Returns `count` rounded up to a multiple of WIDTH."""
    return count + -count % WIDTH


@contextmanager
def keeping_vectors() -> Iterator[None]:
    """Splits all but SIMD arithmetic into scalars, while a kernel is traced. An array's row is then
    loaded whole only if its size is a power of two: see `Row`."""
    operations: dict[str, Any] = {
        name: _splitting(getattr(ops, name))
        for name in ("_unary_operation", "_binary_operation", "_ternary_operation")
    }

    def cast(value: Any, dtype: Any, whole: Callable = ops.cast) -> Any:
        if not is_vector(value):
            return whole(value, dtype)
        return _by_entry(lambda each: whole(each, dtype), value)

    with overridden(ops, cast=cast, **operations), overridden(ti, cast=cast):
        yield


def _splitting(apply: Callable) -> Callable:
    def split(operation: Any, in_python: Any, *operands: Any) -> Any:
        tensors = list(filter(is_vector, operands))
        if not tensors or (operation in _WHOLE and all(map(_fills_a_register, tensors))):
            return apply(operation, in_python, *operands)
        return _by_entry(lambda *scalars: apply(operation, in_python, *scalars), *operands)

    return split


def is_vector(value: Any) -> bool:
    return isinstance(value, Expr) and value.is_tensor()


def _fills_a_register(value: Any) -> bool:
    is_real = value.element_type() in (ti.f32, ti.f64)
    return is_real and value.get_shape() in ((4,), (WIDTH,))


def _by_entry(function: Callable, *operands: Any) -> Any:
    arrays = np.broadcast_arrays(
        *(each.to_numpy() if isinstance(each, ti.Matrix) else entries(each) for each in operands)
    )
    results = np.empty(arrays[0].shape, dtype=object)
    for index in np.ndindex(results.shape):
        result = function(*(each.item(index) for each in arrays))
        is_truth = result.ptr.get_rvalue_type() == ti.u1
        results[index] = ops.cast(result, ti.i32) if is_truth else result
    return assemble(results)


def shuffles(bits: int) -> list[np.ndarray]:
    """Returns the flat source indices of each round of `transposed`, (WIDTH, WIDTH)."""
    places = np.arange(WIDTH**2).reshape([2] * 6)
    return [places.transpose(order).reshape(WIDTH, WIDTH) for order in _ROUNDS[bits]]


def transposed(vectors: Sequence[Any], zero: Any) -> list[Any]:
    """Transposes WIDTH vectors, in three rounds of two-input shuffles.

    LLVM would merge the rounds and move the numbers one by one. Adding a `zero` whose value it does
    not know prevents that. Each shuffle takes Taichi dozens of statements, and together they
    would be half of a kernel. So where we generate the machine code, a call stands for them.
    """
    if runs_natively():
        given = [each if is_vector(each) else spread(each) for each in vectors]
        found = [named(zero) for _ in vectors]
        call("transpose", given, found)
        return found
    rows = [named(each) if is_vector(each) else spread(each) for each in vectors]
    for places in (rounds := shuffles(64 if default_real() == ti.f64 else 32)):
        scalars = np.array([parts_of(row) for row in rows]).ravel()
        shuffled = (joined(scalars[own]) for own in places)
        rows = [named(row if places is rounds[-1] else row + zero) for row in shuffled]
    return rows


def load_lanes(numbers: Flat, at: Any) -> Any:
    """Returns WIDTH numbers from index `at` on. Taichi's own vectors must be aligned."""
    if not runs_natively():
        return assemble(np.array([numbers[at + lane] for lane in range(WIDTH)], dtype=object))
    call("load", [at], [numbers.start, found := spread(0.0)])
    return found


def store_lanes(numbers: Flat, at: Any, vector: Any) -> None:
    """Stores a vector where `load_lanes` finds it."""
    if runs_natively():
        call("store", [at, vector], [numbers.start])
        return
    for lane, part in enumerate(entries(vector)):
        assign(numbers[at + lane], part)


def prefetch(place: Any) -> None:
    """Starts to load the cache line of a reference, where we generate the machine code."""
    if runs_natively():
        call("prefetch", [], [place])


def spread(value: Any, width: int = WIDTH) -> Any:
    """Broadcasts one number to every lane of a vector."""
    return assemble(np.full(width, entries(value)))


def select_less(a: Any, b: Any, yes: Any, no: Any) -> Any:
    """Returns `yes` where a < b, else `no`, in one expression: no boolean vector reaches memory."""
    if not any(map(is_vector, (a, b, yes, no))):
        return ti.select(a < b, yes, no)
    a, b, yes, no = (each if is_vector(each) else spread(each) for each in (a, b, yes, no))
    return Expr(core.expr_select(Expr(core.expr_cmp_lt(a.ptr, b.ptr)).ptr, yes.ptr, no.ptr))


def folded(combine: Callable, value: Any) -> Any:
    """Reduces the lanes of a vector to one number with `combine`, by halves. A scalar is kept."""
    shift = WIDTH // 2 if is_vector(value) else 0
    while shift:
        value = named(value)
        value = combine(value, assemble(parts_of(value)[np.arange(WIDTH) ^ shift]))
        shift //= 2
    return named(entries(value).flat[0])
