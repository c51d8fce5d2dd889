"""The MPM bodies of a scene as arrays, and their stable step."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.bodies.mpm import steps
from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.checks import find_warnings
from taichi_sim.bodies.mpm.flooding import floodings
from taichi_sim.bodies.mpm.liquids import first_liquids
from taichi_sim.bodies.mpm.monitors import InertiaMonitor, TearingMonitor
from taichi_sim.bodies.mpm.particles import LOCKING_RATIO, Particles, constant_count
from taichi_sim.bodies.mpm.resolution import require_resolved
from taichi_sim.bodies.mpm.surface import ParticleSurface
from taichi_sim.bodies.subsystem import Finding, Footprint, Monitor
from taichi_sim.contact.surface import ContactSurface
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.model.parameters import shapes_something
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

CONTACT_SMOOTHING = 0.01
"""The `auto` value of the contact's smoothing, in particle spacings."""


SHRINKING = 0.5
"""The factor on the step where a job reshapes an elastic body, whose cells may get narrower."""


class MpmSubsystem(Particles):
    stiffness_key, is_stiffness_differentiable = "mpm_stiffness", True
    matrix_field = "deformations"

    @property
    def has_self_contact(self) -> bool:  # type: ignore[override]
        return bool(self.elastic and self.elastic.may_touch)

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        return any(model.name != "fluid" for model in self.yielding)

    @property
    def transient_points(self) -> int:  # type: ignore[override]
        return 0 if self.on_world_grid or self.system.is_coupled else self.points.stop

    def state_fields(self) -> dict[str, tuple[int, ...]]:
        """Returns the fields. `volume_strain` only passes from one stage of a step to another.
        An immersed body's `earlier_v` is the last step's velocity and then 1, or else zero."""
        size, is_flowing = self.scene.dimensions, bool(self.on_world_grid)
        return {
            **dict.fromkeys((*["C"] * is_flowing, "F"), (size, size)),
            **dict.fromkeys(["slip"] * is_flowing, (len(self.system.origin),)),
            **dict.fromkeys(["memory"] * any(each.remembers for each in self.models), ()),
            **dict.fromkeys(["volume_strain"] * self.shares_pressure, ()),
            **dict.fromkeys(["earlier_v"] * bool(self.immersed), (size + 1,)),
        }

    def reset_weights(self, weights_at: Callable) -> dict[str, tuple[str, np.ndarray]]:
        found = {
            "deformations": ("x", self.per_point(lambda body: weights_at(body, body.positions)[1]))
        }
        if grids := self.elastic.grids.values():
            weights = np.concatenate([weights_at(grid.body, grid.positions)[0] for grid in grids])
            found |= {"node_u": ("x", weights), "node_v": ("v", weights)}
        return found

    def surfaces(self) -> list[ContactSurface]:
        return [ParticleSurface(self, *each) for each in zip(self.bodies, self.groups, strict=True)]

    def force_owners(self) -> list[tuple[Key, object]]:
        """The bodies of a group are one material, and its liquids press on obstacles as one."""
        keys, firsts = {body.points.start: body.key for body in self.bodies}, first_liquids(self)
        return [
            (keys[firsts[group]] if body.liquid.any() else body.key, group)
            for body, group in zip(self.bodies, self.groups.tolist(), strict=True)
        ]

    def reshaping_allowance(self, keys: Sequence[Key]) -> tuple[float, list[Key]]:
        # At the ends of their ranges, rest shapes have cells too narrow for any usable step.
        held = [key for key in keys if shapes_something(key) and key[1] in self.elastic.grids]
        return SHRINKING if held else 1.0, held

    def finer(self, contact: ContactValues) -> dict[Key, Any]:
        return {
            ("domain", "cell"): self.domain.cell / 2,
            ("contact", "smoothing"): contact.smoothing / 2,
        }

    def rounding_hazard(self) -> str | None:
        return "material on the domain's grid" if self.on_world_grid else None

    def footprint(self) -> Footprint:
        size, elastic = self.scene.dimensions, self.elastic
        # Without the particles' rows, a step keeps only the nodes and the friction springs.
        saved = size * (2 * self.system.points + elastic.node_count * (2 + elastic.is_viscous))
        return Footprint(
            2 ** (size + 2), size**2 * self.points.stop, saved if self.transient_points else None
        )

    def monitors(self, numbers: Numbers, inputs: Inputs) -> list[Monitor]:
        found: list[Monitor] = [InertiaMonitor(self, inputs)] if self.scene.quasi_static else []
        return found + (
            [TearingMonitor(self), *floodings(self, inputs, numbers)] if self.on_world_grid else []
        )

    def require_resolved(self) -> None:
        for body in self.bodies:
            require_resolved(self.scene, body, self.elastic.grids.get(body.name))

    def findings(self, numbers: Numbers) -> list[Finding]:
        bodies = self.started(numbers)
        obstacles = self.system.obstacles_at_start(numbers)
        return find_warnings(self.scene, bodies, self.groups, obstacles, numbers)

    def touching_mass(self, body: ObstacleBody, numbers: Numbers) -> float:
        """Returns the mass [kg] of a layer of particles over half of the body's bounding box."""
        extent = np.ptp(body.rest.bounds, axis=0)
        layers = (each.spacing * np.max(each.material("density", numbers)) for each in self.bodies)
        return float(np.sum(extent.prod() / extent) * max(layers))

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """Returns a warning for each body whose strain or motion would be lost to rounding.

        A clamped beam at a strain of 1e-4 is 1% off in f32, and at 1e-5 it is 15% off.
        """
        findings = list[Finding]()
        for body in self.bodies:
            shear, lam = body.moduli(numbers)
            mu = np.where(shear > 0, shear, lam / 2).min()
            length = float(body.extent.max())
            speed = self.system.top_speed(body, numbers, 0.0)
            stress = steps.estimated_stress(self, body, numbers, speed)
            if 0 < (strain := stress / (2 * mu)) < 1e-4:
                findings.append(((*body.key, "material"), f"its strain is only about {strain:.0e}"))
            elif (
                0 < (travel := dt * self.system.top_speed(body, numbers, length)) < 1e-6 * length
                and strain < 1e-2
            ):
                findings.append((body.key, f"it moves only about {travel:.0e} m in a step"))
        return findings

    def contact_smoothing(self, numbers: Numbers) -> float:
        return CONTACT_SMOOTHING * min(body.spacing for body in self.bodies)

    def stable_steps(self, numbers: Numbers, contact: ContactValues) -> list[float]:
        return [self._stable_step(body, numbers, contact.stiffness) for body in self.bodies]

    def coarsest_step(self, numbers: Numbers) -> float:
        """Returns roughly the world grid's step limit [s], without contact or a safety margin.
        A rest grid and its contact are finer than the cell, and shorten a step that suits it."""
        return 1.5 * min(
            min(
                steps.travel_step(self, body, numbers),
                steps.world_grid_step(self, body, numbers, 0, 0),
            )
            for body in self.bodies
        )

    def _stable_step(self, body: ParticleBody, numbers: Numbers, shared_stiffness: float) -> float:
        system, grid = self.system, self.elastic.grids.get(body.name)
        own = 0 if grid else system.collision_mesh.sphere_crowd + bool(system.obstacles)
        contacts = [(self.stiffness(numbers), own), (shared_stiffness, system.crowd(body))]
        contact = sum(count * stiffness for stiffness, count in contacts)
        damping = sum(count * stiffness**0.5 for stiffness, count in contacts)
        damping *= 2 * self.scene.contact.damping
        density = self.material_of(body, numbers)[2].min()
        contact += system.constraints.tendons.squared_frequency(body, numbers, density)
        if grid and self.immersed:
            pressing, sound_damping = steps.immersion(self, numbers, density)
            contact, damping = contact + pressing, damping + sound_damping
        if grid:
            step = steps.rest_grid_step(self, grid, numbers, contact, damping)
        else:
            step = steps.world_grid_step(self, body, numbers, contact, damping)
        return min(step, steps.travel_step(self, body, numbers))

    def mass(self, numbers: Numbers, formed: list[ParticleBody]) -> Any:
        def own(body: ParticleBody) -> Any:
            return body.sizes * body.material("density", numbers) + body.added_mass(numbers)

        return self.system.mass_scaling * self.per_point(own, formed)

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        return self.controls.sample(numbers, times, in_space(self.origin))

    def inputs(self, numbers: Numbers, formed: list[ParticleBody]) -> Arrays:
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
        nodes = self.elastic.inputs(numbers, self.mass(numbers, formed)) if self.elastic else {}
        stored = self.system.start.stored
        return nodes | {
            "deformations": stored.get("deformations", np.eye(self.scene.dimensions)),
            "contact_stiffness": self.stiffness(numbers),  # [1/s²]
            "blend_time": self.blend_time(numbers),  # [s]
            # The rest have a row for each particle. The kernels keep the layout's volumes, so a
            # change of volume scales the moduli instead.
            "rest_volume": volume,  # [m³]
            "mu": growth * mu,  # [Pa]
            "lam": growth * lam,  # [Pa]
            "viscosity": growth * viscosity,  # [Pa·s]
            # The part of λ that acts on the volume strain of the neighbourhood [Pa].
            "shared_modulus": growth * excess if self.shares_pressure else np.zeros(0),
            # A factor on the stress, and then the model's own constants.
            "constants": anp.stack(constants, axis=1) if width else np.zeros((len(growth), 0)),
            "friction": self.per_point(friction),  # (particles, obstacles)
            "weights": self.controls.weights(formed, numbers),  # (particles, slots)
        }


def _can_share(body: ParticleBody) -> np.ndarray:
    return body.by_part([1.0 * bool(part.model.volume_strain) for part in body.parts])
