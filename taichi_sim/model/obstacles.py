"""What particles cannot enter: the colliders and the domain's walls."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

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
        given = [numbers[key] for key in (material, (*self.key, "friction")) if key in numbers]
        if len(given) == 2:
            return anp.sqrt(given[0]) * anp.sqrt(given[1])
        return given[0] if given else DEFAULT_FRICTION


def build_obstacles(scene: Scene) -> list[Obstacle]:
    obstacles = []
    for name, collider in scene.colliders.items():
        solid = build_solid(collider.shape, scene.dimensions)
        assert isinstance(solid, Primitive)
        obstacles.append(Obstacle(("colliders", name), solid))
    domain = scene.domain
    if domain.walls != "open":
        friction = WALL_FRICTION[domain.walls] if isinstance(domain.walls, str) else None
        for axis in np.eye(scene.dimensions):
            for corner, normal in ((domain.min, axis), (domain.max, -axis)):
                wall = half_space(np.array(corner), normal)
                obstacles.append(Obstacle(("domain", "walls"), wall, friction))
    return obstacles
