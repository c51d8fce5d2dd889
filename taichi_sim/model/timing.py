"""The stable time step, and the steps and frames that follow from it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.model.bodies import Body, Part
from taichi_sim.model.controls import Controls
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

SAFETY = 0.8
"""The part of the linear stability limit that is used. Strain stiffens a material."""
TRAVEL_PER_STEP = 0.4
"""In cells, at the highest speed that can be foreseen."""


def lame(youngs_modulus: Any, poisson_ratio: Any) -> tuple[Any, Any]:
    """The shear modulus μ and Lamé's first parameter λ [Pa]."""
    mu = youngs_modulus / (2 * (1 + poisson_ratio))
    return mu, 2 * mu * poisson_ratio / (1 - 2 * poisson_ratio)


@dataclass(frozen=True)
class Stability:
    scene: Scene
    bodies: list[Body]
    controls: Controls

    def contact_stiffness(self, numbers: Numbers) -> float:
        """[1/s²]. `auto` is about that of one cell of the stiffest material.

        It is a power of two, so that it stays put when a number is nudged for a finite difference.
        """
        if self.scene.contact.stiffness != "auto":
            return self.scene.contact.stiffness
        squared_speed = 0.0
        for part in self._parts():
            mu, lam, density, _ = _material(part, numbers)
            squared_speed = max(squared_speed, (lam + 2 * mu) / density)
        return 2.0 ** round(math.log2(2 * squared_speed / self.scene.domain.cell**2))

    def stable_step(self, numbers: Numbers, contact_stiffness: float) -> float:
        """[s]. The fastest mode is a lone particle's breathing: x'' = -ω² x - γ x'.

        Symplectic Euler holds it while ω² dt² + 2 γ dt < 4.
        """
        cell, signals = self.scene.domain.cell, self.controls.signals
        if not self.scene.colliders and self.scene.domain.walls == "open":
            contact_stiffness = 0.0
        step = TRAVEL_PER_STEP * cell / max(self._top_speed(numbers), 1e-30)
        for part in self._parts():
            mu, lam, density, viscosity = _material(part, numbers)
            active = sum(
                float(numbers[(*key, "strength")]) * signals.largest((*key, "signal"), numbers)
                for key in part.muscles
            )
            modulus = (
                2 * mu + self.scene.dimensions * max(lam, 0) + active * min(2 + active / mu, 12)
            )
            inertia = density * cell**2 / 4
            omega = math.sqrt(modulus / inertia + contact_stiffness)
            gamma = (
                2 * viscosity / inertia + 2 * self.scene.contact.damping * contact_stiffness**0.5
            )
            step = min(step, SAFETY * 4 / (gamma + math.hypot(gamma, 2 * omega)))
        return step

    def _parts(self) -> list[Part]:
        return [part for body in self.bodies for part in body.parts]

    def _top_speed(self, numbers: Numbers) -> float:
        scene, signals = self.scene, self.controls.signals
        gravity = float(np.linalg.norm(numbers["gravity",]))
        height = math.dist(scene.domain.min, scene.domain.max)
        imposed = [float(np.linalg.norm(numbers[(*body.key, "velocity")])) for body in self.bodies]
        imposed += [signals.fastest((*key, "motion"), numbers) for key in self.controls.pins]
        carried = min(float(numbers["air", "drag"]) * scene.duration, 1)
        imposed.append(carried * signals.largest(("air", "wind"), numbers))
        return max(imposed) + min(gravity * scene.duration, math.sqrt(2 * gravity * height))


def _material(part: Part, numbers: Numbers) -> tuple[float, float, float, float]:
    values = {name: float(numbers[key]) for name, key in part.keys.items()}
    mu, lam = lame(values["youngs_modulus"], values["poisson_ratio"])
    return mu, lam, values["density"], values["viscosity"]


@dataclass(frozen=True)
class Schedule:
    """Frames every 1 / fps and at the end, each reached in equal steps of at most `dt`."""

    dt: float
    """[s]"""
    frame_times: np.ndarray
    """[s], (frames,)"""
    frame_steps: np.ndarray
    """The number of steps before each frame, (frames,)."""

    @classmethod
    def dividing(cls, duration: float, fps: float, longest_step: float) -> "Schedule":
        times = np.append(np.arange(_fitting(duration, 1 / fps)) / fps, duration)
        dt = float(times[1] / _fitting(times[1], longest_step))
        counts = np.full(len(times) - 1, _fitting(times[1], dt))
        counts[-1] = _fitting(times[-1] - times[-2], dt)
        return cls(dt, times, np.append(0, np.cumsum(counts)))

    @property
    def steps(self) -> int:
        return int(self.frame_steps[-1])

    @property
    def step_times(self) -> np.ndarray:
        """[s], (steps + 1,)"""
        return np.interp(np.arange(self.steps + 1), self.frame_steps, self.frame_times)


def _fitting(span: float, longest: float) -> int:
    """The fewest pieces of at most `longest`, give or take rounding."""
    return max(math.ceil(span / longest * (1 - 1e-9)), 1)
