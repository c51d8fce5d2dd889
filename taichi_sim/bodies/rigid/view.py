"""The view of a rigid body: the surface of its shape, in its current pose."""

from typing import Any

import numpy as np

from taichi_sim.bodies.rigid.body import RigidBody
from taichi_sim.bodies.view import BodyView, RigidPart, RigidParts, Surface
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import merged, quarters, tessellate


class RigidView(BodyView[RigidBody]):
    stress_unit = ""
    needs_surface = True

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        body, center = self.body, self.body.center(self.numbers)
        vertices, faces = merged([tessellate(each, np.inf) for each in body.pieces(self.numbers)])
        part = RigidPart(body.name, body.index, -1, np.zeros(3), vertices - in_space(center), faces)
        return RigidSurface(part, len(center))

    def extent(self, positions: np.ndarray) -> np.ndarray:
        axes = np.eye(positions.shape[1])
        return np.vstack(
            [positions, positions + self.body.bounding_radius * np.vstack([axes, -axes])]
        )


class RigidSurface(RigidParts):
    def __init__(self, part: RigidPart, dimensions: int) -> None:
        super().__init__([part])
        self._dimensions = dimensions

    def pattern(self) -> Any:
        return quarters(self.parts[0].vertices[:, : self._dimensions])
