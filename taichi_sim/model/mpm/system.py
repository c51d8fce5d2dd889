"""The MPM bodies of a scene as arrays, and their stable step."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.materials.models import MaterialModel
from taichi_sim.model.mpm.bodies import ParticleBody, build_bodies
from taichi_sim.model.mpm.checks import find_warnings
from taichi_sim.model.mpm.controls import Controls
from taichi_sim.model.mpm.pins import build_pins
from taichi_sim.model.rest import Varied
from taichi_sim.model.rigid.bodies import RigidBody
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import oscillator_step
from taichi_sim.model.system import Finding, Inputs, System
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

MAX_CELLS = 2**31
TRAVEL_PER_STEP = 0.4
"""In cells, at the highest speed that can be foreseen."""


@dataclass(frozen=True)
class MpmInputs(Inputs):
    """The kernels keep the layout's volumes, so a change of volume scales the moduli instead."""

    mu: np.ndarray
    """[Pa], (particles,)"""
    lam: np.ndarray
    """[Pa], (particles,)"""
    viscosity: np.ndarray
    """[Pa·s], (particles,)"""
    constants: np.ndarray
    """A factor on the stress, and then the model's own constants: (particles, any)."""
    friction: np.ndarray
    """(particles, obstacles)"""
    weights: np.ndarray
    """(particles, slots); see `controls.py`."""


class MpmSystem(System):
    bodies: list[ParticleBody]

    def __init__(self, scene: Scene, signals: Signals, varied: Varied) -> None:
        self.domain = domain = scene.grid
        if np.prod(np.subtract(domain.max, domain.min) / domain.cell + 16) > MAX_CELLS:
            cause = f"makes more than {MAX_CELLS:.1e} cells"
            raise scene.source.error(("domain", "cell"), cause, "Enlarge it, or shrink the domain.")
        super().__init__(scene, signals, build_bodies(scene, varied), varied)
        for body in self.bodies if scene.initial else ():
            if body.rest.varied or varied((*body.key, "lattice")):
                cause = (
                    f"is a state of one rest shape, so that of '{body.name}' cannot be a parameter"
                )
                raise scene.source.error(("initial",), cause, "Use `settle`.")
        models = {part.model for body in self.bodies for part in body.parts}
        self.models = tuple(sorted(models, key=lambda model: model.name))
        self.yielding = tuple(model for model in self.models if model.yields(scene.dimensions))
        self.pins = build_pins(scene, self.bodies, self.start)
        self.controls = Controls(self.bodies, self.pins, signals)

    def findings(self, numbers: Numbers) -> list[Finding]:
        bodies, obstacles = self.started(numbers), self.obstacles_at_start(numbers)
        return super().findings(numbers) + find_warnings(self.scene, bodies, obstacles, numbers)

    def touching_mass(self, body: RigidBody, numbers: Numbers) -> float:
        """A layer of particles over half of the box around it."""
        extent = np.ptp(body.rest.bounds, axis=0)
        layers = (each.spacing * np.max(each.material("density", numbers)) for each in self.bodies)
        return float(np.sum(extent.prod() / extent) * max(layers))

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """A clamped beam at a strain of 1e-4 is 1% off in f32, and at 1e-5 it is 15% off."""
        findings, gravity = (
            super().too_fine_for_f32(numbers, dt),
            float(np.linalg.norm(numbers["gravity",])),
        )
        for body in self.bodies:
            shear, lam, densities, _ = material_of(body, numbers)
            mu, density = np.where(shear > 0, shear, lam / 2).min(), densities.min()
            length, volume = float(np.ptp(body.solid.bounds, axis=0).max()), body.sizes.sum()
            forces = (key for key in self.controls.forces if key in body.selections)
            muscles = (key for key in self.controls.muscles if key in body.selections)
            stress = (
                density * gravity * length
                + self.top_speed(body, numbers, 0.0) * math.sqrt(2 * mu * density)
                + sum(self.signals.largest((*key, "force"), numbers) for key in forces)
                * length
                / volume
                + sum(np.max(self._active_stress(key, numbers)) for key in muscles)
            )
            if 0 < (strain := stress / (2 * mu)) < 1e-4:
                findings.append(((*body.key, "material"), f"its strain is only about {strain:.0e}"))
            elif (
                0 < (travel := dt * self.top_speed(body, numbers, length)) < 1e-6 * length
                and strain < 1e-2
            ):
                findings.append((body.key, f"it moves only about {travel:.0e} m in a step"))
        return findings

    def _active_stress(self, muscle: Key, numbers: Numbers) -> np.ndarray:
        return numbers[(*muscle, "strength")] * self.signals.largest((*muscle, "signal"), numbers)

    def contact_smoothing(self, numbers: Numbers) -> float:
        return self.domain.cell / 4

    def contact_stiffness(self, numbers: Numbers) -> float:
        """That of one cell of the stiffest material."""
        materials = (material_of(body, numbers) for body in self.bodies)
        fastest = max(np.max((lam + 2 * mu) / rho) for mu, lam, rho, _ in materials)
        return float(2 * fastest / self.domain.cell**2)

    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        """The fastest mode is a lone particle's breathing."""
        contact = contact_stiffness if self.obstacles else 0.0
        contact_damping, cell = 2 * self.scene.contact.damping * contact**0.5, self.domain.cell

        anchoring = 1.25 * bool(self.pins)

        def step(body: ParticleBody) -> float:
            mu, lam, density, viscosity = material_of(body, numbers)
            muscles = (key for key in self.controls.muscles if key in body.selections)
            active = sum(
                self._active_stress(key, numbers) * body.selections[key] for key in muscles
            )
            modulus = 2 * mu + self.scene.dimensions * np.maximum(lam, 0)
            modulus += body.by_part(
                [part.model.stiffening(**part.constants(numbers)) for part in body.parts]
            )
            modulus += active * np.minimum(2 + active / (mu + 1e-30), 12)
            modulus += anchoring * (lam + 2 * mu)
            inertia = density * cell**2 / 4
            return oscillator_step(
                modulus / inertia + contact, 2 * viscosity / inertia + contact_damping
            ).min()

        height = math.dist(self.domain.min, self.domain.max)
        return [
            min(
                TRAVEL_PER_STEP * cell / max(self.top_speed(body, numbers, height), 1e-30),
                step(body),
            )
            for body in self.bodies
        ]

    def inputs(self, numbers: Numbers, times: np.ndarray) -> MpmInputs:
        def friction(body: ParticleBody) -> Any:
            keys = [part.keys.get("friction") for part in body.parts]
            columns = [
                body.by_part([obstacle.friction(numbers, key) for key in keys])
                for obstacle in self.obstacles
            ]
            return anp.stack(columns, axis=1) if columns else np.zeros((len(body.sizes), 0))

        formed, width = self.formed(numbers), constant_count(self.models)
        materials = zip(*(material_of(body, numbers) for body in self.bodies), strict=True)
        mu, lam, density, viscosity = map(anp.concatenate, materials)
        volume = self.per_point(lambda body: body.sizes, formed)
        growth = volume / self.per_point(lambda body: body.sizes)
        columns = zip(*(body.constants(numbers, width - 1) for body in self.bodies), strict=True)
        constants = [growth, *map(anp.concatenate, columns)]
        mass = volume * density + self.per_point(lambda body: body.added_mass(numbers), formed)
        return MpmInputs(
            **self.common_inputs(
                numbers, times, formed, mass, self.controls.sample(numbers, times)
            ),
            mu=growth * mu,
            lam=growth * lam,
            viscosity=growth * viscosity,
            constants=anp.stack(constants, axis=1) if width else np.zeros((len(growth), 0)),
            friction=self.per_point(friction),
            weights=self.controls.weights(formed, numbers),
        )


def constant_count(models: Iterable[MaterialModel]) -> int:
    """The columns of `Inputs.constants`."""
    return max((0 if each.takes_moduli else 1 + len(each.constants)) for each in models)


def material_of(body: ParticleBody, numbers: Numbers) -> tuple[Any, Any, Any, Any]:
    """Each particle's μ, λ, density and viscosity."""
    density, viscosity = (body.material(name, numbers) for name in ("density", "viscosity"))
    return *body.moduli(numbers), density, viscosity
