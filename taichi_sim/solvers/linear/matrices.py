"""A symmetric block-sparse matrix on the device, and the interface of the linear solvers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import taichi as ti
from scipy import sparse

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.cpu_scheduler import BLOCK
from taichi_sim.backend.expressions import Arguments, Index, Ref, accumulate
from taichi_sim.backend.runtime import PRECISIONS, Runtime
from taichi_sim.kernels.launch import NONE
from taichi_sim.kernels.rules import LANES
from taichi_sim.kernels.terms import LARGE_TERM, TermBatch


class SparsityPattern:
    """Where the blocks of some batches' Hessians go in a matrix.

    A block of 3 by 3 at (row, column) stands for itself and for its transpose at (column, row). So
    one on the diagonal holds half of it. The first blocks are the diagonal's.
    """

    def __init__(self, runtime: Runtime, nodes: int, batches: Sequence[TermBatch]) -> None:
        self.runtime, self.nodes, self.batches = runtime, nodes, list(batches)
        ends = [each.nodes[:, np.array(np.triu_indices(each.nodes.shape[1]))] for each in batches]
        codes = [
            own.min(axis=1) * nodes + own.max(axis=1) for own in (each.astype(int) for each in ends)
        ]
        diagonal = np.arange(nodes) * (nodes + 1)
        others = np.setdiff1d(np.concatenate([diagonal, *map(np.ravel, codes)]), diagonal)
        self.places = np.column_stack(np.divmod(np.append(diagonal, others), nodes)).astype(
            np.int32
        )
        self.slots = []
        """For each batch and pair of an instance's nodes, twice its block, plus 1 if transposed."""
        for own, code in zip(ends, codes, strict=True):
            blocks = np.where(own[:, 0] == own[:, 1], own[:, 0], nodes + others.searchsorted(code))
            self.slots.append(
                Buffer.holding(runtime, 2 * blocks + (own[:, 0] > own[:, 1]), np.int32)
            )
        self.on_device = Buffer.holding(runtime, self.places, np.int32, 2)


class BlockMatrix:
    """The Hessian of some patterns' batches, plus a diagonal. Vectors are (nodes, 3)."""

    def __init__(
        self,
        patterns: Sequence[SparsityPattern],
        numbers: np.ndarray,
        diagonal: np.ndarray,
        inertia: np.ndarray,
        free: np.ndarray,
        updates: Sequence[np.ndarray] = (),
    ) -> None:
        """`free` says which DOFs are unknowns. `diagonal` has a number for each node, and so has
        `inertia`, the stiffness [N/m] that the node has by its mass alone. Each u of `updates` adds
        u uᵀ, which only `@` includes."""
        self.inertia, self.updates = inertia, updates
        self.runtime, self.free, self.diagonal = patterns[0].runtime, free, diagonal
        self.parts: list[tuple[SparsityPattern, Buffer]] = []
        for pattern in patterns:
            blocks = Buffer(self.runtime, 9 * len(pattern.places), self.runtime.dtype)
            for batch, slots in zip(pattern.batches, pattern.slots, strict=True):
                given = {"hessians": batch.hessians(numbers).flat, "slots": slots.array}
                sizes = {"count": batch.count, "moving": batch.nodes.shape[1], "size": batch.size}
                sizes["packets"] = batch.packets
                body = _assemble
                if batch.size >= LARGE_TERM and not self.runtime.grid:
                    body = _assemble_in_parts
                    sizes |= {"workers": self.runtime.threads, "total": len(pattern.places)}
                self._kernel(body)(given | sizes | {"blocks": blocks.array})
            self.parts.append((pattern, blocks))

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        """Multiplies by the whole matrix, with the rows and columns of prescribed DOFs."""
        x = np.ascontiguousarray(x, self.runtime.dtype)
        y = (self.diagonal[:, None] * x).astype(x.dtype, copy=False)
        self.add_product(x.ravel(), y.ravel())
        return sum((each * np.vdot(each, x) for each in self.updates), y)

    def add_product(self, x: Any, y: Any) -> None:
        """Adds the blocks' product with x to y. Both are flat arrays, on the host or the device."""
        for pattern, blocks in self.parts:
            given = {"places": pattern.on_device.array, "blocks": blocks.array, "x": x, "y": y}
            self._kernel(_multiply)(given | {"count": len(pattern.places)})

    def as_sparse(self, weakest: float = 0.0) -> sparse.csc_array:
        """Returns the matrix of the free DOFs, less blocks under `weakest` times the `inertia`."""
        places = np.vstack([pattern.places for pattern, _ in self.parts]).T
        values = self.values()
        least = weakest * self.inertia[places].min(axis=0) * (places[0] != places[1])
        kept = ~(np.einsum("bi,bi->b", values, values) <= least**2)
        kept[: len(self.diagonal)] = True
        ranks = np.where(self.free, self.free.cumsum(dtype=np.int32).reshape(-1, 3) - 1, NONE)
        rows, columns = ranks[places[:, kept]]
        rows, columns, values = rows.repeat(3, axis=1), np.tile(columns, 3), values[kept]
        used = (rows != NONE) & (columns != NONE)
        rows, columns, values = rows[used], columns[used], values[used]
        both = np.append(rows, columns), np.append(columns, rows)
        return sparse.csc_array((np.tile(values, 2), both), (int(self.free.sum()),) * 2)

    def values(self) -> np.ndarray:
        """Returns the numbers of all its patterns' blocks in order, with the diagonal added."""
        values = np.concatenate([blocks.read_all() for _, blocks in self.parts]).reshape(-1, 9)
        values[: len(self.diagonal), ::4] += self.diagonal[:, None] / 2
        return values

    def _kernel(self, body: Any) -> Callable:
        return _kernel(body, self.runtime.precision, bool(self.runtime.grid))


@cache
def _kernel(body: Any, precision: str, on_gpu: bool) -> Callable:
    reals = array_of(real := PRECISIONS[precision])
    types = {"places": array_of(ti.i32, 2), "x": reals, "y": reals}
    if body is not _multiply:
        types = {"hessians": reals, "slots": array_of(ti.i32)}
        types |= integers("moving", "size", "packets")
    if body is _assemble_in_parts:
        types |= integers("workers", "total")
    types |= {"blocks": reals, "count": ti.i32}
    return make_kernel(
        "blocks", types, lambda **own: Arguments(**own, on_gpu=on_gpu), body, real=real
    )


@ti.func
def _assemble(given: Ref):
    ti.loop_config(serialize=not given.on_gpu)
    for index in range(given.count):
        _add_hessian(given, index, 0, 2**30)


@ti.func
def _assemble_in_parts(given: Ref):
    """Each thread has blocks of its own, so every sum has the order that one thread gives it."""
    for thread in range(given.workers * BLOCK):
        if thread % BLOCK == 0:
            share = given.total // given.workers + 1
            for index in range(given.count):
                _add_hessian(given, index, thread // BLOCK * share, share)


@ti.func
def _add_hessian(given: Ref, index: Index, first: Index, count: Index):
    """Adds the symmetric part of an instance's Hessian to `count` blocks from the `first`."""
    pair = index * (given.moving * (given.moving + 1) // 2)
    for a in range(given.moving):
        for b in range(a, given.moving):
            slot, share = given.slots[pair], 0.25 if a == b else 0.5
            pair += 1
            if 0 <= (slot >> 1) - first < count:
                down, along = (1 if slot & 1 else 3), (3 if slot & 1 else 1)
                for i, j in ti.static(ti.ndrange(3, 3)):
                    both = _entry(given, index, 3 * a + i, 3 * b + j)
                    both += _entry(given, index, 3 * b + j, 3 * a + i)
                    place = 9 * (slot >> 1) + i * down + j * along
                    accumulate(given.blocks[place], share * both, given.on_gpu)


@ti.func
def _entry(given: Ref, index: Index, row: Index, column: Index):
    shift = ti.static(0 if given.on_gpu else LANES.bit_length() - 1)
    packet = index * given.packets + (column >> shift)
    return given.hessians[((packet * 3 * given.size + row) << shift) + (column & (1 << shift) - 1)]


@ti.func
def _multiply(given: Ref):
    ti.loop_config(serialize=not given.on_gpu)
    for index in range(given.count):
        row, column = 3 * given.places[index][0], 3 * given.places[index][1]
        block = ti.Matrix(
            [
                [given.blocks[9 * index + 3 * i + j] for j in ti.static(range(3))]
                for i in ti.static(range(3))
            ]
        )
        down = block @ ti.Vector([given.x[column + i] for i in ti.static(range(3))])
        along = ti.Vector([given.x[row + i] for i in ti.static(range(3))]) @ block
        for i in ti.static(range(3)):
            accumulate(given.y[row + i], down[i], given.on_gpu)
            accumulate(given.y[column + i], along[i], given.on_gpu)


class Descent(NamedTuple):
    step: np.ndarray
    """The solution, or as much of it as was found before the curvature turned negative."""
    downhill: np.ndarray | None = None
    """A direction of negative curvature, if one was met. It is scaled as a step of descent."""


class LinearSolver(ABC):
    def forget(self) -> None:  # noqa: B027 (most remember nothing)
        """Drops what earlier systems left, such as a stale factor. A repeated step then gives the
        same bits."""

    @abstractmethod
    def descend(
        self,
        matrix: BlockMatrix,
        convex: Callable[[], BlockMatrix],
        right: np.ndarray,
        tolerance: Callable[[float], float],
    ) -> Descent | None:
        """Solves by conjugate gradients (CG), which stop at negative curvature (Steihaug 1983).

        `convex` gives a positive definite model of `matrix`, for a preconditioner. `tolerance` maps
        the size of the solution so far to the relative residual that is wanted. Returns None if
        the numbers are not finite.
        """

    @abstractmethod
    def solve(self, matrix: BlockMatrix, right: np.ndarray) -> np.ndarray | None:
        """Solves to full accuracy, or returns None if the matrix is singular."""

    def solve_all(self, matrix: BlockMatrix, rights: np.ndarray) -> list[np.ndarray | None]:
        """Does `solve` for each right-hand side. They share any factorisation."""
        return [self.solve(matrix, each) for each in rights]
