"""What the sensors that ride on a body read of a frame, differentiable by autograd."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.frames import dot
from taichi_sim.geometry.placement import rotation_of
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.poses import CROSS, rotations_by
from taichi_sim.model.system import System
from taichi_sim.scene.numbers import Numbers, with_numbers
from taichi_sim.sensors.places import places_of

POINTS, VELOCITIES = "sensor_points", "sensor_velocities"
"""The fields with the motion of `places_of` the sensors."""
LARGEST_TURN = 1.0
"""An IMU's angle [rad] in a frame, at which a centripetal acceleration reads 4% low."""


class Moment(NamedTuple):
    """What a sensor is given at a frame."""

    fields: Mapping[str, Any]
    numbers: Numbers
    time: float
    earlier: Any
    """Its own output at the frame before."""
    span: float
    """The time since then [s], which is 0 at the start."""


class Instrument(ABC):
    """Its output is its reading, followed by any `memory` that the next frame needs."""

    memory = 0
    series: tuple[str, ...] = (POINTS,)
    """The fields that it reads."""

    def __init__(self, system: System, name: str, numbers: Numbers) -> None:
        self.system, self.key = system, ("sensors", name)
        self.spec: Any = system.scene.sensors[name]
        self.body = system.probes.carriers[self.spec.on]
        self.places = places_of(self.spec, self.body)
        self._rows = [at for at, each in enumerate(system.sensor_probes.markers) if each == name]

    @property
    def size(self) -> int:
        return int(np.prod(self.spec.shape(self.system.scene.dimensions)))

    @abstractmethod
    def output(self, now: Moment) -> Any: ...

    def _rotation(self, now: Moment) -> Any:
        """Returns the material's rotation from the layout, by Newton's polar decomposition."""
        size = self.places.shape[1]
        x = in_space(now.fields[POINTS][self._rows])
        slopes = (x[1 : size + 1] - x[size + 1 :]) / np.ptp(self.places[:, 0])
        R = anp.transpose(anp.concatenate([slopes, np.eye(3)[size:]]))
        for _ in range(8):
            R = (R + anp.transpose(anp.linalg.inv(R))) / 2
        return R


class Mount(Instrument):
    """The rigid motion from the layout of what carries a camera, as a matrix (3, 4)."""

    size = 12

    def output(self, now: Moment) -> Any:
        R, x = self._rotation(now), in_space(now.fields[POINTS][self._rows[0]])
        shift = x - anp.dot(R, in_space(self.places[0]))
        return anp.ravel(anp.concatenate([R, shift[:, None]], axis=1))


class InertialUnit(Instrument):
    """It reads the means over the frame that has ended, and at the start as if it were at rest."""

    memory = 12
    series = (POINTS, VELOCITIES)

    def output(self, now: Moment) -> Any:
        size = self.places.shape[1]
        own = rotation_of(with_numbers(self.spec, self.key, now.numbers), size)
        own = anp.concatenate([in_space(own), np.eye(3)[size:]])
        R, v = anp.dot(self._rotation(now), own), in_space(now.fields[VELOCITIES][self._rows[0]])
        middle, spin, force = R, np.zeros(3), -in_space(now.numbers["gravity",])
        if now.span and self.system.scene.integrator != "static":
            before = anp.reshape(now.earlier[-9:], (3, 3))
            turn = _rotation_vector(anp.dot(anp.transpose(before), R))
            self._require_resolved(now, float(np.linalg.norm(getval(turn))))
            middle, spin = anp.dot(before, rotations_by(turn[None] / 2)[0]), turn / now.span
            force = force + (v - now.earlier[-12:-9]) / now.span
        reading = anp.concatenate([anp.dot(force, middle)[:size], spin[2 * (size == 2) :]])
        bias = now.numbers.get((*self.key, "bias"), 0.0)
        return anp.concatenate([reading + bias, v, anp.ravel(R)])

    def _require_resolved(self, now: Moment, angle: float) -> None:
        if self.body.rigid_parts:  # Its spin is known, so whole turns are seen too.
            ahead, behind = np.split(getval(now.fields[VELOCITIES])[self._rows[1:]], 2)
            spin = np.linalg.norm(ahead - behind) / np.ptp(self.places[:, 0]) / 2**0.5
            angle = max(angle, spin * now.span)
        if angle > LARGEST_TURN:
            cause = (
                f"its IMU '{self.key[1]}' turns by {np.degrees(angle):.0f}° in a frame, which its "
                f"readings cannot follow. Raise `fps` above {angle / LARGEST_TURN / now.span:.0f}."
            )
            raise DivergenceError(self.body.name, now.time, cause)


class Extensometer(Instrument):
    def __init__(self, system: System, name: str, numbers: Numbers) -> None:
        super().__init__(system, name, numbers)
        if self.body.rigid_parts:
            raise system.scene.source.error((*self.key, "on"), "is rigid, so it has no strain")
        self._follower = self.body.rest.follower(self.places)

    def output(self, now: Moment) -> Any:
        at_rest = _length(self.places + self._follower(now.numbers))
        return anp.reshape(_length(now.fields[POINTS][self._rows]) / at_rest - 1, 1)


def _length(path: Any) -> Any:
    steps = path[1:] - path[:-1]
    return anp.sum(anp.sqrt(dot(steps, steps)))


def _rotation_vector(R: Any) -> Any:
    axis = anp.einsum("kij,ij->k", CROSS, R) / 2
    sine = anp.sqrt(anp.sum(axis**2) + 1e-24)
    return axis * anp.arctan2(sine, (anp.trace(R) - 1) / 2) / sine
