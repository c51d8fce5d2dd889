"""Pins, which may rotate, grab in mid-run and release."""

from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.solids import Solid, in_space
from taichi_sim.model.channels import channel
from taichi_sim.model.poses import poses, spins
from taichi_sim.model.signals import Signals
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

PIVOT, VELOCITY, TANGENT, SPIN, PIN_CHANNELS = 0, 1, 2, 3, 6
"""The offsets of a pin's channels: its pivot [m] from `origin`; its velocity [m/s] and the fraction
of it that a vertex adopts in a step; its direction and its grip; three rows of (R - I) /
dt [1/s]."""
HALF_GRIP_RATE = 50.0
"""The rate [1/s] at which a grip of ½ draws a vertex's velocity towards the pin's."""


@dataclass(frozen=True)
class PinConstraint:
    key: Key
    spec: Any
    """A `Pin` with `grip`, `direction` and `axes`, which are None where its kind has none."""
    region: Solid
    pivot: np.ndarray
    """The centre of rotation [m], (3,)."""
    points: slice
    """The range of its body's indices among the points of the scene."""
    tolerance: float
    """How far outside the region a point still counts as inside [m]."""

    @property
    def permanent(self) -> bool:
        return not self.spec.grab and self.spec.release is None and self.spec.grip is None

    @property
    def axes(self) -> np.ndarray:
        """Whether the pin holds along x, y and z."""
        return np.isin([*"xyz"], self.spec.axes or [*"xyz"])

    def grip(self, signals: Signals, numbers: Numbers, times: np.ndarray) -> Any:
        """Returns the grip, from 0 to 1, for the steps between `times`, (steps, 1)."""
        middles = (times[:-1, None] + times[1:, None]) / 2
        closed = (middles > (self.spec.grab or -np.inf)) & (middles < (self.spec.release or np.inf))
        if self.spec.grip is None:
            return closed * 1.0
        grip = signals.sample((*self.key, "grip"), numbers, times[:-1])
        return closed * anp.where(grip < 0, 0.0, anp.where(grip > 1, 1.0, grip))

    def closing_steps(self, signals: Signals, numbers: Numbers, times: np.ndarray) -> list[int]:
        """Returns the indices of the steps between `times` before which the pin closes."""
        timed = replace(self, spec=self.spec.model_copy(update={"grip": None}))
        closed = (self if self.spec.grab is None else timed).grip(signals, numbers, times)[:, 0] > 0
        return np.flatnonzero(np.diff(closed.astype(int), prepend=0) > 0).tolist()

    def takes(
        self, signals: Signals, numbers: Numbers, time: float, positions: np.ndarray
    ) -> np.ndarray:
        """Returns a mask of the body's vertices that are in the region at `time`."""
        return self.gaps(signals, numbers, time, positions) <= self.tolerance

    def gaps(
        self, signals: Signals, numbers: Numbers, time: float, positions: np.ndarray
    ) -> np.ndarray:
        """Returns the signed distances [m] of points to the region at `time`."""
        (rotation,), (shift,) = poses(signals, self.key, numbers, np.array([time]))
        dimensions = positions.shape[1]
        arms = positions - (self.pivot + shift)[:dimensions]
        at_start = np.einsum("pi,ij->pj", arms, rotation[:dimensions, :dimensions])
        return self.region.distance(at_start + self.pivot[:dimensions])

    def channels(
        self, signals: Signals, numbers: Numbers, times: np.ndarray, origin: np.ndarray
    ) -> list[Any]:
        rotation, shift = poses(signals, self.key, numbers, times)
        dt = np.diff(times)[:, None]
        grip = self.grip(signals, numbers, times)
        pull = grip * dt * HALF_GRIP_RATE
        direction = np.append(self.spec.direction or (1, 0), 0)[:3]
        tangent = anp.einsum("tij,j->ti", rotation[:-1], direction / np.linalg.norm(direction))
        spin = spins(rotation, times)
        return [
            channel(times, self.pivot - origin + shift[:-1]),
            channel(times, (shift[1:] - shift[:-1]) / dt, pull / (1 - grip + pull)),
            channel(times, tangent, grip),
            *(channel(times, spin[:, row]) for row in range(3)),
        ]


def build_pin(scene: Scene, body: Body, name: str, margin: float = 1e-4) -> PinConstraint:
    """`margin` is how far outside its region a point still counts as inside, in spacings."""
    spec = scene.bodies[body.name].pins[name]
    region = build_solid(spec.region, scene.dimensions)
    if (spec.release or 0) >= scene.duration:
        spec = spec.model_copy(update={"release": None})
    pivot = in_space(np.array(spec.pivot or region.middle))
    return PinConstraint(
        (*body.key, "pins", name), spec, region, pivot, body.points, margin * body.spacing
    )
