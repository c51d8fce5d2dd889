"""Where two things touch in a frame, from the points at which they are nearest."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.contact.obstacles import Obstacle
from taichi_sim.geometry.solids import Kind, Primitive
from taichi_sim.geometry.tessellation import tessellate
from taichi_sim.model.start import as_matrices
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key

PATCH = 0.003
"""Points that are within this fraction of a thing's size of the least gap count as touching."""
SAMPLES = 6000
"""About how many points stand for the surface of a rigid piece."""


class ContactPoints:
    """It keeps the rigid pieces as the first numbers place them, since no run changes a shape."""

    def __init__(self, system: System) -> None:
        self._system, self._pieces = system, defaultdict[Key, list[Obstacle]](list)
        self._soft = {body.key: body for body in system.soft_bodies}
        self._rigid = {body.key: body for body in system.obstacle_bodies}
        self._samples_of = cache(lambda key, at: _samples(self._pieces[key][at].solid))

    def find(
        self, numbers: Any, frame: Any, keys: Sequence[Key], force: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the middle of the contact [m], and its normal from the second thing to the first.

        Between two soft bodies, the normal is the direction of the `force` on the first.
        """
        for each in () if self._pieces else self._system.obstacles.placed(numbers):
            self._pieces[each.key] += [each] * (not each.solid.is_ghost)
        solids = [self._solids(numbers, frame, key) for key in keys]
        # A soft body's points, or a ball's centre, show the contact without the other's samples.
        plain = [side for side in (0, 1) if not solids[side]]
        plain += [side for side in (0, 1) if all(map(_is_ball, solids[side]))]
        found = [
            (*_nearest(points, solid), 1 - 2 * side)
            for side in plain[:1] or (0, 1)
            for points in self._points(frame, keys[side], solids[side])
            for solid in solids[1 - side]
        ]
        along = force / np.abs(force).max()
        if found:
            _, point, slope, sign = min(found, key=lambda each: each[0])
            along = sign * slope if slope.any() else along
        else:
            (first,), (second,) = (self._points(frame, key, []) for key in keys)
            gaps, others = KDTree(second).query(first)
            chosen = _in_patch(first, gaps)
            point = (first[chosen] + second[others[chosen]]).mean(axis=0) / 2
        return point, along / np.linalg.norm(along) + 0.0

    def _solids(self, numbers: Any, frame: Any, key: Key) -> list[Primitive]:
        """Returns the pieces of a rigid body, a link or a collider in that frame."""
        pieces = self._pieces.get(key, [])
        if body := self._rigid.get(key):
            return [carried(each, body, frame) for each in pieces]
        obstacles = self._system.obstacles
        return [obstacles.at(numbers, float(frame["time"]), each).solid for each in pieces]

    def _points(self, frame: Any, key: Key, solids: list[Primitive]) -> list[np.ndarray]:
        """Returns points on each of the `solids` [m], or else those of the body."""
        if not solids:
            body = self._soft.get(key) or self._rigid[key]
            return [np.asarray(frame["positions"][body.points], float)]
        return [
            each.center + self._samples_of(key, at) @ each.axes
            for at, each in enumerate(solids)
            if each.kind != Kind.HALF_SPACE
        ]


def carried(piece: Obstacle, body: ObstacleBody, frame: Any) -> Primitive:
    """Returns a piece of a rigid body or a link as it lies in a frame."""
    turn = as_matrices(np.asarray(frame["orientations"][[body.index]], float))[0]
    return piece.moved(turn, np.asarray(frame["positions"][body.points.start], float)).solid


def _is_ball(solid: Primitive) -> bool:
    return solid.kind == Kind.BOX and not solid.half.any()


def _samples(solid: Primitive) -> np.ndarray:
    """Returns points all over a surface, or a ball's centre, in the solid's own axes [m]."""
    if _is_ball(solid):
        return np.zeros((1, len(solid.center)))
    vertices, faces = tessellate(solid, np.inf)
    count = max(round((2 * SAMPLES / max(len(faces), 1)) ** 0.5), 1)
    weights = [(i, j, count - i - j) for i in range(count + 1) for j in range(count + 1 - i)]
    points = (np.array(weights) / count @ vertices[faces]).reshape(-1, 3)[:, : len(solid.center)]
    points = np.unique(points, axis=0)
    return (points[:: len(points) // (3 * SAMPLES) + 1] - solid.center) @ solid.axes.T


def _nearest(points: np.ndarray, solid: Primitive) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns the least gap [m], the middle of the nearest patch on the solid, and its normal."""
    gaps = solid.distance(points)
    middle = points[_in_patch(points, gaps)].mean(axis=0)
    nudges = np.eye(len(middle)) * 1e-6 * (np.ptp(points, axis=0).max() or gaps[0])
    slope = solid.distance(middle + nudges) - solid.distance(middle - nudges)
    slope = slope / (np.linalg.norm(slope) or 1.0)
    return float(gaps.min()), middle - solid.distance(middle[None]) * slope, slope


def _in_patch(points: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    return gaps <= gaps.min() + PATCH * np.ptp(points, axis=0).max()
