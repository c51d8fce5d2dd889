"""Resolves the contact's `auto` values from the numbers that are being simulated.

They depend on those numbers alone, so a job's loss equals that of a plain run with the same
values. The exception is `limit_to`, which caps a stiffness that the step cannot take.
"""

import hashlib
import math
from dataclasses import replace

import numpy as np
from autograd.tracer import getval

from taichi_sim.model.inputs import ContactValues
from taichi_sim.model.steps import LEEWAY, power_of_two
from taichi_sim.model.system import System
from taichi_sim.scene.numbers import Numbers

MAX_REMEMBERED = 10_000


class AutoContact:
    def __init__(self, system: System) -> None:
        self._system = system
        shared = system.stiffness_owner and system.stiffness_owner.stiffness_key
        self._owners = {
            "stiffness" if each.stiffness_key == shared else each.stiffness_key: each
            for each in system.subsystems
            if each.stiffness_key
        }
        """The subsystems that have a stiffness of their own, by its key under `contact`."""
        self._limit: tuple[float, ContactValues] | None = None
        self._known: dict[bytes, ContactValues] = {}

    def limit_to(self, dt: float, start: Numbers) -> None:
        """Caps the stiffness for numbers outside the range that `dt` [s] was chosen for. Contact
        then gets stiffer than at `start` only as far as that step allows."""
        self._limit = dt, self.at(start)
        self._known.clear()

    def at(self, numbers: Numbers) -> ContactValues:
        """Returns the values, without a gradient. A differentiable stiffness reaches the kernels
        through its subsystem, and the others are powers of two, so are locally constant."""
        plain = {key: getval(value) for key, value in numbers.items()}
        digest = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in plain.values()))
        if (key := digest.digest()) not in self._known:
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            self._known[key] = self._limited(plain, self._needed(plain))
        return self._known[key]

    def stable_steps(self, numbers: Numbers, values: ContactValues) -> list[float]:
        """Returns the stable time step of each body [s]."""
        system = self._system
        if system.scene.is_implicit:
            return [math.inf] * len(system.bodies)
        return [step for each in system.subsystems for step in each.stable_steps(numbers, values)]

    def longest_step(self, numbers: Numbers, values: ContactValues) -> float:
        """Returns the longest step [s] that is both stable and accurate."""
        accurate = (each.accurate_step(numbers, values) for each in self._system.subsystems)
        return float(min(*accurate, *self.stable_steps(numbers, values)))

    def _needed(self, numbers: Numbers) -> ContactValues:
        system, given = self._system, self._system.scene.contact
        smoothing = given.smoothing
        if smoothing == "auto":
            leading = system.soft_subsystems or system.subsystems
            smoothing = min(each.contact_smoothing(numbers) for each in leading)
        own = {key: float(each.stiffness(numbers)) for key, each in self._owners.items()}
        if not system.stiffness_owner:
            own = {"stiffness": self._shared_stiffness(numbers)} | own
        return ContactValues(float(smoothing), own)

    def _shared_stiffness(self, numbers: Numbers) -> float:
        """Returns the stiffness [1/s²] that all soft bodies need. A given `dt` caps it."""
        system, scene, soft = self._system, self._system.scene, self._system.soft_subsystems
        if scene.contact.stiffness != "auto":
            return float(scene.contact.stiffness)
        needs = (float(each.contact_stiffness(numbers)) for each in soft)
        stiffness = power_of_two(max(*needs, system.collision_mesh.stiffness(numbers)))
        while scene.dt != "auto" and not scene.is_implicit and stiffness > 1:
            values = ContactValues(0.0, {"stiffness": stiffness})
            if min(min(each.stable_steps(numbers, values)) for each in soft) >= scene.dt:
                break
            stiffness /= 2
        return stiffness

    def _limited(self, numbers: Numbers, values: ContactValues) -> ContactValues:
        if not self._limit:
            return values
        dt, start = self._limit
        kept = [key for key, each in self._owners.items() if each.is_stiffness_differentiable]
        while True:
            softer = {
                key: value / 2
                for key, value in values.stiffnesses.items()
                if key not in kept and value / 2 >= start.stiffnesses[key]
            }
            if not softer or dt <= LEEWAY * self.longest_step(numbers, values):
                return values
            values = replace(values, stiffnesses=values.stiffnesses | softer)
