"""The rigid bodies of a scene as arrays, and the stiffness and step that resolve their impacts."""

import math
from collections.abc import Mapping
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.obstacle_subsystem import HARD_STEP, HARD_TURN, ObstacleSubsystem
from taichi_sim.bodies.rigid.body import RigidBody, build_rigid_bodies
from taichi_sim.bodies.rigid.checks import find_warnings
from taichi_sim.bodies.subsystem import Finding
from taichi_sim.geometry.distances import depth_of
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.channels import RIGID_CHANNELS, channel
from taichi_sim.model.inputs import Arrays, ContactValues
from taichi_sim.model.poses import axial
from taichi_sim.model.start import as_matrices
from taichi_sim.model.steps import power_of_two
from taichi_sim.model.system import System
from taichi_sim.multibody.system import prefixed
from taichi_sim.multibody.tree import COORDINATE_DEFAULTS, Tree
from taichi_sim.scene.numbers import Numbers

SINKING, IMPACT_STEPS = 0.02, 50
"""The penetration at the hardest expected impact, as a fraction of a body's half-size, and the
number of steps that an impact takes. These keep a bounce's gradient within one percent."""
SINKING_BESIDE_SOFT, IMPACT_STEPS_BESIDE_SOFT = 0.1, 25
"""The same in a scene with soft bodies, where each step costs thousands of times as much."""
DEEPEST = 0.25
"""The most penetration, as a fraction of the depth of the thinnest piece."""
SETTLING, HEAVY = 5e-4, 8
"""How far the heaviest body's weight may compress one contact spring of the lightest, as a fraction
of a half-size. It holds if there are no soft bodies, and one is over `HEAVY` times the other."""
ONSET_STEPS = 3
"""The fewest steps that the fastest impact may take to cross `contact.smoothing`."""
TURN_PER_STEP = 0.01
"""The most that a body may rotate in one step of `dt: auto` [rad]."""
LONGEST_STEP = 2e-4
"""The longest step [s] without soft bodies."""
FRICTION_CROWD = 8
"""About how many times more friction accelerates a point on a body's surface than its centre."""


class RigidSubsystem(ObstacleSubsystem):
    bodies: list[RigidBody]
    system: System

    def build(self, specs: Mapping[str, Any], first_point: int) -> list[RigidBody]:
        self.channel_count = RIGID_CHANNELS * len(specs)
        self._is_hard = self.computes_in_3d = self.has_kinks = self.scene.has_hard_contact
        return build_rigid_bodies(self.scene, specs, first_point, self.varied)

    def connect(self, system: System) -> None:
        super().connect(system)
        self.has_self_contact, alone = bool(system.pairs), not system.soft_bodies
        self._steps = IMPACT_STEPS if alone else IMPACT_STEPS_BESIDE_SOFT
        depths = [depth_of(each.solid) for each in system.obstacles]
        sizes = [float(body.sizes[0]) ** (1 / system.scene.dimensions) / 2 for body in self.bodies]
        self._deepest = DEEPEST * min(depths, default=np.inf)
        share = SINKING if alone else SINKING_BESIDE_SOFT
        self.half_size = min(sizes)
        self.sinking = min(share * self.half_size, self._deepest)
        """The penetration allowed at the hardest expected impact [m]."""

    def mass(self, numbers: Numbers, formed: list[RigidBody]) -> Any:
        return anp.array([body.mass(numbers) for body in self.bodies])

    def inputs(self, numbers: Numbers, formed: list[RigidBody]) -> Arrays:
        unturned = np.tile(np.eye(4)[3], (len(formed), 1))
        orientations = self.system.start.stored.get("orientations", unturned)[: len(formed)]
        rotations = as_matrices(orientations)
        spins = [self._spin(body, numbers) for body in self.bodies]
        inertias = [body.inertia(numbers) for body in self.bodies]
        momenta = [
            R @ inertia @ R.T @ spin
            for R, inertia, spin in zip(rotations, inertias, spins, strict=True)
        ]
        # In 2D nothing can turn a body out of the plane.
        turning = np.ones(3) if self.scene.dimensions == 3 else np.eye(3)[2]
        return {
            "orientations": orientations,  # unit quaternions x, y, z, w, (bodies, 4)
            "rotations": rotations,  # (bodies, 3, 3)
            "angular_velocities": anp.stack(spins),  # [rad/s], (bodies, 3)
            "angular_momenta": anp.stack(momenta),  # [kg m²/s], (bodies, 3)
            # In the rest pose [1/(kg m²)], (bodies, 3, 3).
            "inverse_inertia": anp.stack([turning * anp.linalg.inv(each) for each in inertias]),
            "coefficients": self.system.pairs.numbers(numbers),  # see `PiecePairs`, (pairs, 3)
        }

    @property
    def trees(self) -> list[Tree]:
        return [Tree.of_free_body(self.scene.dimensions)] * len(self.bodies)

    def mechanism(self, numbers: Numbers) -> Arrays:
        formed, size = self.formed(numbers), self.scene.dimensions
        rotations = np.array([self.system.rotation(body, numbers) for body in formed])
        rates = []
        for body, R in zip(formed, rotations, strict=True):
            velocity, spin = (
                in_space(self.system.velocities(body, numbers)[0]),
                self._spin(body, numbers),
            )
            rates += [(velocity @ R)[:size], (spin @ R)[2 * (size == 2) :]]
        v, mass, nowhere = (
            anp.concatenate(rates),
            self.mass(numbers, formed),
            np.zeros((len(formed), 3)),
        )
        links = {
            "rotation": rotations,
            "shift": in_space(self.per_point(self.system.positions, formed)),
        }
        links |= {"mass": mass, "felt_mass": mass, "center": nowhere, "mount": nowhere}
        links["inertia"] = anp.stack([body.inertia(numbers) for body in self.bodies])
        joints = {name: np.full(len(v), each) for name, each in COORDINATE_DEFAULTS.items()}
        return prefixed("link", links) | prefixed("joint", joints | {"velocity": v})

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        channels = []
        for body in self.bodies:
            force, torque = (
                self.signals.sample((*body.key, name), numbers, times[:-1])
                for name in ("force", "torque")
            )
            channels += [channel(times, force), channel(times, axial(torque))]
        return channels

    def findings(self, numbers: Numbers) -> list[Finding]:
        return list(find_warnings(self.system, self.bodies, numbers, self.sinking))

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        return [(("contact", "law"), "hard contact holds to a micrometre")] * self._is_hard

    def pressing(self, body: RigidBody, numbers: Numbers) -> tuple[float, float]:
        return float(body.mass(numbers)), self.signals.largest((*body.key, "force"), numbers)

    def driven_speed(self, body: RigidBody, numbers: Numbers, height: float, speed: float) -> float:
        push = self.signals.largest((*body.key, "force"), numbers) / float(body.mass(numbers))
        duration, way = (
            self.scene.settle + self.scene.duration,
            max(height, 20 * body.bounding_radius),
        )
        speed += min(push * duration, (2 * push * way) ** 0.5)
        return speed + self.top_spin(body, numbers) * body.bounding_radius / 2

    def contact_smoothing(self, numbers: Numbers) -> float:
        if self._is_hard:
            return super().contact_smoothing(numbers)
        if not self._bears_heavy(numbers):
            return power_of_two(self.sinking)
        step = math.pi / self._steps / self.stiffness(numbers) ** 0.5
        return power_of_two(min(self.sinking, ONSET_STEPS * step * self._top_speed(numbers)))

    def stiffness(self, numbers: Numbers) -> float:
        if self._is_hard:
            return 1.0
        contact = self.scene.contact
        given = (
            (contact.rigid_stiffness or "auto") if self.system.soft_bodies else contact.stiffness
        )
        return power_of_two(self.contact_stiffness(numbers)) if given == "auto" else given

    def contact_stiffness(self, numbers: Numbers) -> float:
        """Returns the rigid contact stiffness [1/s²], lowered if a given `dt` cannot resolve it."""
        dt, ratio = self.scene.dt, self._mass_ratio(numbers)
        # A light body must also stop the heaviest that may pinch it.
        squared = max(1 / self.sinking**2, ratio / self._deepest**2)
        wanted = self._top_speed(numbers) ** 2 * squared
        if self._bears_heavy(numbers):
            weight = ratio * float(np.linalg.norm(numbers["gravity",]))
            wanted = max(wanted, weight / (SETTLING / SINKING * self.sinking))
        return wanted if dt == "auto" else min(wanted, (math.pi / self._steps / dt) ** 2)

    def accurate_step(self, numbers: Numbers, contact: ContactValues) -> float:
        system, steps = self.system, [np.inf]
        rates = [self.top_spin(body, numbers) + 1e-30 for body in self.bodies]
        if self._is_hard:
            return min(HARD_STEP, HARD_TURN / max(rates))
        if not system.soft_bodies:
            steps.append(LONGEST_STEP)
        if system.pairs:
            steps.append(math.pi / self._steps / contact.of(self.stiffness_key) ** 0.5)
        return min(*steps, TURN_PER_STEP / max(rates))

    def stable_steps(self, numbers: Numbers, contact: ContactValues) -> list[float]:
        """Returns each body's stable step [s], from the most points that may touch it at once."""
        system, steps = self.system, []
        is_sprung = bool(system.pairs) and not self._is_hard
        rubbing = self.scene.contact.friction_step(numbers["gravity",], FRICTION_CROWD)
        longest = min(rubbing, 1.0) if is_sprung else 1.0
        if self._is_hard:
            longest = self.longest_hard_step(numbers)
        for body in self.bodies:
            own = [index for index, each in enumerate(system.obstacles) if each.key == body.key]
            contact_samples = max(
                system.pairs.weight(i) * len(system.pairs.contact_samples[i].inset) for i in own
            )
            springs = (6 + self.leverage(body, numbers) * contact_samples) * is_sprung
            stable = self.step_beside_soft(
                body, numbers, contact, contact.of(self.stiffness_key) * springs
            )
            turning = 20 * TURN_PER_STEP / (self.top_spin(body, numbers) + 1e-30)
            steps.append(min(stable, turning, longest))
        return steps

    def top_spin(self, body: RigidBody, numbers: Numbers) -> float:
        """Returns the highest angular speed that the body may reach without impacts [rad/s]."""
        system, scene = self.system, self.system.scene
        torque = system.signals.largest((*body.key, "torque"), numbers)
        gained = (
            torque * (scene.settle + scene.duration) / np.linalg.eigvalsh(body.inertia(numbers))[0]
        )
        return float(np.linalg.norm(self._spin(body, numbers)) + gained)

    def _top_speed(self, numbers: Numbers) -> float:
        speeds = (self.system.top_speed(body, numbers) for body in self.system.bodies)
        return max(*speeds, self.sinking / SINKING / self.scene.duration)

    def _mass_ratio(self, numbers: Numbers) -> float:
        masses = [float(body.mass(numbers)) for body in self.bodies]
        return max(masses) / min(masses)

    def _bears_heavy(self, numbers: Numbers) -> bool:
        """Returns whether one body may come to rest on a far lighter one, with no soft bodies."""
        has_weight = bool(np.any(numbers["gravity",])) and not self.system.soft_bodies
        return has_weight and self._mass_ratio(numbers) > HEAVY

    def _spin(self, body: RigidBody, numbers: Numbers) -> Any:
        """Returns the initial angular velocity [rad/s], (3,)."""
        stored = self.system.start.stored.get("angular_velocities", np.zeros((len(self.bodies), 3)))
        return stored[body.index] + axial(
            anp.reshape(numbers[(*body.key, "angular_velocity")], (-1,))
        )

    def leverage(self, body: RigidBody, numbers: Numbers) -> float:
        spread = float(np.trace(body.moments(numbers).spread))
        own = np.trace(body.inertia(numbers)) / (2 if body.positions.shape[1] == 3 else 3)
        return 1 + 3 * float(body.mass(numbers) * spread / own)
