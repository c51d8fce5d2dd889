"""Linear solves on a GPU: conjugate gradients, with a block Jacobi preconditioner by node."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref, assign, element
from taichi_sim.backend.law import law
from taichi_sim.backend.records import Record, Row
from taichi_sim.backend.runtime import PRECISIONS
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, absolute, maximum, select
from taichi_sim.solvers.linear.matrices import BlockMatrix, Descent, LinearSolver

ROUNDS = 16
"""The iterations between two tests of the residual on the device."""
ACCURACY, GAIN, RESTARTS = 1e-7, 1e-4, 6
"""The relative residual of a full solve, the least of one CG run, and the most runs."""
LEAST_PIVOT = 1e-6
"""The smallest pivot of a node's block, over its diagonal entry. Rounding decides below that."""
FIT, NEXT_FIT, FIRST_FIT, CURVATURE, TAKEN, CONVERGED, NEGATIVE = _SCALARS = range(7)
"""Indices of the scalars on the device: r·z now, next and at first, pᵀAp, the iterations so far, 1
once they have converged, and -pᵀAp if that is positive."""
_NODE = Record(inverse=(3, 3), free=(3,), diagonal=(), model_diagonal=(), r=(3,), z=(3,))
"""A node's preconditioner and mask, its `diagonal` in the matrix and in the preconditioner's model,
and its residual without and with the preconditioner."""


class ConjugateGradients(LinearSolver):
    def __init__(self) -> None:
        self._expected = ROUNDS
        """The iterations to launch before waiting for the device, from those of the last run.
        The device stops by itself, so they change no result."""

    def descend(
        self,
        matrix: BlockMatrix,
        convex: Callable[[], BlockMatrix],
        right: np.ndarray,
        tolerance: Callable[[float], float],
    ) -> Descent | None:
        return self._run(matrix, convex(), right, stops=True)[0]

    def solve(self, matrix: BlockMatrix, right: np.ndarray) -> np.ndarray | None:
        """Each run starts from the true residual, which wins back what f32 loses."""
        x, residual, wanted = np.zeros(right.shape), right, 0.0
        for restart in range(RESTARTS + 1):
            enough = ACCURACY * wanted if restart < RESTARTS else math.inf
            found, size = self._run(matrix, matrix, residual, stops=False, enough=enough)
            if not found:
                return None
            if size <= enough:
                break
            x, wanted = x + found.step, wanted or size
            residual = right - matrix @ x
        return x if size <= 10 * GAIN * wanted else None

    def _run(
        self,
        matrix: BlockMatrix,
        model: BlockMatrix,
        right: np.ndarray,
        stops: bool,
        enough: float = 0.0,
    ) -> tuple[Descent | None, float]:
        """Runs CG once, unless the size of the right side is `enough`. Returns that size too.

        The right side is scaled to suit f32. All that the host needs comes back in one copy.
        """
        runtime, count, scale = matrix.runtime, len(right), np.abs(right * matrix.free).max()
        if not 0 < scale < math.inf:
            return Descent(0 * right) if scale == 0 else None, scale
        own = {"free": matrix.free, "diagonal": matrix.diagonal, "model_diagonal": model.diagonal}
        rows = _NODE.pack(count, float, r=right * matrix.free / scale, **own)
        nodes = Buffer.holding(runtime, rows, runtime.dtype, _NODE.size)
        results, image = (Buffer(runtime, 6 * count + len(_SCALARS), runtime.dtype) for _ in "ri")
        given = {"nodes": nodes.array, "results": results.array, "image": image.array}
        given |= {"count": count, "stops": stops, "enough": min(enough / scale, 1e15) ** 2}
        for _, blocks in model.parts:
            _kernel(_add_blocks, runtime.precision)(given | {"blocks": blocks.array})
        _kernel(_begin, runtime.precision)(given)
        done, rounds, most = 0, self._expected, 60 * count + 1000
        while done < most:
            for _ in range(min(rounds, most - done)):
                matrix.add_product(results.array, image.array)
                _kernel(_iterate, runtime.precision)(given)
            found = results.read_all().astype(float)
            if not np.isfinite(scalars := found[6 * count :]).all():
                return None, math.nan
            done += rounds
            if scalars[CONVERGED] or scalars[NEGATIVE]:
                if scalars[TAKEN]:
                    self._expected = ROUNDS * (int(scalars[TAKEN]) // ROUNDS * 5 // 4 + 1)
                break
            rounds = ROUNDS * (done // ROUNDS // 2 or 1)
        direction, step = scale * found[: 6 * count].reshape(2, count, 3)
        size = scale * scalars[FIRST_FIT] ** 0.5
        if not scalars[NEGATIVE]:
            return Descent(step), size
        return Descent(step, direction * min(scalars[FIT] / scalars[NEGATIVE], 1)), size


class _Arrays(Arguments):
    """`results` holds the direction of search, then the solution, and then the scalars."""

    results: Any
    count: Any

    def scalar(self, index: int) -> Any:
        return element(self.results, 6 * self.count + index)


@cache
def _kernel(body: Any, precision: str) -> Callable:
    real = PRECISIONS[precision]
    arrays = ("results", "image", *["blocks"] * (body is _add_blocks))
    types = dict.fromkeys(arrays, array_of(real)) | {"nodes": array_of(real, _NODE), "enough": real}
    return make_kernel("conjugate", types | integers("count", "stops"), _Arrays, body, real=real)


@ti.func
def _add_blocks(given: Ref):
    """Sums the halves of the diagonal's blocks, in the place of their inverses."""
    for node in range(given.count):
        half = ti.Matrix.rows([_at(given.blocks, 3 * node + i) for i in ti.static(range(3))])
        Row(_NODE, given.nodes, node).add(inverse=half + half.transpose())


@law
def _positive_inverse(block: Matrix, shift: Scalar, free: Vector) -> Matrix:
    """Returns the inverse of a block's free DOFs, from L D Lᵀ with the pivots D made positive."""
    both, unit = np.outer(free, free), np.eye(3)
    rest = both * (block + shift * unit) + np.diag(1 - free)
    floors, eliminated, inverse = LEAST_PIVOT * np.abs(np.diag(rest)) + 1e-30, unit, 0 * unit
    for at in range(3):
        size = maximum(absolute(rest[at, at]), floors[at])
        inverse = inverse + np.outer(eliminated[at], eliminated[at] / size)
        factors = (
            rest[at] * (np.arange(3.0) > at).astype(float) / select(rest[at, at] < 0, -size, size)
        )
        eliminated = eliminated - np.outer(factors, eliminated[at])
        rest = rest - np.outer(factors, rest[at])
    return both * inverse


@ti.func
def _begin(given: Ref):
    for node in range(given.count):
        own = Row(_NODE, given.nodes, node)
        inverse = _positive_inverse(own.inverse, own.model_diagonal, own.free)
        own.write(inverse=inverse)
        smoothed = inverse @ own.r
        for i in ti.static(range(3)):
            given.results[3 * node + i] = smoothed[i]
        ti.atomic_add(given.scalar(FIRST_FIT), own.r.dot(smoothed))
    for _ in range(1):
        assign(given.scalar(FIT), given.scalar(FIRST_FIT))
        if given.scalar(FIT) <= given.enough:
            assign(given.scalar(CONVERGED), 1.0)


@ti.func
def _iterate(given: Ref):
    """Ends an iteration, once `image` holds the blocks' product with the direction."""
    for node in range(given.count):
        ti.atomic_add(given.scalar(CURVATURE), _at(given.results, node).dot(_image(given, node)))
    for node in range(given.count):
        own, length = Row(_NODE, given.nodes, node), _ratio(given, FIT, CURVATURE)
        residual = own.r - length * _image(given, node)
        smoothed = own.inverse @ residual
        own.write(r=residual, z=smoothed)
        ti.atomic_add(given.scalar(NEXT_FIT), residual.dot(smoothed))
        for i in ti.static(range(3)):
            solution = 3 * (given.count + node) + i
            given.results[solution] = given.results[solution] + length * given.results[3 * node + i]
    for node in range(given.count):
        kept, smoothed = _ratio(given, NEXT_FIT, FIT), Row(_NODE, given.nodes, node).z
        for i in ti.static(range(3)):
            given.image[3 * node + i] = 0.0
            if _goes_on(given):
                given.results[3 * node + i] = smoothed[i] + kept * given.results[3 * node + i]
    for _ in range(1):
        if _goes_on(given):
            assign(given.scalar(TAKEN), given.scalar(TAKEN) + 1.0)
        elif _is_open(given) and given.scalar(CURVATURE) < 0:
            assign(given.scalar(NEGATIVE), -given.scalar(CURVATURE))
        is_due = int(given.scalar(TAKEN)) % ROUNDS == 0
        if given.scalar(NEXT_FIT) <= given.scalar(FIRST_FIT) * (GAIN**2 if is_due else GAIN**4):
            assign(given.scalar(CONVERGED), 1.0)
        assign(given.scalar(FIT), given.scalar(NEXT_FIT))
        assign(given.scalar(NEXT_FIT), 0.0)
        assign(given.scalar(CURVATURE), 0.0)


@ti.func
def _at(vector: Ref, node: Index):
    return ti.Vector([vector[3 * node + i] for i in ti.static(range(3))])


@ti.func
def _image(given: Ref, node: Index):
    own = Row(_NODE, given.nodes, node)
    return own.free * (_at(given.image, node) + own.diagonal * _at(given.results, node))


@ti.func
def _is_open(given: Ref):
    return given.scalar(CONVERGED) == 0


@ti.func
def _goes_on(given: Ref):
    """Whether CG has neither converged nor stopped at negative curvature."""
    return _is_open(given) and not (given.stops and given.scalar(CURVATURE) <= 0)


@ti.func
def _ratio(given: Ref, above: Index, below: Index):
    ratio = 0.0
    if _goes_on(given):
        ratio = given.scalar(above) / given.scalar(below)
    return ratio
