"""The transfers between a particle and its 3ᵈ nodes, with quadratic B-spline weights w(o).

With o in {-1, 0, 1}ᵈ, three primitives serve both directions. The adjoint of `gather` is `scatter`
plus `slope`; the adjoint of `scatter` is `gather` plus `slope`. Each works one axis at a time.

The particles of a packet may share nodes, so they take turns. The SIMD lanes are instead the
numbers of a node, and one pass moves all of them.
"""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Traced, accumulate, entries, named
from taichi_sim.backend.simd import spread
from taichi_sim.bodies.mpm.kernels.world_grid.layout import TiledLaunch


class Stencil(Traced):
    """A particle's weights, for one vector of each node. M has such a vector for each axis."""

    def __init__(self, launch: TiledLaunch, tile: Any, piece: int, offset: Any, node: Any) -> None:
        record, self._launch = launch.variant.records["scattered"], launch
        pieces = record.size // record.width
        self._strides = [each * pieces for each in launch.variant.strides]
        self._first = named((tile * launch.variant.places + ti.cast(node, ti.i32)) * pieces + piece)
        self._weights, self._slopes = [], []
        for t in (spread(each, record.width) for each in entries(offset)):
            below, above = named(t - 0.5), named(t + 0.5)
            self._weights.append(_all_named(0.5 * below * below, 0.75 - t * t, 0.5 * above * above))
            self._slopes.append((below, named(-2.0 * t), above))

    def scatter(self, q: Any, *M: Any) -> None:
        """scattered[o] += w(o) (q + o M)."""
        nodes = self._launch.scattered.starting_at(self._first)

        def share(axis: int, shift: int, value: Any, *changes: Any) -> None:
            if not changes:
                return accumulate(nodes[shift], value, atomic=self._launch.variant.gpu)
            for o, shifted in enumerate(_along(value, changes[0])):
                weighted = (self._weights[axis][o] * each for each in (shifted, *changes[1:]))
                share(axis + 1, shift + o * self._strides[axis], *_all_named(*weighted))
            return None

        share(0, 0, q, *M)

    def gather(self) -> list[Any]:
        """Returns Σ w(o) sampled[o], and for each axis Σ w(o) o[axis] sampled[o]."""
        nodes = self._launch.sampled.starting_at(self._first)

        def collect(axis: int, shift: int) -> list[Any]:
            if axis == len(self._strides):
                return [named(nodes[shift])]
            parts = [collect(axis + 1, shift + o * self._strides[axis]) for o in range(3)]
            weights = self._weights[axis]
            below, above = named(weights[0] * parts[0][0]), named(weights[2] * parts[2][0])
            later = (_dot(weights, column) for column in list(zip(*parts, strict=True))[1:])
            return [*_all_named(below + above + weights[1] * parts[1][0], above - below), *later]

        return collect(0, 0)

    def slope(self, q: Any, *M: Any) -> list[Any]:
        """Returns the derivatives of Σ w(o) sampled[o] (q + o M) by each axis of the offset."""
        nodes = self._launch.sampled.starting_at(self._first)

        def collect(axis: int, shift: int, value: Any) -> list[Any]:
            if axis == len(M):
                return [named(nodes[shift] * value)]
            parts = [
                collect(axis + 1, shift + o * self._strides[axis], shifted)
                for o, shifted in zip(range(3), _along(value, M[axis]), strict=True)
            ]
            totals, *later = zip(*parts, strict=True)
            weights = self._weights[axis]
            own = [_dot(weights, totals), _dot(self._slopes[axis], totals)]
            return own + [_dot(weights, column) for column in later]

        return collect(0, 0, q)[1:]


def _all_named(*values: Any) -> tuple:
    return tuple(map(named, values))


def _along(value: Any, change: Any) -> tuple:
    return named(value - change), value, named(value + change)


def _dot(weights: tuple, values: tuple) -> Any:
    return named(weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2])
