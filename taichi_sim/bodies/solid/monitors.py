"""The check of a run's frames for a solid's surface that has passed through another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.solid.touching import edges_of
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.crossings import find_crossings
from taichi_sim.kernels.faults import DEPTH_UNIT


class SurfaceMonitor(Monitor):
    """The barrier allows no crossing. This checks the geometry itself, where anything touches."""

    def __init__(self, bodies: Sequence[SolidBody], faces: Mapping[str, np.ndarray]) -> None:
        self._bodies, self._depth = bodies, 0.0
        self._faces = np.vstack([faces[body.name] + body.points.start for body in bodies])
        self._edges = edges_of(self._faces)

    def see(self, frame: Any) -> dict[str, Any]:
        if frame.peak("depth") or not frame.index:
            found = find_crossings(frame.positions.astype(float), self._edges, self._faces)
            stops = [body.points.stop for body in self._bodies]
            for pair in np.unique(np.searchsorted(stops, found, side="right"), axis=0):
                first, second = (self._bodies[each] for each in pair)
                if first is not second or first.spec.self_collision:
                    other = "itself" if first is second else f"'{second.name}'"
                    raise DivergenceError(first.name, frame.time, f"it passes through {other}.")
        self._depth = max(self._depth, frame.peak("depth"))
        return {"penetration": DEPTH_UNIT * self._depth, "crossings": 0}
