"""What every kind of physics tells the model about its bodies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.solids import Kind
from taichi_sim.model.body import Body
from taichi_sim.model.channels import channel
from taichi_sim.model.gauges import Gauges
from taichi_sim.model.obstacles import Obstacle, Obstacles, as_rows
from taichi_sim.model.poses import axial
from taichi_sim.model.probes import Probes
from taichi_sim.model.rest import Varied
from taichi_sim.model.rigid import checks
from taichi_sim.model.rigid.bodies import RigidBody, build_rigid_bodies
from taichi_sim.model.rigid.impacts import Impacts
from taichi_sim.model.rigid.pairs import Pairs
from taichi_sim.model.signals import Signals
from taichi_sim.model.start import find_start
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

Finding = tuple[Key, str]
"""A warning, and the key that it is about."""


@dataclass(frozen=True)
class Inputs:
    """What the engine differentiates by. Each kind of physics adds its own arrays."""

    positions: np.ndarray
    """At the start [m], (points, dimensions)."""
    velocity: np.ndarray
    """At the start [m/s], (points, dimensions)."""
    mass: np.ndarray
    """[kg], (points,)"""
    spin: np.ndarray
    """At the start [rad/s], (rigid bodies, 3)."""
    angular_momentum: np.ndarray
    """At the start [kg m²/s], (rigid bodies, 3)."""
    inverse_inertia: np.ndarray
    """At rest [1/(kg m²)], (rigid bodies, 3, 3)."""
    pairs: np.ndarray
    """See `Pairs.numbers`."""
    obstacles: np.ndarray
    """See `as_rows`."""
    arms: np.ndarray
    """See `Probes.arms`."""
    controls: np.ndarray
    """(steps, channels, 4); see `channels.py`."""


def _of_latest_numbers(method: Callable[[Any, Numbers], Any]) -> Callable[[Any, Numbers], Any]:
    """Remembers the latest result, which every body asks for in turn."""
    slot = f"{method.__name__}_latest"

    def remembering(self: Any, numbers: Numbers) -> Any:
        if getattr(self, slot, (None,))[0] is not numbers:
            setattr(self, slot, (numbers, method(self, numbers)))
        return getattr(self, slot)[1]

    return remembering


class System(ABC):
    """The soft `bodies` of one kind of physics, and the `rigids`, whose points follow."""

    computes_in_3d = False
    """Whether its kernels take a 2D scene for one in the plane z = 0."""

    def __init__(
        self, scene: Scene, signals: Signals, bodies: Sequence[Body], varied: Varied
    ) -> None:
        self.scene, self.signals, self.bodies = scene, signals, bodies
        self.soft_points = bodies[-1].points.stop if bodies else 0
        self.rigids = build_rigid_bodies(scene, self.soft_points, varied)
        self.all_bodies: list[Body] = [*bodies, *self.rigids]
        at_rest = self.per_point(lambda body: body.positions, self.all_bodies)
        self.start = find_start(scene, at_rest, len(self.rigids))
        self.obstacles = Obstacles(scene, signals, self.rigids, varied)
        self.pairs, self.impacts = Pairs(self.obstacles), Impacts(self)
        self.probes = Probes(scene, self.all_bodies, self.soft_points)
        self.gauges = Gauges(scene, [key for body in bodies for key in self.pin_keys(body)])

    @property
    def has_contact(self) -> bool:
        return bool(self.obstacles)

    def per_point(self, values: Callable[[Any], Any], bodies: Sequence[Body] = ()) -> Any:
        """`values` of each body, end to end; by default of the soft ones."""
        return anp.concatenate([values(body) for body in bodies or self.bodies])

    def formed(self, numbers: Numbers) -> list[Any]:
        return [body.formed(numbers) for body in self.bodies]

    def started(self, numbers: Numbers) -> list[Any]:
        """The soft bodies with the positions that they start at."""
        return [replace(body, positions=self.positions(body)) for body in self.formed(numbers)]

    def obstacles_at_start(self, numbers: Numbers) -> list[Obstacle]:
        poses = {
            body.key: (self.start.rotations[body.index], self.positions(body.formed(numbers))[0])
            for body in self.rigids
        }
        placed = self.obstacles.placed(numbers)
        return [each.moved(*poses[each.key]) if each.is_free else each for each in placed]

    def positions(self, body: Body) -> np.ndarray:
        """At the start [m], (points, dimensions)."""
        return self.start.positions[body.points] if self.scene.initial else body.positions

    def velocities(self, body: Body, numbers: Numbers) -> Any:
        """At the start [m/s], (points, dimensions)."""
        return self.start.velocities[body.points] + numbers[(*body.key, "velocity")]

    def spin(self, body: RigidBody, numbers: Numbers) -> Any:
        """At the start [rad/s], (3,)."""
        own = axial(anp.reshape(numbers[(*body.key, "angular_velocity")], (-1,)))
        return self.start.spins[body.index] + own

    def common_inputs(
        self, numbers: Numbers, times: np.ndarray, formed: list[Any], mass: Any, channels: list[Any]
    ) -> dict[str, Any]:
        """The fields of `Inputs`, from what the soft bodies add to them."""

        def sampled(*key: str | int) -> Any:
            return self.signals.sample(key, numbers, times[:-1])

        def by_rigid(values: Callable[[RigidBody], Any], *shape: int) -> Any:
            return anp.reshape(anp.array([values(body) for body in self.rigids]), (-1, *shape))

        def angular_momentum(body: RigidBody) -> Any:
            turn = self.start.rotations[body.index]
            return turn @ body.inertia(numbers) @ turn.T @ self.spin(body, numbers)

        channels = [
            channel(times, numbers["gravity",], np.diff(times)[:, None]),
            channel(times, sampled("air", "wind"), numbers["air", "drag"]),
            *channels,
            *self.obstacles.channels(numbers, times),
        ]
        for body in self.rigids:
            loads = sampled(*body.key, "force"), axial(sampled(*body.key, "torque"))
            channels += [channel(times, load) for load in loads]
        formed = [*formed, *(body.formed(numbers) for body in self.rigids)]
        # In 2D nothing can turn a body out of the plane.
        turning = np.ones(3) if self.scene.dimensions == 3 else np.eye(3)[2]
        return {
            "positions": self.per_point(self.positions, formed),
            "velocity": self.per_point(lambda body: self.velocities(body, numbers), formed),
            "mass": anp.concatenate([mass, by_rigid(lambda body: body.mass(numbers))]),
            "spin": by_rigid(lambda body: self.spin(body, numbers), 3),
            "angular_momentum": by_rigid(angular_momentum, 3),
            "inverse_inertia": by_rigid(
                lambda body: turning * anp.linalg.inv(body.inertia(numbers)), 3, 3
            ),
            "pairs": self.pairs.numbers(numbers),
            "obstacles": as_rows(self.obstacles.placed(numbers), self.computes_in_3d),
            "arms": self.probes.arms(numbers),
            "controls": anp.stack(channels, axis=1),
        }

    def top_speed(self, body: Body, numbers: Numbers, height: float) -> float:
        """The highest speed [m/s] that can be foreseen, if `body` may fall by `height` [m]."""
        struck, pushed = self._stirring(numbers)
        return max(self._own_speed(body, numbers, height), struck) + pushed

    @_of_latest_numbers
    def _stirring(self, numbers: Numbers) -> tuple[float, float]:
        """The top speeds [m/s] of the rigid bodies by themselves, and of the colliders."""
        struck = (self._own_speed(each, numbers, self.fall(each, numbers)) for each in self.rigids)
        return max(struck, default=0.0), self.obstacles.top_speed(numbers, self.start.positions)

    def fall(self, body: Body, numbers: Numbers) -> float:
        """How far it may fall before it meets something [m]."""
        down = numbers["gravity",] / max(float(np.linalg.norm(numbers["gravity",])), 1e-30)
        swing = float(np.linalg.norm(np.ptp(body.positions, axis=0))) * bool(self.pin_keys(body))
        start = self.positions(body.formed(numbers) if isinstance(body, RigidBody) else body)
        drop = np.max(self._landmarks(numbers) @ down) - np.min(start @ down)
        return max(float(drop), swing, body.spacing)

    @_of_latest_numbers
    def _landmarks(self, numbers: Numbers) -> np.ndarray:
        solids = [obstacle.solid for obstacle in self.obstacles.placed(numbers)]
        marks: list[Any] = [
            [each.center] if each.kind == Kind.HALF_SPACE else each.bounds for each in solids
        ]
        return np.vstack([*marks, self.start.positions])

    def pin_keys(self, body: Body) -> list[Key]:
        return [(*body.key, "pins", name) for name in self.scene.bodies[body.name].pins]

    def findings(self, numbers: Numbers) -> list[Finding]:
        """What runs, but probably not as meant. Raises InputError for what would not."""
        return list(checks.find_warnings(self, numbers))

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        """The bodies whose strain or motion would be lost to rounding."""
        return list(checks.too_fine_for_f32(self, numbers, dt))

    def _own_speed(self, body: Body, numbers: Numbers, height: float) -> float:
        duration = self.scene.settle + self.scene.duration
        pull = float(np.linalg.norm(numbers["gravity",]))
        carried = min(float(numbers["air", "drag"]) * duration, 1)
        imposed = [
            float(np.linalg.norm(self.velocities(body, numbers), axis=1).max()),
            carried * self.signals.largest(("air", "wind"), numbers),
            *(self.signals.fastest((*key, "motion"), numbers) for key in self.pin_keys(body)),
        ]
        speed = max(imposed) + min(pull * duration, (2 * pull * height) ** 0.5)
        if isinstance(body, RigidBody):
            push = self.signals.largest((*body.key, "force"), numbers) / float(body.mass(numbers))
            way = max(height, 20 * body.reach)
            speed += min(push * duration, (2 * push * way) ** 0.5)
            speed += self.impacts.top_spin(body, numbers) * body.reach / 2
        return speed

    @abstractmethod
    def contact_smoothing(self, numbers: Numbers) -> float:
        """What `auto` stands for [m]."""

    @abstractmethod
    def contact_stiffness(self, numbers: Numbers) -> float:
        """What `auto` is near [1/s²]."""

    @abstractmethod
    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        """For each soft body [s]."""

    @abstractmethod
    def touching_mass(self, body: RigidBody, numbers: Numbers) -> float:
        """The most soft material [kg] whose contact may act on a rigid body at once."""

    @abstractmethod
    def inputs(self, numbers: Numbers, times: np.ndarray) -> Inputs: ...
