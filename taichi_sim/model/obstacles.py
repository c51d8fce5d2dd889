"""What particles cannot enter: the colliders and the domain's walls."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive

from taichi_sim.geometry.building import build_solid, half_space
from taichi_sim.geometry.solids import Primitive
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

DEFAULT_FRICTION = 0.5
WALL_FRICTION = {"slip": 0.0, "sticky": 1e3}
"""These hold whatever the material says."""


@dataclass(frozen=True)
class Obstacle:
    key: Key
    solid: Primitive
    fixed_friction: float | None = None

    def friction(self, numbers: Numbers, material: Key | None) -> Any:
        """Coulomb's coefficient against the material whose own is at `material`, if it has one."""
        if self.fixed_friction is not None:
            return self.fixed_friction
        return pair_friction(numbers, material, (*self.key, "friction"))


def pair_friction(numbers: Numbers, *keys: Key | None) -> Any:
    """From the keys at which the two sides may each give a coefficient."""
    given = [numbers[key] for key in keys if key in numbers]
    if len(given) == 2:
        return _root(given[0]) * _root(given[1])
    return given[0] if given else DEFAULT_FRICTION


@primitive
def _root(x: Any) -> Any:
    """A square root whose infinite slope at 0 counts only if the result does."""
    return np.sqrt(x)


defvjp(_root, lambda root, _: lambda bar: np.where(bar == 0, 0.0, bar / (2 * root)))


def build_obstacles(scene: Scene) -> list[Obstacle]:
    obstacles = []
    for name, collider in scene.colliders.items():
        solid = build_solid(collider.shape, scene.dimensions)
        assert isinstance(solid, Primitive)
        obstacles.append(Obstacle(("colliders", name), solid))
    return obstacles + list(_walls(scene, [obstacle.solid for obstacle in obstacles]))


def _walls(scene: Scene, colliders: list[Primitive]) -> Iterator[Obstacle]:
    """A wall that a collider covers is left out: it would bear half the load, without friction."""
    domain = scene.domain
    if domain is None or domain.walls == "open":
        return
    friction = WALL_FRICTION[domain.walls] if isinstance(domain.walls, str) else None
    corners = np.array(list(product(*zip(domain.min, domain.max, strict=True))))
    for axis, normal in enumerate(np.eye(scene.dimensions)):
        for corner, side in ((domain.min, 1), (domain.max, -1)):
            face = corners[corners[:, axis] == corner[axis]]
            if all(solid.distance(face).max() > 0.01 * domain.cell for solid in colliders):
                wall = half_space(np.array(corner), side * normal)
                yield Obstacle(("domain", "walls"), wall, friction)
