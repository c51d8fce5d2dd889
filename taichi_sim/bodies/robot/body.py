"""A robot as a body: a point for each link's centre of mass, and each link as an obstacle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.base import Body, ObstacleBody
from taichi_sim.bodies.rest import Follower
from taichi_sim.bodies.robot.files.description import LinkShape
from taichi_sim.bodies.robot.starting import RobotStart
from taichi_sim.geometry.solids import Primitive
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class LinkBody(ObstacleBody):
    """Its pieces, its centre and its rotation are those of its own frame in the robot's file."""

    start: RobotStart
    link: int
    """Its index among its robot's links."""
    layout: np.ndarray
    """The pose of its frame that markers and regions refer to, (4, 4)."""
    solids: tuple[Primitive, ...]
    shapes: tuple[LinkShape, ...]
    """The collision shape of each piece. A ghost has none."""
    felt: tuple[float, float]
    """The least mass [kg] and moment [kg m²] that a push on it meets, with its joints free."""
    is_articulated = True

    @property
    def key(self) -> Key:
        return self.rest.key

    def pieces(self, numbers: Numbers) -> list[Primitive]:
        return list(self.solids)

    def is_frictionless(self, piece: int) -> bool:
        return any(each.is_frictionless for each in self.shapes[piece : piece + 1])

    def center(self, numbers: Numbers) -> Any:
        return numbers.get((*self.key, "center_of_mass"), np.zeros(3))

    def mass(self, numbers: Numbers) -> Any:
        return self.felt[0]

    def inertia(self, numbers: Numbers) -> Any:
        return self.felt[1] * np.eye(3)

    def formed(self, numbers: Numbers) -> "LinkBody":
        return replace(self, positions=self.start.at(numbers).posed.centers[0, [self.link]])

    def rotation(self, numbers: Numbers) -> Any:
        return self.start.at(numbers).posed.rotations[0, self.link]

    @property
    def layout_rotation(self) -> np.ndarray:
        return self.layout[:3, :3]

    def laid_out(self, pivot: np.ndarray) -> np.ndarray:
        return self.layout[:3] @ np.append(pivot, 1)

    def arm_to(self, at: np.ndarray | None) -> Follower:
        local = np.zeros(3) if at is None else (at - self.layout[:3, 3]) @ self.layout[:3, :3]
        return lambda numbers: local - self.center(numbers)

    def added_velocities(self, numbers: Numbers) -> Any:
        return self.start.added_velocities(numbers)[[self.link]]


@dataclass(frozen=True)
class RobotBody(Body):
    """Its `sizes` are its links' masses [kg]."""

    start: RobotStart
    links: tuple[LinkBody, ...]
    rotations: np.ndarray
    """Those of its links at the start, (links, 3, 3)."""
    is_articulated = True

    def recorded_frame(self, scene: Scene) -> dict[str, np.ndarray]:
        """Its `start` has read the recording, and adds the velocities."""
        still = dict.fromkeys(("velocities", "angular_velocities"), 0 * self.positions)
        turns = Rotation.from_matrix(self.rotations).as_quat()
        return still | {"positions": self.positions, "orientations": turns}

    @property
    def measure(self) -> str:
        return "mass"

    @property
    def rigid_parts(self) -> Sequence[LinkBody]:
        return self.links

    def formed(self, numbers: Numbers) -> "RobotBody":
        started = self.start.at(numbers)
        return replace(self, positions=started.posed.centers[0], sizes=started.links["mass"])

    def added_velocities(self, numbers: Numbers) -> Any:
        return self.start.added_velocities(numbers)
