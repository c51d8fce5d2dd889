"""The MPM bodies of a scene as arrays, and their stable step."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.mpm.bodies import Part, ParticleBody, build_bodies
from taichi_sim.model.mpm.checks import find_warnings
from taichi_sim.model.mpm.controls import Controls
from taichi_sim.model.mpm.pins import build_pins
from taichi_sim.model.obstacles import build_obstacles
from taichi_sim.model.signals import Signals
from taichi_sim.model.system import Finding, System, oscillator_step
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

MAX_CELLS = 2**31
TRAVEL_PER_STEP = 0.4
"""In cells, at the highest speed that can be foreseen."""


class Inputs(NamedTuple):
    velocity: np.ndarray
    """At the start [m/s], (particles, dimensions)."""
    mass: np.ndarray
    """[kg], (particles,)"""
    mu: np.ndarray
    """[Pa], (particles,)"""
    lam: np.ndarray
    """[Pa], (particles,)"""
    viscosity: np.ndarray
    """[Pa·s], (particles,)"""
    friction: np.ndarray
    """(particles, obstacles)"""
    controls: np.ndarray
    """(steps, channels, 4); see `controls.py`."""


class MpmSystem(System):
    bodies: list[ParticleBody]

    def __init__(self, scene: Scene, signals: Signals) -> None:
        self.domain = domain = scene.grid
        if np.prod(np.subtract(domain.max, domain.min) / domain.cell + 16) > MAX_CELLS:
            cause = f"makes more than {MAX_CELLS:.1e} cells"
            raise scene.source.error(("domain", "cell"), cause, "Enlarge it, or shrink the domain.")
        super().__init__(scene, signals, build_bodies(scene))
        self.obstacles = build_obstacles(scene)
        self.pins = build_pins(scene, self.bodies, self.start)
        self.controls = Controls(self.bodies, self.pins, signals)

    def findings(self, numbers: Numbers) -> list[Finding]:
        moved = [replace(body, positions=self.positions(body)) for body in self.bodies]
        return find_warnings(self.scene, moved, self.obstacles)

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """A clamped beam at a strain of 1e-4 is 1% off in f32, and at 1e-5 it is 15% off."""
        findings, gravity = [], float(np.linalg.norm(numbers["gravity",]))
        for body in self.bodies:
            mu, _, density, _ = min(_material(part, numbers) for part in body.parts)
            length, volume = float(np.ptp(body.solid.bounds, axis=0).max()), body.sizes.sum()
            forces = (key for key in self.controls.forces if key in body.selections)
            muscles = (key for key in self.controls.muscles if key in body.selections)
            stress = (
                density * gravity * length
                + self.top_speed(body, numbers, 0.0) * math.sqrt(2 * mu * density)
                + sum(self.signals.largest((*key, "force"), numbers) for key in forces)
                * length
                / volume
                + sum(self._active_stress(key, numbers) for key in muscles)
            )
            if 0 < (strain := stress / (2 * mu)) < 1e-4:
                findings.append(((*body.key, "material"), f"its strain is only about {strain:.0e}"))
            elif (
                0 < (travel := dt * self.top_speed(body, numbers, length)) < 1e-6 * length
                and strain < 1e-2
            ):
                findings.append((body.key, f"it moves only about {travel:.0e} m in a step"))
        return findings

    def _active_stress(self, muscle: Key, numbers: Numbers) -> float:
        return float(numbers[(*muscle, "strength")]) * self.signals.largest(
            (*muscle, "signal"), numbers
        )

    def contact_smoothing(self, numbers: Numbers) -> float:
        return self.domain.cell / 4

    def contact_stiffness(self, numbers: Numbers) -> float:
        """That of one cell of the stiffest material."""
        materials = (_material(part, numbers) for body in self.bodies for part in body.parts)
        return 2 * max((lam + 2 * mu) / rho for mu, lam, rho, _ in materials) / self.domain.cell**2

    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        """The fastest mode is a lone particle's breathing."""
        contact = contact_stiffness if self.obstacles else 0.0
        contact_damping, cell = 2 * self.scene.contact.damping * contact**0.5, self.domain.cell

        anchoring = 1.25 * bool(self.pins)

        def step(part: Part) -> float:
            mu, lam, density, viscosity = _material(part, numbers)
            active = sum(self._active_stress(key, numbers) for key in part.muscles)
            modulus = (
                2 * mu + self.scene.dimensions * max(lam, 0) + active * min(2 + active / mu, 12)
            )
            modulus += anchoring * (lam + 2 * mu)
            inertia = density * cell**2 / 4
            return oscillator_step(
                modulus / inertia + contact, 2 * viscosity / inertia + contact_damping
            )

        height = math.dist(self.domain.min, self.domain.max)
        return [
            min(
                TRAVEL_PER_STEP * cell / max(self.top_speed(body, numbers, height), 1e-30),
                *map(step, body.parts),
            )
            for body in self.bodies
        ]

    def inputs(self, numbers: Numbers, times: np.ndarray) -> Inputs:
        def material(name: str) -> Any:
            return self.per_point(
                lambda body: anp.stack([numbers[p.keys[name]] for p in body.parts])[body.part_of]
            )

        def friction(body: ParticleBody) -> Any:
            keys = [part.keys.get("friction") for part in body.parts]
            pairs = [
                [obstacle.friction(numbers, key) for obstacle in self.obstacles] for key in keys
            ]
            return anp.array(pairs)[body.part_of]

        volume = self.per_point(lambda body: body.sizes)
        channels = self.air_channels(numbers, times) + self.controls.sample(numbers, times)
        return Inputs(
            self.per_point(lambda body: self.velocities(body, numbers)),
            volume * material("density") + self.per_point(lambda body: body.added_mass(numbers)),
            *_lame(material("youngs_modulus"), material("poisson_ratio")),
            material("viscosity"),
            self.per_point(friction),
            anp.stack(channels, axis=1),
        )


def _lame(youngs_modulus: Any, poisson_ratio: Any) -> tuple[Any, Any]:
    """The shear modulus μ and Lamé's first parameter λ [Pa]."""
    mu = youngs_modulus / (2 * (1 + poisson_ratio))
    return mu, 2 * mu * poisson_ratio / (1 - 2 * poisson_ratio)


def _material(part: Part, numbers: Numbers) -> tuple[float, float, float, float]:
    values = {name: float(numbers[key]) for name, key in part.keys.items()}
    mu, lam = _lame(values["youngs_modulus"], values["poisson_ratio"])
    return mu, lam, values["density"], values["viscosity"]
