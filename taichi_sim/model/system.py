"""What every kind of physics tells the model about its bodies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.body import Body
from taichi_sim.model.obstacles import Obstacles
from taichi_sim.model.probes import Probes
from taichi_sim.model.rest import Varied
from taichi_sim.model.signals import Signals
from taichi_sim.model.start import find_start
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

SAFETY = 0.8
"""The part of the linear stability limit that is used. Strain stiffens a material."""
GRAVITY, AIR = 0, 1
"""The first two control channels: acceleration [m/s²] and dt [s]; wind [m/s] and drag [1/s]."""

Finding = tuple[Key, str]
"""A warning, and the key that it is about."""


class System(ABC):
    """All the bodies of one kind of physics."""

    def __init__(
        self, scene: Scene, signals: Signals, bodies: Sequence[Body], varied: Varied
    ) -> None:
        self.scene, self.signals, self.bodies = scene, signals, bodies
        self.start = find_start(scene, self.per_point(lambda body: body.positions))
        self.obstacles, self.probes = Obstacles(scene, varied), Probes(scene, bodies)

    @property
    def has_contact(self) -> bool:
        return bool(self.obstacles)

    def per_point(self, values: Callable[[Any], Any], bodies: Sequence[Body] = ()) -> Any:
        """`values` of each body, end to end."""
        return anp.concatenate([values(body) for body in bodies or self.bodies])

    def formed(self, numbers: Numbers) -> list[Any]:
        return [body.formed(numbers) for body in self.bodies]

    def started(self, numbers: Numbers) -> list[Any]:
        """The bodies with the positions that they start at."""
        return [replace(body, positions=self.positions(body)) for body in self.formed(numbers)]

    def positions(self, body: Body) -> np.ndarray:
        """At the start [m], (points, dimensions)."""
        return self.start.positions[body.points] if self.scene.initial else body.positions

    def velocities(self, body: Body, numbers: Numbers) -> Any:
        """At the start [m/s], (points, dimensions)."""
        return self.start.velocities[body.points] + numbers[(*body.key, "velocity")]

    def air_channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        """GRAVITY and AIR, for the steps between `times`."""
        wind, dt = (
            self.signals.sample(("air", "wind"), numbers, times[:-1]),
            np.diff(times)[:, None],
        )
        return [
            channel(times, numbers["gravity",], dt),
            channel(times, wind, numbers["air", "drag"]),
        ]

    def top_speed(self, body: Body, numbers: Numbers, height: float) -> float:
        """The highest speed [m/s] that can be foreseen, if `body` may fall by `height` [m]."""
        duration, gravity = (
            self.scene.settle + self.scene.duration,
            float(np.linalg.norm(numbers["gravity",])),
        )
        carried = min(float(numbers["air", "drag"]) * duration, 1)
        imposed = [
            float(np.linalg.norm(self.velocities(body, numbers), axis=1).max()),
            carried * self.signals.largest(("air", "wind"), numbers),
            *(self.signals.fastest((*key, "motion"), numbers) for key in self.pin_keys(body)),
        ]
        return max(imposed) + min(gravity * duration, (2 * gravity * height) ** 0.5)

    def pin_keys(self, body: Body) -> list[Key]:
        return [(*body.key, "pins", name) for name in self.scene.bodies[body.name].pins]

    @abstractmethod
    def findings(self, numbers: Numbers) -> list[Finding]:
        """What runs, but probably not as meant. Raises InputError for what would not."""

    @abstractmethod
    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """The bodies whose strain or motion would be lost to rounding."""

    @abstractmethod
    def contact_smoothing(self, numbers: Numbers) -> float:
        """What `auto` stands for [m]."""

    @abstractmethod
    def contact_stiffness(self, numbers: Numbers) -> float:
        """What `auto` is near [1/s²]."""

    @abstractmethod
    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        """For each body [s]."""

    @abstractmethod
    def inputs(self, numbers: Numbers, times: np.ndarray) -> Any:
        """A named tuple of what the engine differentiates by.

        Among them are `positions`, `mass`, `obstacles`, `arms` and `controls`.
        """


def channel(times: np.ndarray, vector: Any, fourth: Any = 0.0) -> Any:
    """Four numbers for each step between `times`, from values that may be constant."""
    ones = np.ones((len(times) - 1, 1))
    padding = np.zeros((len(ones), 3 - anp.shape(vector)[-1]))
    return anp.concatenate([ones * vector, padding, ones * fourth], axis=1)


def oscillator_step(squared_frequency: Any, damping: Any) -> Any:
    """Symplectic Euler holds x'' = -ω² x - γ x' while ω² dt² + 2 γ dt < 4."""
    return SAFETY * 4 / (damping + np.sqrt(damping**2 + 4 * squared_frequency))


def power_of_two(value: float) -> float:
    """For an `auto` value, which then stays put when a number is nudged for a finite difference."""
    return 2.0 ** round(np.log2(value))
