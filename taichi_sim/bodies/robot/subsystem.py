"""The robots of a scene as arrays: their drives, and the step that resolves their motion."""

import math
from collections.abc import Mapping
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.obstacle_subsystem import HARD_STEP, HARD_TURN, ObstacleSubsystem
from taichi_sim.bodies.robot import checks
from taichi_sim.bodies.robot.body import LinkBody, RobotBody
from taichi_sim.bodies.robot.building import build_robots, joint_space_inertia
from taichi_sim.bodies.robot.self_contact import drop_idle_pairs
from taichi_sim.bodies.subsystem import Fault, Finding, Footprint, Monitor
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.model.steps import power_of_two
from taichi_sim.model.system import System
from taichi_sim.multibody.kinematics import Kinematics, as_quaternions, passive_efforts, times
from taichi_sim.multibody.system import prefixed
from taichi_sim.multibody.tree import Tree
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, quantities

SERVO_RATE = 100.0
"""The natural frequency of a servo that has no `gains` [rad/s]."""
PHASE_PER_STEP = 0.05
"""The most that a vibration of a joint advances in a step of `dt: auto` [rad]."""
SWING_PER_STEP, TUMBLE_PER_STEP = 0.003, 0.006
"""The same for a link that swings by its weight, and for a free base that tumbles as it lands."""
SINKING = 0.002
"""How deep the hardest impact may press a link into a barrier, as a fraction of its half-size."""
LEAST_MASS = 1e-12
"""The share of its robot's mass that a massless link has as a point."""
_POSING = ("translate", "rotate", "position", "origin", "motion")


class RobotSubsystem(ObstacleSubsystem):
    bodies: list[RobotBody]
    system: System
    computes_in_3d = has_kinks = has_stiff_joints = True

    def build(self, specs: Mapping[str, Any], first_point: int) -> list[RobotBody]:
        earlier = (
            each
            for each in self.scene.bodies.values()
            if each.is_obstacle and not each.is_articulated
        )
        bodies = build_robots(self.scene, specs, first_point, len(list(earlier)))
        self._driven = [
            (*body.key, "joints", name)
            for body in bodies
            for name in body.rest.spec.coordinates
            if any(
                getattr(body.rest.spec.joints[name], each) is not None
                for each in ("target", "motion", "effort")
            )
        ]
        self.channel_count = len(self._driven)
        self._links = [link for body in bodies for link in body.links]
        solid = [link for link in self._links if link.shapes] or self._links
        self.half_size = min(link.bounding_radius for link in solid) / 2
        return bodies

    def connect(self, system: System) -> None:
        super().connect(system)
        numbers = {
            key: each.value for key, each in quantities(self.scene, self.signals.tables).items()
        }
        drop_idle_pairs(system, self.bodies, numbers)
        self.has_self_contact = bool(system.pairs)
        self._inertias = {
            body.name: 1 / np.diag(np.linalg.inv(joint_space_inertia(body.start.at(numbers))))
            for body in self.bodies
        }
        """The inertia that each coordinate meets with the others free."""
        self._gains: dict[Key, np.ndarray] = {}
        for body in self.bodies:
            mechanism = body.start.mechanism
            held = np.diag(joint_space_inertia(body.start.at(numbers)))[mechanism.tree.free_count :]
            for name, inertia in zip(mechanism.names, held, strict=True):
                if mechanism.spec.joints[name].target is not None:
                    gains = float(f"{inertia:.2g}") * SERVO_RATE * np.array([SERVO_RATE, 2])
                    self._gains[(*mechanism.joint_key(name), "gains")] = gains
        if self.scene.initial and self.scene.initial.run:
            self._resume(system.start.stored)

    @property
    def trees(self) -> list[Tree]:
        return [body.start.mechanism.tree for body in self.bodies]

    def mass(self, numbers: Numbers, formed: list[RobotBody]) -> Any:
        return self.per_point(lambda body: body.sizes + LEAST_MASS * anp.sum(body.sizes), formed)

    def inputs(self, numbers: Numbers, formed: list[RobotBody]) -> Arrays:
        started = [body.start.at(numbers) for body in self.bodies]
        rotations = anp.concatenate([each.posed.rotations[0] for each in started])
        return {
            "orientations": as_quaternions(rotations),
            "rotations": rotations,
            "angular_velocities": anp.concatenate([each.spins for each in started]),
            "angular_momenta": anp.concatenate(
                [times(each.posed.inertias[0], each.spins) for each in started]
            ),
        }

    def mechanism(self, numbers: Numbers) -> Arrays:
        own = [
            prefixed("link", body.start.at(numbers).links)
            | prefixed("joint", self._joints(body, numbers))
            for body in self.bodies
        ]
        felt = {"link_felt_mass": np.array([link.felt[0] for link in self._links])}
        return {name: anp.concatenate([each[name] for each in own]) for name in own[0]} | felt

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        def ends(key: Key, *names: str) -> list[Any]:
            name = next((each for each in names if self.signals.has((*key, each))), None)
            values = (
                self.signals.sample((*key, name), numbers, times)
                if name
                else np.zeros((len(times), 1))
            )
            return [values[:-1], values[1:]]

        return [
            anp.concatenate([*ends(key, "target", "motion"), *ends(key, "effort")], axis=1)
            for key in self._driven
        ]

    def needed_efforts(
        self, body: RobotBody, numbers: Numbers, q: Any, v: Any, a: Any, sliding: Any
    ) -> Any:
        """Returns the efforts that a motion needs. See `passive_efforts` for `sliding`."""
        started = body.start.at(numbers)
        posed = Kinematics(body.start.mechanism.tree, started.links, q)
        inertial = (
            posed.inverse_dynamics(v, a, numbers["gravity",]) + started.joints["armature"] * a
        )
        return inertial + passive_efforts(started.joints, q, v, sliding)

    def chosen(self) -> dict[Key, Any]:
        specs = {key: self.scene.bodies[str(key[1])].joints[key[3]] for key in self._gains}
        found: dict[Key, Any] = {
            key: each for key, each in self._gains.items() if not specs[key].gains
        }
        for body in self.bodies:
            places = [body.key, *((*body.key, "joints", name) for name in body.rest.spec.joints)]
            if any(self.varied((*place, name)) for place in places for name in _POSING):
                for link in body.links:
                    turn = Rotation.from_matrix(link.layout_rotation).as_quat()
                    found[(*link.key, "laid_out_at")] = np.append(link.layout[:3, 3], turn)
        return found

    def findings(self, numbers: Numbers) -> list[Finding]:
        found = list(checks.flaws_in_poses(self.system, self.bodies, numbers))
        for body in self.bodies:
            found += checks.flaws_in_numbers(body, numbers)
            found += checks.flaws_in_drives(self.system, body, numbers)
        return found

    def faults_at(self, numbers: Numbers, keys: list[Key]) -> list[Fault]:
        varied = {key[:2] for key in keys if key[-1] in ("mass", "inertia", "position")}
        found = (
            each
            for body in self.bodies
            if body.key in varied
            for each in checks.flaws_in_numbers(body, numbers)
        )
        return [each for each in found if isinstance(each, Fault)]

    def monitors(self, numbers: Numbers, inputs: Inputs) -> list[Monitor]:
        is_jointed = any(body.start.mechanism.names for body in self.bodies)
        kinds = (checks.SpeedMonitor, checks.StallMonitor)
        return [each(self.system, self.bodies) for each in kinds if is_jointed]

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        return [(self.bodies[0].key, "its joints and contacts hold to a micrometre")]

    def footprint(self) -> Footprint:
        return Footprint(56, 7 * len(self._links) + 3 * sum(each.size for each in self.trees))

    def pressing(self, body: LinkBody, numbers: Numbers) -> tuple[float, float]:
        """A link that drives hold up lays no weight on others, but presses with its motor."""
        mechanism, started = body.start.mechanism, body.start.at(numbers)
        path, free = np.flatnonzero(mechanism.paths[body.link]), mechanism.tree.free_count
        if not len(path) or not body.shapes:
            return 0.0, 0.0
        key = (
            (*mechanism.joint_key(mechanism.names[path[-1] - free]), "effort")
            if path[-1] >= free
            else ()
        )
        effort = self.signals.largest(key, numbers) if self.signals.has(key) else 0.0
        push = effort / self._levers(body, numbers)[path[-1]]
        whole = float(np.sum(started.links["mass"]))
        if path[0] < free:
            return whole, push
        # A link that only spins about its centre feels immovable, but weighs no more for that.
        return min(2 * body.felt[0], whole) * (not self._is_held(body, numbers)), push

    def driven_speed(self, body: LinkBody, numbers: Numbers, height: float, speed: float) -> float:
        mechanism, joints = body.start.mechanism, body.start.at(numbers).joints
        rates = np.abs(joints["velocity"])
        for at, name in enumerate(mechanism.names, mechanism.tree.free_count):
            for key in ((*mechanism.joint_key(name), each) for each in ("target", "motion")):
                rates[at] += self.signals.fastest(key, numbers) if self.signals.has(key) else 0.0
        own = np.linalg.norm(rates * self._levers(body, numbers) * mechanism.paths[body.link])
        return float(own) + speed * (not self._is_held(body, numbers))

    def contact_stiffness(self, numbers: Numbers) -> float:
        speed = max(
            self.system.top_speed(self._links[0], numbers), self.half_size / self.scene.duration
        )
        sinking = SINKING * self.half_size
        return max(
            (speed / (10 * sinking)) ** 2, float(np.linalg.norm(numbers["gravity",])) / sinking
        )

    def stiffness(self, numbers: Numbers) -> float:
        contact = self.scene.contact
        given = (
            (contact.rigid_stiffness or "auto") if self.system.soft_bodies else contact.stiffness
        )
        if self.scene.has_hard_contact:
            return 1.0
        return power_of_two(self.contact_stiffness(numbers)) if given == "auto" else given

    def contact_smoothing(self, numbers: Numbers) -> float:
        if self.scene.has_hard_contact:
            return super().contact_smoothing(numbers)
        return power_of_two(SINKING * self.half_size)

    def leverage(self, body: LinkBody, numbers: Numbers) -> float:
        return 1 + body.felt[0] * body.bounding_radius**2 / body.felt[1] / 3

    def stable_steps(self, numbers: Numbers, contact: ContactValues) -> list[float]:
        longest = self.longest_hard_step(numbers)
        return [
            min(
                [
                    longest,
                    *(
                        self.step_beside_soft(link, numbers, contact)
                        for link in body.links
                        if link.solids and self.system.soft_bodies
                    ),
                ]
            )
            for body in self.bodies
        ]

    def accurate_step(self, numbers: Numbers, contact: ContactValues) -> float:
        rates, gravity = [1 / HARD_STEP], float(np.linalg.norm(numbers["gravity",]))
        for body in self.bodies:
            started, inertias = body.start.at(numbers), self._inertias[body.name]
            joints = self._joints(body, numbers, efforts=False)
            stiffness = joints["stiffness"] + joints["kp"] + joints["bristle_stiffness"]
            ringing = stiffness / inertias - ((joints["damping"] + joints["kd"]) / inertias) ** 2
            ringing = ringing * (1 - joints["is_imposed"])
            free_count = body.start.mechanism.tree.free_count
            is_loose = (joints["kp"] + joints["is_imposed"] == 0)[free_count:]
            size = float(np.ptp(body.rest.bounds, axis=0).max())
            rates += [
                max(ringing.max(), 0) ** 0.5 / PHASE_PER_STEP,
                math.sqrt(gravity / size) / SWING_PER_STEP * np.any(is_loose),
                math.sqrt(gravity / size) / TUMBLE_PER_STEP * (free_count > 0),
            ]
            rates.append(float(np.linalg.norm(started.spins, axis=1).max()) / HARD_TURN)
        return 1 / max(rates)

    def _joints(self, body: RobotBody, numbers: Numbers, efforts: bool = True) -> Arrays:
        """Returns a robot's coordinates' numbers with their drives, and the first `efforts`."""
        mechanism, joints = body.start.mechanism, body.start.at(numbers).joints
        keys = [mechanism.joint_key(name) for name in mechanism.names]
        gains = [
            numbers.get((*key, "gains"), self._gains.get((*key, "gains"), np.zeros(2)))
            for key in keys
        ]
        channels = [
            self.first_channel + self._driven.index(key) if key in self._driven else 0
            for key in keys
        ]
        is_dry = [
            bool(mechanism.spec.joints[str(key[-1])].friction) or self.varied((*key, "friction"))
            for key in keys
        ]
        found = joints | {
            name: mechanism.padded(name, [each[at] for each in gains])
            for at, name in enumerate(("kp", "kd"))
        }
        found["channel"] = mechanism.padded("channel", [1.0 * each for each in channels])
        found["is_dry"] = joints["is_dry"] * mechanism.padded(
            "is_dry", [1.0 * each for each in is_dry]
        )
        return found | ({"effort": self._first_efforts(body, found, numbers)} if efforts else {})

    def _first_efforts(self, body: RobotBody, joints: Arrays, numbers: Numbers) -> Any:
        """Returns the drives' efforts at the start. An imposed joint's is that against weight."""
        mechanism, q, v = body.start.mechanism, joints["position"], joints["velocity"]

        def first(name: str) -> Any:
            keys = ((*mechanism.joint_key(each), name) for each in mechanism.names)
            own = [
                self.signals.sample(key, numbers, np.zeros(1))[0, 0]
                if self.signals.has(key)
                else 0.0
                for key in keys
            ]
            return mechanism.padded("effort", own)

        target = anp.minimum(
            anp.maximum(first("target"), joints["low_target"]), joints["high_target"]
        )
        wanted = joints["kp"] * (target - q) - joints["kd"] * v + first("effort")
        found = anp.minimum(anp.maximum(wanted, joints["low_effort"]), joints["high_effort"])
        if joints["is_imposed"].any():
            needed = body.start.at(numbers).posed.inverse_dynamics(
                v[None], 0 * v[None], numbers["gravity",]
            )
            found = found + needed[0] * joints["is_imposed"]
        return found

    def _is_held(self, link: LinkBody, numbers: Numbers) -> bool:
        joints = link.start.at(numbers).joints
        return bool(
            np.all(
                (joints["is_servo"] + joints["is_imposed"])[link.start.mechanism.paths[link.link]]
            )
        )

    def _levers(self, link: LinkBody, numbers: Numbers) -> np.ndarray:
        """Returns how far a link's surface moves for a unit of each coordinate."""
        posed = link.start.at(numbers).posed
        rates = np.linalg.norm(
            posed.jacobians(posed.centers[:, [link.link]], [link.link]).reshape(2, 3, -1), axis=1
        )
        return rates[0] + rates[1] * link.bounding_radius + 1e-30

    def _resume(self, stored: Arrays) -> None:
        names = [body.start.mechanism.names for body in self.bodies]
        if len(stored.get("joint_positions", ())) != sum(map(len, names)):
            raise self.scene.source.error(("initial", "run"), "has other joints than this scene")
        first = 0
        for body, own in zip(self.bodies, names, strict=True):
            joints, links = (
                slice(first, first := first + len(own)),
                [link.index for link in body.links],
            )
            rows = {name: stored[name][body.points] for name in ("positions", "velocities")}
            rows |= {name: stored[name][links] for name in self.spec.quantities}
            rows |= {
                name: stored.get(name, np.zeros(0))[joints]
                for name in ("joint_positions", "joint_velocities")
            }
            body.start.resume(rows)
