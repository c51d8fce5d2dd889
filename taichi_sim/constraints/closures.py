"""Attachments between rigid things, such as those that close a robot's loops."""

from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import describe_bounds
from taichi_sim.constraints.anchors import Anchors
from taichi_sim.contact.obstacles import reference_to
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.sampling import lattice
from taichi_sim.geometry.solids import Kind, Primitive, Solid, in_space
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.start import as_matrices
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

POINTLIKE = 0.25
"""In joint coordinates, a region counts as having no width along an axis on which it is under this
fraction of its body's size."""


class Closure:
    """An attachment that a step in joint coordinates holds exactly."""

    release, soft_points = np.inf, np.zeros(0, int)

    def __init__(self, system: Assembly, name: str) -> None:
        self._system, self.ends = system, ends_of(system, name)
        self.key = ("attachments", name)
        region = build_solid(system.scene.attachments[name].region, system.scene.dimensions)
        self.starts = tied_points(system, name, region)
        """The tied points at the start [m], (points, dimensions)."""
        self.obstacles = [_first_piece(system, key) for key in self.ends]

    def __len__(self) -> int:
        return len(self.starts)

    def ends_on_obstacles(self, numbers: Numbers) -> Any:
        """Returns each point in the axes of both obstacles [m], (points, 2, 3)."""
        ends = (on_obstacle(self._system, key, numbers, self.starts) for key in self.ends)
        return anp.stack([each.offsets for each in ends], axis=1)


def ends_of(system: Assembly, name: str) -> list[Key]:
    spec, bodies = system.scene.attachments[name], (*system.bodies, *system.obstacle_bodies)
    keys = {reference_to(body.key): body.key for body in bodies}
    return [keys.get(end, ("colliders", end)) for end in (spec.body, spec.to)]


def is_closure(system: Assembly, name: str) -> bool:
    soft = {body.key for body in system.soft_bodies}
    return system.scene.has_hard_contact and not soft & set(ends_of(system, name))


def on_obstacle(system: Assembly, key: Key, numbers: Numbers, at: Any) -> Anchors:
    """Returns anchors on a collider, a rigid body or a link, which are `at` these points first."""
    index = _first_piece(system, key)
    solid = system.obstacles_at_start(numbers)[index].solid
    return Anchors.on_obstacle(index, in_space((at - solid.center) @ anp.transpose(solid.axes)))


def tied_points(system: Assembly, name: str, region: Solid) -> np.ndarray:
    """Returns the corners of the region's box: a small one is a joint, a large one a weld."""
    body = next(each for each in system.obstacle_bodies if each.key == ends_of(system, name)[0])
    low = np.maximum(region.bounds[0], body.rest.bounds[0])
    high = np.minimum(region.bounds[1], body.rest.bounds[1])
    points = low + (high - low) * lattice(np.full(len(low), 9)) / 8
    if len(body.key) > 2:  # A link's joints often lie outside its shapes, if it has any.
        low, high = body.rest.bounds
    elif np.any(low > high + 1e-9) or not np.any(region.distance(points) <= 1e-9):
        cause = f"selects nothing of '{body.name}' ({describe_bounds(*body.rest.bounds)})"
        raise system.scene.source.error(
            ("attachments", name, "region"), cause, "Move it, or enlarge it."
        )
    low, high = np.clip(region.bounds, low - body.bounding_radius, high + body.bounding_radius)
    center, half, axes = (low + high) / 2, (high - low) / 2, np.eye(len(low))
    is_primitive = isinstance(region, Primitive) and region.kind != Kind.HALF_SPACE
    # The box follows the region's own axes, so that a thin rod makes a hinge.
    if is_primitive and (region.half + region.rounding).max() < 4 * body.bounding_radius:  # type: ignore[attr-defined]
        center, half, axes = region.center, region.half + region.rounding, region.axes  # type: ignore[attr-defined]
    sides = [(-each, each) for each in half]
    if system.scene.is_multibody:
        is_long = half > POINTLIKE * body.bounding_radius
        is_long |= (half > 2 * np.sort(half)[-2]) & (len(half) == 3)
        sides = [both if long else (0.0,) for both, long in zip(sides, is_long, strict=True)]  # type: ignore[misc]
    arms = center + np.array(list(product(*sides))) @ axes - body.positions
    stored = system.start.stored.get("orientations")
    turn = np.eye(3) if stored is None else as_matrices(stored)[body.index] @ body.layout_rotation.T
    return system.start.positions[body.points] + arms @ turn[: len(low), : len(low)].T


def _first_piece(system: Assembly, key: Key) -> int:
    return [each.key for each in system.obstacles].index(key)
