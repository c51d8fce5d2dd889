"""Markers beside a rope's axis or a cloth's surface, which turn with the material."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.geometry.frames import axes_of, cross, dot, unit

ON_AXIS = 0.1
"""A marker within this fraction of a rope's radius, or of half a cloth's thickness, is on it."""


def is_off_axis(body: ThinBody, at: np.ndarray) -> bool:
    near, weights = body.nearest(at)
    offset = np.linalg.norm(at - weights @ body.positions[near])
    material: Any = body.spec.material
    return bool(offset > ON_AXIS * (material.thickness / 2 if body.is_cloth else material.radius))


class FaceOffset:
    """A marker's offset from the nearest point of a cloth, in the frame of a face there."""

    reads_directors = False

    def __init__(self, body: ThinBody, at: np.ndarray) -> None:
        near, weights = body.nearest(at)
        face = body.faces[np.isin(body.faces, near).sum(axis=1).argmax()]
        self.at_rest = at - weights @ body.positions[near]
        self._coordinates = [float(axis @ self.at_rest) for axis in _axes_of(body.positions[face])]
        self._face = (face + body.points.start).tolist()

    def __call__(self, x: Any, directors: Any, as_array: Callable = np.array) -> Any:
        axes = _axes_of(x[..., self._face, :])
        return sum(axis * each for axis, each in zip(axes, self._coordinates, strict=True))


def _axes_of(corners: Any) -> list[Any]:
    side, normal = axes_of(corners[..., :2, :]), axes_of(corners)
    return [side, normal, cross(side, normal)]


class TurningOffset:
    """A marker's offset from the nearest point of a rope, in the frame of that point.

    That frame is interpolated between the two nearest segments, and extrapolated at an end.
    """

    def __init__(self, body: ThinBody, at: np.ndarray, directors: Any, first_director: int) -> None:
        """`directors` are those of the layout, or None in 2D. The first is `first_director` in the
        state's field."""
        self.reads_directors = directors is not None
        (segment, _), weights = near = body.nearest(at)
        count, side = len(body.net.edges), 1 if weights[1] > 0.5 else -1
        other = (segment + side) % count
        is_end = not body.net.is_closed and other != segment + side
        if is_end:
            other, side = min(max(segment - side, 0), count - 1), -side
        self._share = float((weights[1] - 0.5) * side)
        self._ends = body.net.edges[[segment, other]].T.tolist()
        self._directors = [int(segment), int(other)]
        axes = self._axes(body.positions, directors)
        offset = at - weights @ body.positions[near[0]]
        self._coordinates = [float(axis @ offset) for axis in axes]
        self._ends = (np.array(self._ends) + body.points.start).tolist()
        self._directors = [each + first_director for each in self._directors]
        self.at_rest = offset

    def __call__(self, x: Any, directors: Any, as_array: Callable = np.array) -> Any:
        """Returns the offset [m] in a state with these fields, which may have leading axes.
        `as_array` makes a constant of their kind."""
        axes = self._axes(x, directors, as_array)
        return sum(axis * each for axis, each in zip(axes, self._coordinates, strict=True))

    def _axes(self, x: Any, directors: Any, as_array: Callable = np.array) -> list[Any]:
        def mixed(pair: Any) -> Any:
            return pair[..., 0, :] * (1 - self._share) + pair[..., 1, :] * self._share

        tangent = unit(mixed(unit(x[..., self._ends[1], :] - x[..., self._ends[0], :])))
        if directors is None:
            return [tangent, tangent[..., [1, 0]] * as_array([-1.0, 1.0])]
        first = mixed(unit(directors[..., self._directors, :]))
        first = unit(first - tangent * dot(first, tangent))
        return [tangent, first, cross(tangent, first)]
