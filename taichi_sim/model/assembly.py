"""A scene's bodies and obstacles, laid out at their start, and how fast they may come to move."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body, ObstacleBody
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.bodies.rest import Varied
from taichi_sim.bodies.subsystem import Subsystem
from taichi_sim.contact.obstacles import Obstacle, Obstacles
from taichi_sim.contact.piece_pairs import PiecePairs
from taichi_sim.geometry.solids import Kind
from taichi_sim.model.channels import AIR
from taichi_sim.model.signals import Signals
from taichi_sim.model.start import as_matrices, find_start
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


def _of_latest_numbers(method: Callable[[Any, Numbers], Any]) -> Callable[[Any, Numbers], Any]:
    """Caches a method's result for the latest `numbers`, since every body asks for it in turn."""
    slot = f"{method.__name__}_latest"

    def remembering(self: Any, numbers: Numbers) -> Any:
        if getattr(self, slot, (None,))[0] is not numbers:
            setattr(self, slot, (numbers, method(self, numbers)))
        return getattr(self, slot)[1]

    return remembering


class Assembly:
    """The subsystems in the order of the registry, with those that are obstacles last."""

    def __init__(self, scene: Scene, signals: Signals, varied: Varied) -> None:
        self.scene, self.signals = scene, signals
        groups: dict[type[Subsystem], dict[str, Any]] = defaultdict(dict)
        for name, spec in scene.bodies.items():
            groups[BODY_KINDS[spec.type].load("subsystem")][name] = spec
        ranks = sorted(BODY_KINDS, key=lambda name: BODY_KINDS[name].spec.is_obstacle)
        self.subsystems: list[Subsystem] = []
        self.points, self.channel_stop = 0, AIR + 1
        for kind in sorted(
            groups, key=lambda kind: min(ranks.index(each.type) for each in groups[kind].values())
        ):
            subsystem = kind(scene, groups[kind], self.points, self.channel_stop, varied)
            self.subsystems.append(subsystem)
            self.points = subsystem.points.stop
            self.channel_stop += subsystem.channel_count
        self.soft_subsystems = [each for each in self.subsystems if not each.spec.is_obstacle]
        self.subsystem_of = {
            body.name: each
            for each in self.subsystems
            for whole in each.bodies
            for body in (whole, *whole.rigid_parts)
        }
        self.bodies: list[Body] = [body for each in self.subsystems for body in each.bodies]
        self.soft_bodies: list[Body] = [
            body for each in self.soft_subsystems for body in each.bodies
        ]
        self.obstacle_bodies = [part for body in self.bodies for part in body.rigid_parts]
        self.soft_points = self.points - len(self.obstacle_bodies)
        self.joint_names = [
            f"{body.name}.{name}" for body in self.bodies for name in body.rest.spec.coordinates
        ]
        """The rows of a state's `joint_positions`."""
        self.director_count = sum(each.director_count for each in self.subsystems)
        self.start = find_start(scene, self.bodies)
        self.obstacles = Obstacles(scene, signals, self.obstacle_bodies, varied)
        self.pairs = PiecePairs(self.obstacles, scene)

    @property
    def joint_columns(self) -> dict[str, slice]:
        """Each robot's range of the `joint_names`."""
        owners = [name.partition(".")[0] for name in self.joint_names]
        return {
            name: slice(owners.index(name), owners.index(name) + owners.count(name))
            for name in owners
        }

    @property
    def wrench_channels(self) -> tuple[int, int]:
        """The first channel of the rigid bodies' forces and torques, and those bodies' number."""
        own = [
            each
            for each in self.subsystems
            if each.spec.is_obstacle and not each.spec.is_articulated
        ]
        return sum(each.first_channel for each in own), sum(len(each.bodies) for each in own)

    @property
    def mass_scaling(self) -> float:
        return self.scene.quasi_static.mass_scaling if self.scene.quasi_static else 1.0

    def gravity(self, numbers: Numbers) -> Any:
        """Returns gravity [m/s²] over the mass scaling, so that scaled masses keep their weight."""
        return numbers["gravity",] / self.mass_scaling

    def pin_keys(self, body: Body) -> list[Key]:
        return [(*body.key, "pins", name) for name in body.rest.spec.pins]

    def rotation(self, body: ObstacleBody, numbers: Numbers) -> Any:
        """Returns a body's initial rotation from the axes of its pieces, (3, 3)."""
        stored = self.start.stored.get("orientations")
        return body.rotation(numbers) if stored is None else as_matrices(stored)[body.index]

    def as_laid_out(self, obstacle: Obstacle) -> Obstacle:
        """Returns an obstacle in the pose that regions refer to."""
        for body in (each for each in self.obstacle_bodies if each.key == obstacle.key):
            return obstacle.moved(body.layout_rotation, body.laid_out(obstacle.pivot))
        return obstacle

    def obstacles_at_start(self, numbers: Numbers) -> list[Obstacle]:
        poses = {
            body.key: (self.rotation(body, numbers), self.positions(body.formed(numbers))[0])
            for body in self.obstacle_bodies
        }
        placed = self.obstacles.placed(numbers)
        return [each.moved(*poses[each.key]) if each.is_free else each for each in placed]

    def positions(self, body: Body) -> np.ndarray:
        """Returns a body's initial positions [m], (points, dimensions)."""
        if not (initial := self.scene.initial) or (initial.recording and body.is_articulated):
            return body.positions
        return self.start.positions[body.points]

    def velocities(self, body: Body, numbers: Numbers) -> Any:
        """Returns a body's initial velocities [m/s], (points, dimensions)."""
        return self.start.velocities[body.points] + body.added_velocities(numbers)

    def top_speed(self, body: Body, numbers: Numbers, height: float | None = None) -> float:
        """Returns the highest foreseeable speed [m/s] of `body`, if it may fall by `height` [m].
        By default it falls until it meets something."""
        height = self.fall(body, numbers) if height is None else height
        struck, pushed = self._external_speeds(numbers)
        if body.rigid_parts:  # `struck` covers its own speed.
            return struck + pushed
        speed = max(self._unloaded_speed(body, numbers, height), struck) + pushed
        return self.subsystem_of[body.name].driven_speed(body, numbers, height, speed)

    def fall(self, body: Body, numbers: Numbers) -> float:
        """Returns how far [m] `body` may fall before it meets something."""
        down = numbers["gravity",] / max(float(np.linalg.norm(numbers["gravity",])), 1e-30)
        swing = float(np.linalg.norm(np.ptp(body.positions, axis=0))) * bool(self.pin_keys(body))
        start = self.positions(body.formed(numbers) if body.rigid_parts else body)
        drop = np.max(self._landmarks(numbers) @ down) - np.min(start @ down)
        return max(float(drop), swing, body.spacing)

    @_of_latest_numbers
    def _external_speeds(self, numbers: Numbers) -> tuple[float, float]:
        """Returns the top speeds [m/s] of the rigid bodies by themselves, and of the colliders."""
        struck = 0.0
        for body in self.obstacle_bodies:
            speed = self._unloaded_speed(body, numbers, height := self.fall(body, numbers))
            struck = max(
                struck, self.subsystem_of[body.name].driven_speed(body, numbers, height, speed)
            )
        return struck, self.obstacles.top_speed(numbers, self.start.positions)

    @_of_latest_numbers
    def _landmarks(self, numbers: Numbers) -> np.ndarray:
        placed = (
            self.as_laid_out(each) if each.is_link else each
            for each in self.obstacles.placed(numbers)
        )
        solids = [each.solid for each in placed if not each.solid.is_ghost]
        marks: list[Any] = [
            [each.center] if each.kind == Kind.HALF_SPACE else each.bounds for each in solids
        ]
        return np.vstack([*marks, self.start.positions])

    def _unloaded_speed(self, body: Body, numbers: Numbers, height: float) -> float:
        """Returns the speed [m/s] that its start, the wind, its pins and a fall may give a body."""
        duration = self.scene.settle + self.scene.duration
        pull = float(np.linalg.norm(self.gravity(numbers)))
        carried = min(float(numbers["air", "drag"]) * duration, 1)
        imposed = [
            float(np.linalg.norm(self.velocities(body, numbers), axis=1).max()),
            carried * self.signals.largest(("air", "wind"), numbers),
            *(self.signals.fastest((*key, "motion"), numbers) for key in self.pin_keys(body)),
        ]
        return max(imposed) + min(pull * duration, (2 * pull * height) ** 0.5)
