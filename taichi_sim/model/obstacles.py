"""What particles cannot enter: the colliders and the domain's walls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import extend
from autograd.tracer import getval

from taichi_sim.geometry.placement import half_space, pose, primitive
from taichi_sim.geometry.solids import Primitive
from taichi_sim.model.rest import Varied
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, with_numbers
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


@extend.primitive
def _root(x: Any) -> Any:
    """A square root whose infinite slope at 0 counts only if the result does."""
    return np.sqrt(x)


extend.defvjp(_root, lambda root, _: lambda bar: np.where(bar == 0, 0.0, bar / (2 * root)))


class Obstacles(list[Obstacle]):
    """The colliders, and then the walls.

    A wall that a collider covers is left out: it would bear half the load, without friction.
    """

    def __init__(self, scene: Scene, varied: Varied) -> None:
        self._scene = scene
        super().__init__(
            Obstacle(("colliders", name), self.collider(name, {})) for name in scene.colliders
        )
        movable = any(varied((*each.key, "shape")) for each in self)
        self += [wall for wall in _walls(scene) if movable or not self._covers(self[:], wall)]

    def collider(self, name: str, numbers: Numbers) -> Primitive:
        key, world = ("colliders", name, "shape"), np.eye(self._scene.dimensions)
        shape: Any = with_numbers(self._scene.colliders[name].shape, key, numbers)
        return primitive(shape, len(world)).moved(*pose(shape, world, 0 * world[0]))

    def placed(self, numbers: Numbers) -> list[Obstacle]:
        """Where `numbers` put them. A wall that is then covered is moved out of reach."""

        def colliders(given: Numbers) -> list[Obstacle]:
            pairs = zip(self, self._scene.colliders, strict=False)
            return [replace(each, solid=self.collider(name, given)) for each, name in pairs]

        plain = colliders({key: getval(value) for key, value in numbers.items()})
        return colliders(numbers) + [
            replace(
                wall,
                solid=half_space(-1e3 * wall.solid.axes[0] + wall.solid.center, wall.solid.axes[0]),
            )
            if self._covers(plain, wall)
            else wall
            for wall in self[len(plain) :]
        ]

    def _covers(self, colliders: list[Obstacle], wall: Obstacle) -> bool:
        domain = self._scene.grid
        corners = np.array(list(product(*zip(domain.min, domain.max, strict=True))))
        face = corners[wall.solid.distance(corners) < 1e-6 * domain.cell]
        return any(each.solid.distance(face).max() <= 0.01 * domain.cell for each in colliders)


def as_rows(solids: list[Primitive]) -> Any:
    return anp.stack([solid.numbers for solid in solids]) if solids else np.zeros((0, 0))


def _walls(scene: Scene) -> Iterator[Obstacle]:
    domain = scene.domain
    if domain is None or domain.walls == "open":
        return
    friction = WALL_FRICTION[domain.walls] if isinstance(domain.walls, str) else None
    for normal in np.eye(scene.dimensions):
        for corner, side in ((domain.min, 1), (domain.max, -1)):
            yield Obstacle(
                ("domain", "walls"), half_space(np.array(corner), side * normal), friction
            )
