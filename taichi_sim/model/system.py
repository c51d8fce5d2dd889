"""A scene's bodies with what acts between them, as the arrays that a solver takes."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.rest import Varied
from taichi_sim.bodies.subsystem import Finding
from taichi_sim.constraints.bonds import Constraints
from taichi_sim.contact.collision_mesh import CollisionMesh
from taichi_sim.contact.obstacles import as_rows, friction_table
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.channels import channel
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import power_of_two
from taichi_sim.multibody.system import Multibody
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.sensors.forces import ForceSensors
from taichi_sim.sensors.places import places_of
from taichi_sim.sensors.probes import Mark, Probes


class System(Assembly):
    def __init__(self, scene: Scene, signals: Signals, varied: Varied) -> None:
        super().__init__(scene, signals, varied)
        markers = [
            Mark(name, ("markers", name, "at"), each.body, np.array(each.at))
            for name, each in scene.markers.items()
        ]
        self.probes = Probes(scene, self.subsystems, markers)
        followed = [
            Mark(name, ("sensors", name), each.on, at)
            for name, each in scene.sensors.items()
            if each.on
            for at in places_of(each, self.probes.carriers[each.on])
        ]
        self.sensor_probes = Probes(scene, self.subsystems, followed, self.probes.arm_rows.stop)
        """The points that the sensors follow. Their `arms` come after the markers'."""
        for subsystem in self.subsystems:
            subsystem.connect(self)
        self.force_sensors = ForceSensors(self)
        self.collision_mesh = CollisionMesh(self)
        self.constraints = Constraints(self)
        self.multibody = (
            Multibody(self, self.constraints, self.force_sensors) if scene.is_multibody else None
        )
        own = (each.chambers for each in self.subsystems)
        self.chambers: list[Any] = [*self.constraints.chambers, *chain(*own)]
        self.is_coupled = bool(self.constraints.kinds) or self.collision_mesh.is_needed
        """Whether the soft bodies take forces from the constraints or the collision mesh."""
        self.computes_in_3d = scene.is_implicit or any(
            each.computes_in_3d for each in self.subsystems
        )
        origins = (each.origin for each in self.subsystems if each.origin is not None)
        origin = next(origins, self.start.positions.mean(axis=0))
        self.origin = in_space(origin) if self.computes_in_3d else origin
        """The point [m] that the kernels measure from: near the bodies, where f32 is finest."""
        is_shared = any(each.stiffness_key is None for each in self.subsystems)
        self.stiffness_owner = None if is_shared else self.subsystems[0]
        """The subsystem that sets `contact.stiffness` if all have their own key, or None."""

    @property
    def has_contact(self) -> bool:
        between = self.collision_mesh.is_needed or (self.soft_bodies and self.obstacles)
        return bool(between or any(each.has_self_contact for each in self.subsystems))

    @property
    def is_self_supporting(self) -> bool:
        return all(each.is_self_supporting for each in self.subsystems)

    @property
    def has_continuum(self) -> bool:
        return any(each.is_continuum for each in self.subsystems)

    @property
    def is_stiffly_constrained(self) -> bool:
        """Whether a turn meets a false stiffness in Newton's method, as in rubber. See `Newton`."""
        return self.has_continuum or any(each.has_stiff_joints for each in self.subsystems)

    def contact_masses(self, inputs: Inputs) -> Any:
        """Returns the masses that a contact meets [kg], (points,). A link's includes others'."""
        if not self.multibody:
            return inputs.mass
        felt = inputs[self.multibody]["link_felt_mass"]
        most = power_of_two(float(np.sum(getval(inputs.mass)[self.soft_points :])))
        return anp.concatenate([inputs.mass[: self.soft_points], anp.minimum(felt, 2 * most)])

    def crowd(self, body: Any) -> float:
        """Returns how many ties, and contacts of spheres with thin surfaces, act on one point."""
        return self.collision_mesh.crowd(body) + self.constraints.crowd(body)

    def masses(self, numbers: Numbers) -> Any:
        """Returns the masses [kg], (points,)."""
        return anp.concatenate(
            [each.mass(numbers, each.formed(numbers)) for each in self.subsystems]
        )

    def inputs(self, numbers: Numbers, contact: ContactValues) -> Inputs:
        formed = {each: each.formed(numbers) for each in self.subsystems}
        bodies = list(chain(*formed.values()))
        mass = anp.concatenate([each.mass(numbers, own) for each, own in formed.items()])
        parts: dict[object, Arrays] = {
            each: each.inputs(numbers, own) for each, own in formed.items()
        }
        owner, stiffness = self.stiffness_owner, contact.stiffness
        if owner and owner.is_stiffness_differentiable:
            stiffness = owner.stiffness(numbers)
        parts[self.constraints] = self.constraints.inputs(numbers, bodies, mass, stiffness)
        if self.multibody:
            parts[self.multibody] = self.multibody.inputs(numbers, parts)
        if self.scene.is_implicit and self.soft_bodies:
            parts[self] = {"friction": self._friction(numbers)}
        return Inputs(
            positions=anp.concatenate([self.positions(body) for body in bodies]),
            velocities=anp.concatenate([self.velocities(body, numbers) for body in bodies]),
            mass=mass,
            arms=anp.concatenate(
                [each.arms(numbers) for each in (self.probes, self.sensor_probes)]
            ),
            obstacles=as_rows(self.obstacles.placed(numbers), self.computes_in_3d),
            surfaces=self.collision_mesh.numbers(numbers, bodies, mass, contact.stiffness),
            contact=contact,
            parts=parts,
        )

    def _friction(self, numbers: Numbers) -> Any:
        """Returns Coulomb's coefficients, (soft `friction_keys`, those and then the obstacles)."""
        own = [key for each in self.soft_subsystems for key in each.friction_keys()[0]]
        return friction_table(numbers, own, self.obstacles)

    def control_times(self, times: np.ndarray) -> np.ndarray:
        """Returns `times`, with one more appended for implicit steps, which read their end."""
        if not self.scene.is_implicit:
            return times
        return np.concatenate([times, 2 * times[..., -1:] - times[..., -2:-1]], axis=-1)

    def controls(self, numbers: Numbers, times: np.ndarray) -> Any:
        """Returns the control channels for the steps between `times`, (steps, channels, 4)."""
        parts = (channels(numbers, times) for channels in self.control_parts)
        return anp.stack(list(chain(*parts)), axis=1)

    @property
    def control_parts(self) -> list[Callable[[Numbers, np.ndarray], Iterable[Any]]]:
        """The functions that sample the channels, in their order. Few parts read any one number."""
        parts: list[Any] = [*self.subsystems, self.constraints, self.obstacles]
        return [self._surroundings, *(each.channels for each in parts)]

    def _surroundings(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        wind = self.signals.sample(("air", "wind"), numbers, times[:-1])
        drag = numbers["air", "drag"] / self.mass_scaling
        quasi_static = self.scene.quasi_static
        if quasi_static and (damping := quasi_static.rate(self.scene.duration)):
            wind = wind * (drag / (drag + damping))
            drag = drag + damping
        return [
            channel(times, self.gravity(numbers), np.diff(times)[:, None]),
            channel(times, wind, drag),
        ]

    def findings(self, numbers: Numbers) -> list[Finding]:
        """Returns warnings and faults. Raises InputError for what cannot run at all."""
        parts: list[Any] = [*self.subsystems, self.collision_mesh, self.constraints]
        return [each for part in parts for each in part.findings(numbers)]

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """Returns a finding for each body whose strain or motion f32 would lose to rounding."""
        return [each for own in self.subsystems for each in own.too_fine_for_f32(numbers, dt)]
