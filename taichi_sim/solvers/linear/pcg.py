"""Linear solves on a GPU: conjugate gradients, with a block Jacobi preconditioner by node."""

from collections.abc import Callable
from functools import cache

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref
from taichi_sim.backend.records import Record, Row
from taichi_sim.backend.runtime import PRECISIONS
from taichi_sim.solvers.linear.matrices import BlockMatrix, Descent, LinearSolver

ROUNDS = 16
"""The iterations between two tests of the residual on the device."""
ACCURACY, GAIN, RESTARTS = 1e-7, 1e-4, 6
"""The relative residual of a full solve, the least of one CG run, and the most runs."""
FIT, NEXT_FIT, CURVATURE, TAKEN, CONVERGED, NEGATIVE = range(6)
"""Indices of the scalars on the device: r·z, the next r·z, pᵀAp, the iterations so far, 1 once
they have converged, and -pᵀAp if that is positive."""
_NODE = Record(inverse=(3, 3), free=(3,), diagonal=(), **dict.fromkeys("xrz", (3,)))
"""A node's preconditioner and mask, and its solution, residual and preconditioned residual."""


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
        return self._run(matrix, _inverse_blocks(convex()), right, stops=True)

    def solve(self, matrix: BlockMatrix, right: np.ndarray) -> np.ndarray | None:
        """Each run starts from the true residual, which wins back what f32 loses."""
        inverses, x = _inverse_blocks(matrix), np.zeros(right.shape)
        wanted = _size(inverses, residual := right)
        for _ in range(RESTARTS):
            if _size(inverses, residual) <= ACCURACY * wanted:
                break
            if not (found := self._run(matrix, inverses, residual, stops=False)):
                return None
            x += found.step
            residual = right - matrix @ x
        return x if _size(inverses, residual) <= 10 * GAIN * wanted else None

    def _run(
        self, matrix: BlockMatrix, inverses: np.ndarray, right: np.ndarray, stops: bool
    ) -> Descent | None:
        """Runs CG once. The right side is scaled to a unit size, which suits f32."""
        runtime, count, size = matrix.runtime, len(right), _size(inverses, right)
        if not size > 0:
            return Descent(0 * right) if size == 0 else None
        residual = right * matrix.free / size
        direction = np.einsum("nij,nj->ni", inverses, residual)
        own = {"inverse": inverses, "free": matrix.free, "diagonal": matrix.diagonal, "r": residual}
        arrays = {
            "direction": direction,
            "image": 0 * direction,
            "scalars": np.eye(NEGATIVE + 1)[FIT],
        }
        buffers = {
            name: Buffer.holding(runtime, each, runtime.dtype) for name, each in arrays.items()
        }
        buffers["nodes"] = Buffer.holding(
            runtime, _NODE.pack(count, float, **own), runtime.dtype, _NODE.size
        )
        given = {name: each.array for name, each in buffers.items()} | {
            "count": count,
            "stops": stops,
        }
        done, rounds, most = 0, self._expected, 60 * count + 1000
        while done < most:
            for _ in range(min(rounds, most - done)):
                matrix.add_product(given["direction"], given["image"])
                _iteration_kernel(runtime.precision)(given)
            scalars = buffers["scalars"].read_all()
            if not np.isfinite(scalars).all():
                return None
            done += rounds
            if scalars[CONVERGED] or scalars[NEGATIVE]:
                self._expected = ROUNDS * (int(scalars[TAKEN]) // ROUNDS * 5 // 4 or 1)
                break
            rounds = ROUNDS * (done // ROUNDS // 2 or 1)
        step = size * _NODE.field(buffers["nodes"].read_all(), "x").astype(float)
        if not scalars[NEGATIVE]:
            return Descent(step)
        downhill = buffers["direction"].read_all().reshape(-1, 3).astype(float)
        return Descent(step, downhill * size * min(scalars[FIT] / scalars[NEGATIVE], 1))


def _size(inverses: np.ndarray, residual: np.ndarray) -> float:
    return float(np.einsum("ni,nij,nj->", residual, inverses, residual)) ** 0.5


def _inverse_blocks(matrix: BlockMatrix) -> np.ndarray:
    """Returns the inverse of each node's block, made positive and cut to its free DOFs."""
    both = matrix.free[:, :, None] & matrix.free[:, None]
    blocks = np.where(both, np.nan_to_num(matrix.diagonal_blocks().astype(float)), np.eye(3))
    values, axes = np.linalg.eigh(blocks)
    return both * np.einsum("nik,nk,njk->nij", axes, 1 / (np.abs(values) + 1e-30), axes)


@cache
def _iteration_kernel(precision: str) -> Callable:
    real = PRECISIONS[precision]
    types = dict.fromkeys(("direction", "image", "scalars"), array_of(real))
    types |= {"nodes": array_of(real, _NODE)} | integers("count", "stops")
    return make_kernel("conjugate", types, Arguments, _iterate, real=real)


@ti.func
def _iterate(given: Ref):
    """Ends an iteration, once `image` holds the blocks' product with `direction`."""
    for node in range(given.count):
        direction = _at(given.direction, node)
        given.scalars[CURVATURE] += direction.dot(_image(given, node))
    for node in range(given.count):
        own, length = Row(_NODE, given.nodes, node), _ratio(given, FIT, CURVATURE)
        residual = own.r - length * _image(given, node)
        smoothed = own.inverse @ residual
        own.write(x=own.x + length * _at(given.direction, node), r=residual, z=smoothed)
        given.scalars[NEXT_FIT] += residual.dot(smoothed)
    for node in range(given.count):
        kept, smoothed = _ratio(given, NEXT_FIT, FIT), Row(_NODE, given.nodes, node).z
        for i in ti.static(range(3)):
            given.image[3 * node + i] = 0.0
            if _goes_on(given):
                given.direction[3 * node + i] = smoothed[i] + kept * given.direction[3 * node + i]
    for _ in range(1):
        if _goes_on(given):
            given.scalars[TAKEN] += 1.0
        elif _is_open(given) and given.scalars[CURVATURE] < 0:
            given.scalars[NEGATIVE] = -given.scalars[CURVATURE]
        is_due = int(given.scalars[TAKEN]) % ROUNDS == 0
        if given.scalars[NEXT_FIT] <= (GAIN**2 if is_due else GAIN**4):
            given.scalars[CONVERGED] = 1.0
        given.scalars[FIT] = given.scalars[NEXT_FIT]
        given.scalars[NEXT_FIT], given.scalars[CURVATURE] = 0.0, 0.0


@ti.func
def _at(vector: Ref, node: Index):
    return ti.Vector([vector[3 * node + i] for i in ti.static(range(3))])


@ti.func
def _image(given: Ref, node: Index):
    own = Row(_NODE, given.nodes, node)
    return own.free * (_at(given.image, node) + own.diagonal * _at(given.direction, node))


@ti.func
def _is_open(given: Ref):
    return given.scalars[CONVERGED] == 0


@ti.func
def _goes_on(given: Ref):
    """Whether CG has neither converged nor stopped at negative curvature."""
    return _is_open(given) and not (given.stops and given.scalars[CURVATURE] <= 0)


@ti.func
def _ratio(given: Ref, above: Index, below: Index):
    ratio = 0.0
    if _goes_on(given):
        ratio = given.scalars[above] / given.scalars[below]
    return ratio
