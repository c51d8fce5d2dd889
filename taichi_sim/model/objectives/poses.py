"""Terms on the orientation of a rigid body or a link."""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.geometry.placement import rotation_of
from taichi_sim.model.objectives.measurements import within_run
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import product
from taichi_sim.multibody.kinematics import as_quaternions
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import PoseTarget, Track
from taichi_sim.scene.tables.poses import read_orientations
from taichi_sim.scene.tables.table import DataTable

LEAST_LEVER = 0.1
"""A link's angle counts as a length through at least this fraction of its robot's size."""


def part_named(site: Site, field: str, name: str) -> ObstacleBody:
    parts = {each.name: each for each in site.model.system.obstacle_bodies}
    if site.model.dimensions != 3:
        raise site.error(field, "an orientation needs a 3D scene", "In 2D, use two markers.")
    return parts[site.known(field, name, list(parts), "rigid body or link")]


def orientation(site: Site, spec: PoseTarget) -> Term:
    times, shares = site.moments(spec)
    target = as_quaternions(rotation_of(spec, 3)[None]) * np.ones((len(times), 1))  # type: ignore[arg-type]
    errors, last = _chords(site, part_named(site, "of", spec.of), times, target)
    return Term("orientations", Squares(errors, shares[:, None]), last)


def track_orientation(site: Site, spec: Track, table: DataTable, name: str) -> Term:
    if spec.relative or spec.window or "accelerations" in (spec.holds, spec.compare):
        cause = "has orientations, which are compared only as they are"
        raise site.error("data", cause, "Add `axes: [x, y, z]` to leave them out.")
    part = part_named(site, "of", name)
    rows = within_run(site, spec, name, read_orientations(table, spec, name), 4)
    errors, last = _chords(site, part, rows.times, rows.values)
    squares = Squares(errors, 1 / (3 * len(rows.times)), spec.robust)  # as for a position's axes
    return Term("orientations", squares, last, is_fit=True, unit="m")


def _chords(
    site: Site, part: ObstacleBody, times: np.ndarray, target: np.ndarray
) -> tuple[Callable, int]:
    """Returns the errors [m] by which a point at the body's radius is turned away, and the last
    frame that they read."""
    sampler, whole = site.sampler(times), site.model.body_of(part.points.start)
    lever = max(part.bounding_radius, LEAST_LEVER * np.ptp(whole.rest.bounds, axis=0).max())

    def errors(series: Any, numbers: Numbers) -> Any:
        found = product(sampler, series[:, part.index])
        found = _times(found, as_quaternions(part.shape_rotation(numbers)[None]))
        between = _times(found, target * [-1, -1, -1, 1])
        size = anp.sign(between[:, 3:]) / anp.sqrt(anp.sum(between**2, axis=1, keepdims=True))
        return 2 * lever * between[:, :3] * size

    return errors, sampler.indices.max()


def _times(a: Any, b: Any) -> Any:
    """Returns the products of quaternions x, y, z, w, (count, 4)."""
    b = b * np.ones(a.shape)
    vector = a[:, :3] * b[:, 3:] + b[:, :3] * a[:, 3:] + anp.cross(a[:, :3], b[:, :3])
    return anp.concatenate(
        [vector, a[:, 3:] * b[:, 3:] - anp.sum(a[:, :3] * b[:, :3], axis=1, keepdims=True)], axis=1
    )
