"""The MPM bodies of a scene as arrays, and their stable step."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.materials.models import MaterialModel
from taichi_sim.model.mpm.bodies import ParticleBody
from taichi_sim.model.mpm.checks import find_warnings
from taichi_sim.model.mpm.controls import Controls
from taichi_sim.model.mpm.groups import find_groups
from taichi_sim.model.mpm.pins import build_pins
from taichi_sim.model.part import Finding, Part
from taichi_sim.model.rest import Varied
from taichi_sim.model.rigid.bodies import RigidBody
from taichi_sim.model.steps import oscillator_step
from taichi_sim.scene.fields import Samples
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

if TYPE_CHECKING:
    from taichi_sim.model.system import System

LOCKING_RATIO = 4.0
"""Beyond so many times μ, which is at ν = 0.4, ever more of λ acts on a neighbourhood's volume.
If each particle kept its own volume, the grid would have too few ways left to move."""
TRAVEL_PER_STEP = 0.4
"""In cells, at the highest speed that can be foreseen."""


class Particles(Part):
    bodies: list[ParticleBody]

    def __init__(self, system: "System", bodies: list[ParticleBody], varied: Varied) -> None:
        super().__init__(system, bodies)
        scene = self.scene
        self.domain = self.scene.grid
        positions = system.start.positions
        middle = positions[self.points].mean(axis=0) - self.domain.min
        self.origin_node = np.round(middle / self.domain.cell).astype(int)
        self.origin = self.domain.min + self.origin_node * self.domain.cell
        self.groups = find_groups(bodies, positions)
        """For each body. Those of one group share a velocity field."""
        for body in self.bodies if scene.initial else ():
            if body.rest.varied or varied((*body.key, "lattice")):
                cause = (
                    f"is a state of one rest shape, so that of '{body.name}' cannot be a parameter"
                )
                raise scene.source.error(("initial",), cause, "Use `settle`.")
        models = {part.model for body in self.bodies for part in body.parts}
        self.models = tuple(sorted(models, key=lambda model: model.name))
        self.yielding = tuple(model for model in self.models if model.yields(scene.dimensions))
        self.pins = build_pins(scene, self.bodies, system.start)
        self.controls = Controls(self.bodies, self.pins, self.signals)
        self.shares_pressure = any(_may_lock(body, varied) for body in bodies)

    def findings(self, numbers: Numbers) -> list[Finding]:
        bodies = self.started(numbers)
        obstacles = self.system.obstacles_at_start(numbers)
        return find_warnings(self.scene, bodies, self.groups, obstacles, numbers)

    def touching_mass(self, body: RigidBody, numbers: Numbers) -> float:
        """A layer of particles over half of the box around it."""
        extent = np.ptp(body.rest.bounds, axis=0)
        layers = (each.spacing * np.max(each.material("density", numbers)) for each in self.bodies)
        return float(np.sum(extent.prod() / extent) * max(layers))

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """A clamped beam at a strain of 1e-4 is 1% off in f32, and at 1e-5 it is 15% off."""
        findings = list[Finding]()
        gravity = float(np.linalg.norm(self.system.gravity(numbers)))
        for body in self.bodies:
            shear, lam, densities, _ = self.material_of(body, numbers)
            mu = np.where(shear > 0, shear, lam / 2).min()
            density = densities.min()
            length = float(np.ptp(body.solid.bounds, axis=0).max())
            volume = body.sizes.sum()
            forces = (key for key in self.controls.forces if key in body.selections)
            muscles = (key for key in self.controls.muscles if key in body.selections)
            stress = (
                density * gravity * length
                + self.system.top_speed(body, numbers, 0.0) * math.sqrt(2 * mu * density)
                + sum(self.signals.largest((*key, "force"), numbers) for key in forces)
                * length
                / volume
                + sum(np.max(self._active_stress(key, numbers)) for key in muscles)
                + self.system.coupling.stress_in(body, numbers)
            )
            if 0 < (strain := stress / (2 * mu)) < 1e-4:
                findings.append(((*body.key, "material"), f"its strain is only about {strain:.0e}"))
            elif (
                0 < (travel := dt * self.system.top_speed(body, numbers, length)) < 1e-6 * length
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
        materials = (self.material_of(body, numbers) for body in self.bodies)
        fastest = max(np.max((lam + 2 * mu) / rho) for mu, lam, rho, _ in materials)
        return float(2 * fastest / self.domain.cell**2)

    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        """The fastest mode is a lone particle's breathing."""
        coupling, cell = self.system.coupling, self.domain.cell
        anchoring = 1.25 * bool(self.pins)

        def step(body: ParticleBody) -> float:
            mu, lam, density, viscosity = self.material_of(body, numbers)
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
            modulus += 4 * coupling.pressure_in(body, numbers)
            contact = contact_stiffness * (bool(self.system.obstacles) + coupling.crowd(body))
            contact_damping = 2 * self.scene.contact.damping * contact / contact_stiffness**0.5
            contact += coupling.tendons.squared_frequency(body, numbers, density.min())
            inertia = density * cell**2 / 4
            return oscillator_step(
                modulus / inertia + contact, 2 * viscosity / inertia + contact_damping
            ).min()

        height = math.dist(self.domain.min, self.domain.max)
        return [
            min(
                TRAVEL_PER_STEP * cell / max(self.system.top_speed(body, numbers, height), 1e-30),
                step(body),
            )
            for body in self.bodies
        ]

    def mass(self, numbers: Numbers, formed: list[ParticleBody]) -> Any:
        def own(body: ParticleBody) -> Any:
            return body.sizes * body.material("density", numbers) + body.added_mass(numbers)

        return self.system.mass_scaling * self.per_point(own, formed)

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        return self.controls.sample(numbers, times)

    def inputs(self, numbers: Numbers, formed: list[ParticleBody]) -> dict[str, Any]:
        def friction(body: ParticleBody) -> Any:
            keys = [part.keys.get("friction") for part in body.parts]
            columns = [
                body.by_part([obstacle.friction(numbers, key) for key in keys])
                for obstacle in self.system.obstacles
            ]
            return anp.stack(columns, axis=1) if columns else np.zeros((len(body.sizes), 0))

        width = constant_count(self.models)
        materials = zip(*(self.material_of(body, numbers) for body in self.bodies), strict=True)
        mu, lam, _, viscosity = map(anp.concatenate, materials)
        volume = self.per_point(lambda body: body.sizes, formed)
        growth = volume / self.per_point(lambda body: body.sizes)
        columns = zip(*(body.constants(numbers, width - 1) for body in self.bodies), strict=True)
        constants = [growth, *map(anp.concatenate, columns)]
        limit = LOCKING_RATIO * mu + 1e-30
        excess = anp.maximum(lam, limit)
        excess = self.per_point(_can_share) * (excess - limit**2 / excess)
        return {
            "mu": growth * mu,
            "lam": growth * lam,
            "viscosity": growth * viscosity,
            "shared_modulus": growth * excess if self.shares_pressure else np.zeros(0),
            "constants": anp.stack(constants, axis=1) if width else np.zeros((len(growth), 0)),
            "friction": self.per_point(friction),
            "weights": self.controls.weights(formed, numbers),
        }

    def material_of(self, body: ParticleBody, numbers: Numbers) -> tuple[Any, Any, Any, Any]:
        """Each particle's μ, λ, density with any scaling, and viscosity."""
        density, viscosity = (body.material(name, numbers) for name in ("density", "viscosity"))
        return *body.moduli(numbers), self.system.mass_scaling * density, viscosity


def _can_share(body: ParticleBody) -> np.ndarray:
    return body.by_part([1.0 * bool(part.model.swelling) for part in body.parts])


def _may_lock(body: ParticleBody, varied: Varied) -> bool:
    for part in (part for part in body.parts if part.model.swelling):
        key = part.constant_keys.get("poisson_ratio")
        ratio = body.given(key) if key else part.model.constants["poisson_ratio"]
        highest = np.max(ratio.at(body.positions)) if isinstance(ratio, Samples) else ratio
        if highest > LOCKING_RATIO / (2 * LOCKING_RATIO + 2) or (key and varied(key)):
            return True
    return False


def constant_count(models: Iterable[MaterialModel]) -> int:
    """The columns of `Inputs.constants`."""
    return max((0 if each.takes_moduli else 1 + len(each.constants)) for each in models)
