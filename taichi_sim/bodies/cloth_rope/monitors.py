"""The check of a run's frames for cloth or rope that has passed through something."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.subsystem import Monitor, Subsystem
from taichi_sim.contact.obstacles import Obstacle
from taichi_sim.geometry.nets import norms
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
        self._before: tuple[float, np.ndarray, list[Obstacle]] | None = None

    def see(self, frame: Any) -> dict[str, Any]:
        positions, obstacles = frame.positions.astype(float), self._posed(frame)
        found = self._crossings(positions, obstacles) or self._passages(frame, positions, obstacles)
        self._before = frame.time, positions, obstacles
        self._worst = max(self._worst, found, key=Counter.total)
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

    def _crossings(self, positions: np.ndarray, obstacles: list[Obstacle]) -> Counter[str]:
        """Returns the number of a frame's crossings, by what is crossed."""
        found = Counter(itself=len(self._self_crossings(positions)))
        for obstacle, surface in zip(obstacles, self._obstructions, strict=True):
            for body, radius in zip(self._bodies, self._radii, strict=True):
                points, net = in_frame_of(obstacle.solid, positions[body.points]), body.net
                found[_name(obstacle)] += surface.crossings(points, net.edges, net.faces, radius)
        return +found

    def _passages(
        self, frame: Any, positions: np.ndarray, obstacles: list[Obstacle]
    ) -> Counter[str]:
        """Returns the number of vertices that went right through a wall since the last frame.

        The straight path of one that swings round an edge may also lead through. So they count
        only if some step has seen an overlap that, with the step's travel, spans their radius.
        """
        found = Counter[str]()
        if self._before is None or not (depth := DEPTH_UNIT * frame.peak("depth")):
            return found
        time, earlier, then = self._before
        for old, new, surface in zip(then, obstacles, self._obstructions, strict=True):
            for body, radius in zip(self._bodies, self._radii, strict=True):
                before = in_frame_of(old.solid, earlier[body.points])
                after = in_frame_of(new.solid, positions[body.points])
                travel = norms(after - before) * frame.world.dt / (frame.time - time)
                if (able := depth + travel / 2 > SUSPECT_OVERLAP / 100 * radius).any():
                    found[_name(new)] += surface.passages(before[able], after[able], radius)
        return +found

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


def _name(obstacle: Obstacle) -> str:
    return "a wall" if obstacle.key[0] == "domain" else f"'{obstacle.key[-1]}'"
