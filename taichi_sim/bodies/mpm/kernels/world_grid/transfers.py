"""The transfers between a packet of particles and their nodes and cells, with the adjoints.

A `field` is a matrix with a column for each number of a node. Its first row is the value at a
particle's nearest node, and each other row is the change along an axis. See `stencil.py`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import assemble, entries
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.records import StridedRow
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.bodies.mpm.kernels.world_grid.layout import BLOCK
from taichi_sim.bodies.mpm.kernels.world_grid.stencil import Stencil
from taichi_sim.formulas.symbolic import Matrix, Vector, select


class Transfers:
    def __init__(self, some: ParticlePacket, x: Vector) -> None:
        self._some, self._variant = some, some.launch.variant
        corner = 1.0 * some.launch.tile(some.step, some.partition).corner
        position = x * some.inverse_cell - as_formula(corner)
        nearest = np.ones(len(x))
        # Counting, unlike rounding, keeps every index inside the tile, whatever the value of x.
        for middle in np.arange(1, BLOCK) + 0.5:
            nearest = nearest + np.array([select(each < middle, 0.0, 1.0) for each in position])
        self.offset = position - nearest
        """The particles' offset from their nearest node [cells]."""
        self._first = (nearest - 1) @ np.array(self._variant.strides, dtype=float)

    def scatter(self, field: Matrix) -> None:
        self._by_stencil(lambda stencil, *own: stencil.scatter(*own), field)

    def scatter_adjoint(self, field: Matrix) -> tuple[Matrix, Vector]:
        """Returns the gradients of the field and the offset, from those in `sampled`."""
        found = self._by_stencil(
            lambda stencil, *own: stencil.gather() + stencil.slope(*own), field
        )
        return found[: len(field)], found[len(field) :].sum(axis=1)

    def gather(self, count: int) -> Matrix:
        """Returns the weighted mean of the first numbers in `sampled`, and its moments."""
        return self._by_stencil(Stencil.gather, np.zeros((0, count)))

    def gather_adjoint(self, grad: Matrix) -> Vector:
        """Returns the gradient of the offset, and scatters that of the nodes."""

        def both_ways(stencil: Stencil, *own: Any) -> list:
            stencil.scatter(*own)
            return stencil.slope(*own)

        return self._by_stencil(both_ways, grad).sum(axis=1)

    def load_cells(self, array: str, *names: str) -> tuple:
        """Returns fields of the 2ᵈ cells around each particle's nearest node."""

        def load(launch: Any, step: Any, tile: Any, p: Any, first: Any) -> tuple:
            cells = self._cells(array, first)
            return tuple(
                assemble(np.stack([entries(getattr(cell, name)) for cell in cells]))
                for name in names
            )

        return self._some.each(load, self._first)

    def add_to_cells(self, array: str, **fields: np.ndarray) -> None:
        """It is the transpose of `load_cells`."""

        def add(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> None:
            *values, first = given
            own = dict(zip(fields, map(entries, values), strict=True))
            for at, cell in enumerate(self._cells(array, first)):
                cell.add(**{name: assemble(np.asarray(each[at])) for name, each in own.items()})

        self._some.each(add, *fields.values(), self._first)

    def _cells(self, array: str, first: Any) -> list[StridedRow]:
        some, corners = self._some, self._variant.corners
        lowest = some.launch.at_place(array, some.step, some.partition, ti.cast(first, ti.i32))
        return [lowest.shifted(corners[-1] + each) for each in corners]

    def _by_stencil(self, work: Callable, field: Matrix) -> Matrix:
        """Returns the rows that `work(stencil, *rows)` gives, for each vector of a node in turn."""
        width, count = self._variant.records["scattered"].width, field.shape[1]
        padded = np.hstack([field, np.zeros((len(field), -count % width))])

        def for_piece(piece: int) -> Matrix:
            def alone(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> Any:
                return work(Stencil(launch, tile, piece, *given[-2:]), *given[:-2])

            rows = padded[:, piece * width : (piece + 1) * width]
            found = self._some.each(alone, *rows, self.offset, self._first)
            return np.reshape(found, (-1, width))

        return np.hstack([*map(for_piece, range(padded.shape[1] // width))])[:, :count]
