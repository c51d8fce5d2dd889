"""Smooth maps that carry a body from the shape it was laid out in to its rest shape."""

from collections.abc import Iterator
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.special import comb

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.placement import pose, primitive, segment
from taichi_sim.geometry.solids import Bounds, Kind, Primitive, leaves
from taichi_sim.scene.net_shapes import Grid, Helix, Line
from taichi_sim.scene.shapes import Box, Capsule, Combination, Plane, Sphere


class Reshaping:
    """Moves `points` along with the parts of a shape, as their dimensions and poses change.

    A point on a part's surface stays on it, and one between surfaces follows the nearer more.
    """

    def __init__(self, layout: Any, points: np.ndarray, spacing: float) -> None:
        self._points, dimensions = points, points.shape[1]
        self._frames = list(_frames(layout, dimensions))
        self._weights = np.ones((1, 1))
        if len(self._frames) > 1:
            parts = leaves(build_solid(layout, dimensions))
            gaps = np.array([part.distance(points) for part in parts])
            closeness = 1 / (gaps**2 + (spacing / 4) ** 2)
            self._weights = closeness / closeness.sum(axis=0)

    def displacements(self, shape: Any) -> Any:
        moves = zip(self._weights, self._frames, _frames(shape, self._points.shape[1]), strict=True)
        return sum(
            weight[:, None] * (self._carry(old, new) - self._carry(old, old))
            for weight, old, new in moves
        )

    def with_each_part(self, shape: Any) -> list[Any]:
        """Returns for each part the displacements if the points followed it alone."""
        pairs = zip(self._frames, _frames(shape, self._points.shape[1]), strict=True)
        return [self._carry(old, new) - self._carry(old, old) for old, new in pairs]

    def _carry(self, old: Primitive, new: Primitive) -> Any:
        local = (self._points - old.center) @ np.linalg.inv(old.axes)
        across = local if old.kind == Kind.CYLINDER else np.clip(local, -old.half, old.half)
        grown = across / np.where(old.half > 0, old.half, 1) * new.half
        beyond = (local - across) * (new.rounding / old.rounding if old.rounding else 1)
        return new.center + (grown + beyond) @ new.axes


class LatticeWarp:
    """Moves `points` with control points, by Bernstein polynomials (Sederberg and Parry 1986)."""

    def __init__(self, points: np.ndarray, bounds: Bounds, counts: tuple[int, ...]) -> None:
        low, high = bounds
        flat = high - low < 1e-9 * np.max(high - low)
        shares = np.where(flat, 0.5, (points - low) / np.where(flat, 1, high - low))
        self._bases = [
            comb(count - 1, k) * t[:, None] ** k * (1 - t[:, None]) ** (count - 1 - k)
            for t, count, k in zip(shares.T, counts, map(np.arange, counts), strict=True)
        ]

    def displacements(self, controls: Any) -> Any:
        """Returns the points' displacements. `controls` has a lattice axis for each dimension."""
        moves = anp.einsum("pi,ir->pr", self._bases[0], anp.reshape(controls, (len(controls), -1)))
        for basis in self._bases[1:]:
            moves = anp.einsum("pi,pir->pr", basis, anp.reshape(moves, (*basis.shape, -1)))
        return moves


def _frames(shape: Any, dimensions: int, outer: tuple | None = None) -> Iterator[Primitive]:
    """Yields a primitive for each part. For other kinds of part, only its centre and axes count."""
    world = np.eye(dimensions)
    placed = pose(shape, *(outer or (world, 0 * world[0])))
    if isinstance(shape, Combination):
        for part in shape.of:
            yield from _frames(part, dimensions, placed)
    elif isinstance(shape, Box | Sphere | Capsule | Plane):
        yield primitive(shape, dimensions).moved(*placed)
    elif isinstance(shape, Line):
        yield segment(shape.start, shape.end).moved(*placed)
    elif isinstance(shape, Helix):
        axis = segment(shape.start, shape.end)
        half = axis.half + shape.radius * (1 - world[0])
        yield Primitive(Kind.CYLINDER, axis.center, axis.axes, half).moved(*placed)
    elif isinstance(shape, Grid):
        origin, u, v = (anp.array(each) for each in (shape.origin, shape.u, shape.v))
        normal = anp.cross(u, v)
        axes = anp.stack([u, v, normal / anp.linalg.norm(normal)])
        yield Primitive(Kind.BOX, origin, axes, 0 * world[0]).moved(*placed)
    else:
        yield Primitive(Kind.BOX, 0 * world[0], world, 0 * world[0]).moved(*placed)
