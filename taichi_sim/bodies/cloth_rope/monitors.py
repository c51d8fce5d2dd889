"""The checks of a run's frames: for crossings, and for strains beyond what the elements hold."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.rods import Rod
from taichi_sim.bodies.subsystem import Monitor, Subsystem
from taichi_sim.contact.obstacles import Obstacle, name_of
from taichi_sim.errors import CrossingError, DivergenceError
from taichi_sim.geometry.piercing import in_frame_of, obstruction_of
from taichi_sim.kernels.faults import DEPTH_UNIT
from taichi_sim.model.start import as_matrices
from taichi_sim.scene.numbers import Numbers

MOST_TWIST = 2.4
"""The most twist [rad] between two segments. At π it would slip a whole turn."""
OVERSTRAIN, EXEMPT = 1.5, 0.02
"""A run stops at this many times a cloth's `strain_limit`, in more than this share of its faces. A
few may be forced beyond it by a seam whose sides differ in length."""


class StrainMonitor(Monitor):
    def __init__(self, springs: Any, numbers: Numbers) -> None:
        self._springs, self._numbers = springs, numbers
        self._bodies = [(body, body.material(numbers)) for body in springs.bodies]

    def see(self, frame: Any) -> dict[str, Any]:
        for body, material in self._bodies:
            x = frame.positions[body.points].astype(float)
            if isinstance(rod := body.directors, Rod) and np.all(material["twist"]) and len(x) > 2:
                own = frame["directors"][self._springs.directors.of[body.name][: len(x)]]
                if np.abs(rod.twists(x, own.astype(float))).max() > MOST_TWIST:
                    cause = "it is twisted by nearly half a turn in one segment. Give it more."
                    raise DivergenceError(body.name, frame.time, cause)
            if limit := material.get("strain_limit"):
                strain = np.quantile(body.strains(x[None], self._numbers), 1 - EXEMPT)
                if strain > OVERSTRAIN * limit and not (body.panels and frame.index == 0):
                    cause = (
                        f"it is stretched by {strain:.1%}, far beyond its `strain_limit`. A pin "
                        "or a collider forces that, or a jerk needs `integrator: implicit`."
                    )
                    raise DivergenceError(body.name, frame.time, cause)
        return {}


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
