"""The check of a run's frames for cloth or rope that has passed through something."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.subsystem import Monitor, Subsystem
from taichi_sim.contact.obstacles import Obstacle
from taichi_sim.geometry.piercing import in_frame_of, obstruction_of
from taichi_sim.kernels.faults import DEPTH_UNIT
from taichi_sim.model.start import as_matrices
from taichi_sim.scene.numbers import Numbers

SUSPECT_OVERLAP = 90
"""The overlap [% of thickness] that is warned of: tunnelling between frames leaves no crossing."""


class CrossingMonitor(Monitor):
    """Detects cloth or rope that passes through itself or an obstacle, or overlaps deeply."""

    def __init__(
        self, springs: Subsystem, numbers: Numbers, self_crossings: Callable[[np.ndarray], Sequence]
    ) -> None:
        """`self_crossings` lists the crossings of cloth and rope, given all points' positions."""
        self._system, self._numbers, self._self_crossings = springs.system, numbers, self_crossings
        self._bodies: Sequence[ThinBody] = springs.bodies
        self._radii = [float(body.radius(numbers)) for body in self._bodies]
        self._obstacles: list[Obstacle] = self._system.obstacles.placed(numbers)
        self._obstructions = [obstruction_of(each.solid) for each in self._obstacles]
        self._worst: Counter[str] = Counter()
        self._overlap, self._depth = 0.0, 0.0

    def crossings(self, frame: Any) -> Counter[str]:
        """Returns the number of a frame's crossings, by what was passed through."""
        positions = frame.positions.astype(float)
        found = Counter(itself=len(self._self_crossings(positions)))
        for obstacle, obstruction in zip(self._posed(frame), self._obstructions, strict=True):
            solid = obstacle.solid
            name = "a wall" if obstacle.key[0] == "domain" else f"'{obstacle.key[-1]}'"
            for body, radius in zip(self._bodies, self._radii, strict=True):
                points = in_frame_of(solid, positions[body.points])
                found[name] += obstruction.crossings(points, body.net.edges, body.net.faces, radius)
        return +found

    def see(self, frame: Any) -> dict[str, Any]:
        self._worst = max(self._worst, self.crossings(frame), key=Counter.total)
        self._depth = max(self._depth, frame.peak("depth"))
        self._overlap = overlap = max(self._overlap, frame.peak("overlap"))
        cause = None
        if self._worst:
            cause = f"passed through {' and '.join(self._worst)} at {self._worst.total()} places"
        elif overlap >= SUSPECT_OVERLAP:
            cause = f"overlapped by {overlap:.0f}% of its thickness"
            cause += ", so something may have passed through"
        if cause:
            self.warning = f"cloth or rope {cause}. Raise `contact.stiffness` or the thickness."
        return {"penetration": DEPTH_UNIT * self._depth, "crossings": self._worst.total()}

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
