"""The check of a run's frames for cloth or rope that has passed through something."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.subsystem import Monitor, Subsystem
from taichi_sim.contact.obstacles import Obstacle, name_of
from taichi_sim.errors import CrossingError
from taichi_sim.geometry.piercing import in_frame_of, obstruction_of
from taichi_sim.kernels.faults import DEPTH_UNIT
from taichi_sim.model.start import as_matrices
from taichi_sim.scene.numbers import Numbers


class CrossingMonitor(Monitor):
    """Stops a run at a crossing. The steps report any contact that is overcome, and this checks
    the geometry itself, for what no contact has seen."""

    def __init__(
        self, springs: Subsystem, numbers: Numbers, self_crossings: Callable[[np.ndarray], Sequence]
    ) -> None:
        """`self_crossings` lists the crossings of cloth and rope, given all points' positions."""
        self._system, self._numbers, self._self_crossings = springs.system, numbers, self_crossings
        self._bodies: Sequence[ThinBody] = springs.bodies
        self._radii = [float(body.radius(numbers)) for body in self._bodies]
        self._obstacles: list[Obstacle] = self._system.obstacles.placed(numbers)
        self._obstructions = [obstruction_of(each.solid) for each in self._obstacles]
        self._depth = 0.0

    def see(self, frame: Any) -> dict[str, Any]:
        positions = frame.positions.astype(float)
        for first, second in self._self_crossings(positions)[:1]:
            other = "itself" if first is second else name_of(second.key)
            raise CrossingError(first.name, frame.time, other)
        for obstacle, surface in zip(self._posed(frame), self._obstructions, strict=True):
            for body, radius in zip(self._bodies, self._radii, strict=True):
                points, net = in_frame_of(obstacle.solid, positions[body.points]), body.net
                if surface.crossings(points, net.edges, net.faces, radius):
                    raise CrossingError(body.name, frame.time, name_of(obstacle.key))
        self._depth = max(self._depth, frame.peak("depth"))
        return {"penetration": DEPTH_UNIT * self._depth, "crossings": 0}

    def _posed(self, frame: Any) -> list[Obstacle]:
        """Returns the obstacles where their signals, actions or own motion have taken them."""
        system, poses = self._system, {}
        times, actions = frame.time - np.array([1.0, 0.0]), np.tile(frame.actions.T, (2, 1))
        numbers = frame.world.model.action_space.replaying(self._numbers, times, actions)
        if system.obstacle_bodies:
            rotations, positions = as_matrices(frame["orientations"]), frame.positions
            for body in system.obstacle_bodies:
                poses[body.key] = rotations[body.index], positions[body.points][0]
        return [
            each.moved(*poses[each.key])
            if each.is_free
            else system.obstacles.at(numbers, frame.time, each)
            for each in self._obstacles
        ]
