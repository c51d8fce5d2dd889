"""The transfers between a particle and its 3ᵈ nodes, with quadratic B-spline weights w(o).

With o in {-1, 0, 1}ᵈ, three primitives serve both directions. The adjoint of `gather` is `scatter`
plus `slope`; the adjoint of `scatter` is `gather` plus `slope`. Each works one axis at a time.
"""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import Traced, accumulate, assemble, element, entries, named
from taichi_sim.engine.mpm.layout import TiledLaunch


class Stencil(Traced):
    """A node's four numbers are a vector and a scalar. `M` has a row for each axis."""

    def __init__(self, launch: TiledLaunch, step: Any, tile: Any, x: Any) -> None:
        self._launch, self._strides = launch, launch.variant.strides
        position = named(x * launch.inverse_cell - launch.tile(step, tile).corner)
        # The clamp keeps every index inside the tile, whatever became of x.
        nearest = named(ti.min(ti.max(ti.cast(position + 0.5, ti.i32), 1), launch.variant.block))
        self.offset = named(position - nearest)
        steps = zip(entries(nearest), self._strides, strict=True)
        self._center = named(tile * launch.variant.nodes + sum(i * stride for i, stride in steps))
        self._weights, self._slopes = [], []
        for t in entries(self.offset):
            below, above = named(t - 0.5), named(t + 0.5)
            self._weights.append(_all_named(0.5 * below * below, 0.75 - t * t, 0.5 * above * above))
            self._slopes.append(_all_named(below, -2 * t, above))

    def scatter(self, nodes: Any, vector: Any, scalar: Any, matrix: Any) -> None:
        """nodes[o] += w(o) (q + o M), where q is `vector` with `scalar`."""
        q, M = self._padded(vector, scalar, matrix)

        def spread(axis: int, shift: int, weight: Any, value: Any) -> None:
            if axis == len(M):
                target = element(nodes, self._center + shift)
                accumulate(target, named(weight * value), atomic=self._launch.variant.gpu)
                return
            for o, w, shifted in zip(
                (-1, 0, 1), self._weights[axis], _along(value, M[axis]), strict=True
            ):
                spread(
                    axis + 1,
                    shift + o * self._strides[axis],
                    named(weight * w) if axis else w,
                    shifted,
                )

        spread(0, 0, 1, q)

    def gather(self, nodes: Any) -> tuple[Any, Any, Any]:
        """Σ w(o) nodes[o] as a vector and a scalar, and the rows Σ w(o) o[axis] nodes[o]."""

        def collect(axis: int, shift: int) -> list[Any]:
            if axis == len(self._strides):
                return [named(element(nodes, self._center + shift))]
            parts = [collect(axis + 1, shift + o * self._strides[axis]) for o in (-1, 0, 1)]
            weights = self._weights[axis]
            below, above = named(weights[0] * parts[0][0]), named(weights[2] * parts[2][0])
            later = (_dot(weights, column) for column in list(zip(*parts, strict=True))[1:])
            return [*_all_named(below + above + weights[1] * parts[1][0], above - below), *later]

        total, *moments = collect(0, 0)
        rows = np.array([entries(row)[: len(moments)] for row in moments])
        return *self._launch.split(total), assemble(rows)

    def slope(self, nodes: Any, vector: Any, scalar: Any, matrix: Any) -> Any:
        """The derivative of Σ w(o) nodes[o]·(q + o M) by `offset`."""
        q, M = self._padded(vector, scalar, matrix)

        def collect(axis: int, shift: int, value: Any) -> list[Any]:
            if axis == len(M):
                return [named(element(nodes, self._center + shift) * value)]
            parts = [
                collect(axis + 1, shift + o * self._strides[axis], shifted)
                for o, shifted in zip((-1, 0, 1), _along(value, M[axis]), strict=True)
            ]
            totals, *later = zip(*parts, strict=True)
            weights = self._weights[axis]
            own = [_dot(weights, totals), _dot(self._slopes[axis], totals)]
            return own + [_dot(weights, column) for column in later]

        sums = np.empty(len(M), dtype=object)
        for axis, quad in enumerate(collect(0, 0, q)[1:]):
            sums[axis] = entries(quad).sum()
        return assemble(sums)

    def _padded(self, vector: Any, scalar: Any, matrix: Any) -> tuple[Any, list]:
        rows = [self._launch.join(assemble(row), 0.0) for row in entries(matrix)]
        return self._launch.join(vector, scalar), rows


def _all_named(*values: Any) -> tuple:
    return tuple(map(named, values))


def _along(value: Any, change: Any) -> tuple:
    return named(value - change), value, named(value + change)


def _dot(weights: tuple, values: tuple) -> Any:
    return named(weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2])
