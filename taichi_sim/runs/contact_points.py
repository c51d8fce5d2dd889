"""Where two things touch in a frame, from the points at which they are nearest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from taichi_sim.geometry.solids import Kind, Primitive
from taichi_sim.geometry.tessellation import tessellate
from taichi_sim.model.start import as_matrices
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key

PATCH = 0.003
"""Points that are within this fraction of a thing's size of the least gap count as touching."""
MOST_POINTS = 20_000


def contact_point(
    system: System, numbers: Any, frame: Any, keys: Sequence[Key], force: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the middle of the contact [m], and its normal from the second thing to the first.

    Between two soft bodies, the normal is the direction of the `force` on the first.
    """
    (first, first_solids), (second, second_solids) = (
        _shape_of(system, numbers, frame, key) for key in keys
    )
    along = force / np.abs(force).max()
    found = [(*_nearest(first, each), 1) for each in second_solids if len(first)]
    found += [(*_nearest(second, each), -1) for each in first_solids if len(second)]
    if found:
        _, point, slope, sign = min(found, key=lambda each: each[0])
        along = sign * slope if slope.any() else along
    else:
        gaps, others = KDTree(second).query(first)
        chosen = _in_patch(first, gaps)
        point = (first[chosen] + second[others[chosen]]).mean(axis=0) / 2
    return point, along / np.linalg.norm(along) + 0.0


def _shape_of(system: System, numbers: Any, frame: Any, key: Key) -> tuple[np.ndarray, list]:
    """Returns points on a thing [m], and its solid pieces if it is rigid."""
    x, obstacles = np.asarray(frame["positions"], float), system.obstacles
    for body in system.soft_bodies:
        if body.key == key:
            return x[body.points], []
    pieces = [each for each in obstacles.placed(numbers) if each.key == key]
    pieces = [obstacles.at(numbers, float(frame["time"]), each) for each in pieces]
    for body in (each for each in system.obstacle_bodies if each.key == key):
        turn = as_matrices(np.asarray(frame["orientations"], float))[body.index]
        pieces = [each.moved(turn, x[body.points][0]) for each in pieces]
    solids = [each.solid for each in pieces if not each.solid.is_ghost]
    corners = [tessellate(each, np.inf)[0] for each in solids if each.kind != Kind.HALF_SPACE]
    points = np.unique(np.vstack([np.zeros((0, 3)), *corners])[:, : x.shape[1]], axis=0)
    return points[:: len(points) // MOST_POINTS + 1], solids


def _nearest(points: np.ndarray, solid: Primitive) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns the least gap [m], the middle of the nearest patch on the solid, and its normal."""
    gaps = solid.distance(points)
    middle = points[_in_patch(points, gaps)].mean(axis=0)
    nudges = np.eye(len(middle)) * 1e-6 * (np.ptp(points, axis=0).max() or 1.0)
    slope = solid.distance(middle + nudges) - solid.distance(middle - nudges)
    slope = slope / (np.linalg.norm(slope) or 1.0)
    return float(gaps.min()), middle - solid.distance(middle[None]) * slope, slope


def _in_patch(points: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    return gaps <= gaps.min() + PATCH * np.ptp(points, axis=0).max()
