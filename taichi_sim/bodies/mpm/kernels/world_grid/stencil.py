"""The transfers between a particle and its 3ᵈ nodes, with quadratic B-spline weights w(o).

With o in {-1, 0, 1}ᵈ, three primitives serve both directions. The adjoint of `gather` is `scatter`
plus `slope`; the adjoint of `scatter` is `gather` plus `slope`. Each works one axis at a time.

The particles of a packet may share nodes, so they take turns. The SIMD lanes are instead the
numbers of a node, and one pass moves all of them.
"""

from collections.abc import Callable
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Traced, accumulate, entries, named
from taichi_sim.backend.packets import repeat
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

        def share(nodes: Any, axis: int, shift: int, value: Any, *changes: Any) -> None:
            if not changes:
                return accumulate(nodes[shift], value, atomic=self._launch.variant.gpu)
            for o, shifted in enumerate(_along(value, changes[0])):
                weighted = (self._weights[axis][o] * each for each in (shifted, *changes[1:]))
                share(nodes, axis + 1, shift + o * self._strides[axis], *_all_named(*weighted))
            return None

        def in_layer(nodes: Any, o: Any, weight: Any, slope: Any) -> list[Any]:
            share(nodes, 1, 0, *_all_named(*(weight * each for each in (_at(q, M[0], o), *M[1:]))))
            return []

        self._over_layers(self._launch.scattered, in_layer, 0)

    def gather(self) -> list[Any]:
        """Returns Σ w(o) sampled[o], and for each axis Σ w(o) o[axis] sampled[o]."""

        def collect(nodes: Any, axis: int, shift: int) -> list[Any]:
            if axis == len(self._strides):
                return [named(nodes[shift])]
            parts = [collect(nodes, axis + 1, shift + o * self._strides[axis]) for o in range(3)]
            weights = self._weights[axis]
            below, above = named(weights[0] * parts[0][0]), named(weights[2] * parts[2][0])
            later = (_dot(weights, column) for column in list(zip(*parts, strict=True))[1:])
            return [*_all_named(below + above + weights[1] * parts[1][0], above - below), *later]

        def in_layer(nodes: Any, o: Any, weight: Any, slope: Any) -> list[Any]:
            total, *later = _all_named(*(weight * each for each in collect(nodes, 1, 0)))
            return [total, total * (1.0 * o), *later]

        return self._over_layers(self._launch.sampled, in_layer, len(self._strides) + 1)

    def slope(self, q: Any, *M: Any) -> list[Any]:
        """Returns the derivatives of Σ w(o) sampled[o] (q + o M) by each axis of the offset."""

        def collect(nodes: Any, axis: int, shift: int, value: Any) -> list[Any]:
            if axis == len(M):
                return [named(nodes[shift] * value)]
            parts = [
                collect(nodes, axis + 1, shift + o * self._strides[axis], shifted)
                for o, shifted in zip(range(3), _along(value, M[axis]), strict=True)
            ]
            totals, *later = zip(*parts, strict=True)
            weights = self._weights[axis]
            own = [_dot(weights, totals), _dot(self._slopes[axis], totals)]
            return own + [_dot(weights, column) for column in later]

        def in_layer(nodes: Any, o: Any, weight: Any, slope: Any) -> list[Any]:
            total, *later = collect(nodes, 1, 0, _at(q, M[0], o))
            return [slope * total, *(weight * each for each in later)]

        return self._over_layers(self._launch.sampled, in_layer, len(M))

    def _over_layers(self, array: Any, terms: Callable, count: int) -> list[Any]:
        """Returns the `count` sums of `terms(nodes, o, weight, slope)` along the first axis."""
        weights, slopes, stride = self._weights[0], self._slopes[0], self._strides[0]
        if not self._launch.variant.gpu:
            layers = (array.starting_at(self._first + at * stride) for at in range(3))
            found = map(terms, layers, (-1, 0, 1), weights, slopes)
            return [named(a + b + c) for a, b, c in zip(*found, strict=True)]
        sums = [named(0.0 * weights[0]) for _ in range(count)]

        def add(at: Any) -> None:
            own = (
                named(ti.select(at == 1, b, ti.select(at == 0, a, c)))
                for a, b, c in (weights, slopes)
            )
            more = terms(array.starting_at(self._first + at * stride), at - 1, *own)
            for total, term in zip(sums, more, strict=True):
                accumulate(total, term, atomic=False)

        # Unrolled, all layers' nodes would be loaded at once, and overflow a thread's registers.
        repeat(0, 3 + ti.cast(self._launch.opaque_zero, ti.i32), add)
        return sums


def _all_named(*values: Any) -> tuple:
    return tuple(map(named, values))


def _at(value: Any, change: Any, o: Any) -> Any:
    return value if isinstance(o, int) and not o else named(value + change * (1.0 * o))


def _along(value: Any, change: Any) -> tuple:
    return named(value - change), value, named(value + change)


def _dot(weights: tuple, values: tuple) -> Any:
    return named(weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2])
