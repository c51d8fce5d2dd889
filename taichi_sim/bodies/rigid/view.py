"""The view of a rigid body: the surface of its shape, in its current pose."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.rest import Follower
from taichi_sim.bodies.rigid.body import RigidBody
from taichi_sim.bodies.view import BodyView, RigidPart, RigidParts, Surface
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import following, merged, quarters, tessellate
from taichi_sim.scene.numbers import Numbers


class RigidView(BodyView[RigidBody]):
    stress_unit = ""
    needs_surface = True

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        body, center = self.body, self.body.center(self.numbers)
        pieces = body.pieces(self.numbers)
        vertices, faces = merged(meshes := [tessellate(each, np.inf) for each in pieces])
        part = RigidPart(body.name, body.index, -1, np.zeros(3), vertices - in_space(center), faces)

        def arms(numbers: Numbers) -> Any:
            own = map(following, (each for each, _ in meshes), pieces, body.pieces(numbers))
            return anp.concatenate([*own]) - in_space(body.center(numbers))

        return RigidSurface(part, arms, len(center))

    def extent(self, positions: np.ndarray) -> np.ndarray:
        axes = np.eye(positions.shape[1])
        return np.vstack(
            [positions, positions + self.body.bounding_radius * np.vstack([axes, -axes])]
        )


class RigidSurface(RigidParts):
    def __init__(self, part: RigidPart, arms: Follower, dimensions: int) -> None:
        super().__init__([part], arms)
        self._dimensions = dimensions

    def pattern(self) -> Any:
        return quarters(self.parts[0].vertices[:, : self._dimensions])
