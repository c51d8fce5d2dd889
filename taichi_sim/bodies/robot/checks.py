"""Checks of a robot's numbers, drives and starting pose, and of its motors in a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from taichi_sim.bodies.robot.body import RobotBody
from taichi_sim.bodies.robot.building import joint_space_inertia, massless_joint
from taichi_sim.bodies.subsystem import Fault, Finding, Monitor
from taichi_sim.contact.obstacles import name_of
from taichi_sim.model.system import System
from taichi_sim.scene.inertias import as_entries, why_impossible
from taichi_sim.scene.numbers import Numbers

OVERLAP = 0.01
"""How deep a link may start in something, as a fraction of its bounding radius."""
SAMPLES = 1001
"""At how many times an imposed motion is checked against its joint's limits."""
OVERSPEED = 1.5
"""How many times its rated speed a driven joint may reach without a warning."""
STALLED, STALLED_SECONDS = 0.999, 0.2
"""A servo has stalled once it has given this fraction of its greatest effort for this long [s],
and its hinge has not gained `HEADWAY` [rad] in the direction of that effort."""
HEADWAY = 0.002


def flaws_in_numbers(robot: RobotBody, numbers: Numbers) -> Iterator[Finding]:
    """Yields what is wrong with the links' inertias and the joints' first positions."""
    mechanism, started = robot.start.mechanism, robot.start.at(numbers)
    for link, given, inertia in zip(
        robot.links, mechanism.description.links, started.links["inertia"], strict=True
    ):
        cause = mechanism.paths[link.link].any() and why_impossible(as_entries(inertia))
        if cause and np.allclose(inertia, given.inertia, 1e-9, 0):
            yield (*link.key, "inertia"), f"{cause}. It is used as the file has it"
        elif cause:
            yield Fault((*link.key, "inertia"), cause, "Correct it, or fit all six of its numbers.")
    if found := massless_joint(mechanism, joint_space_inertia(started)):
        yield Fault((*robot.key, "links", found[0]), found[1], "Give it some.")
    joints, free = started.joints, mechanism.tree.free_count
    for name, (low, high), at in zip(
        mechanism.names,
        np.c_[joints["low"], joints["high"]][free:],
        joints["position"][free:],
        strict=True,
    ):
        if not low - 1e-4 <= at <= high + 1e-4:
            cause = f"starts at {at:g}, outside its limits, {low:g} to {high:g}"
            yield Fault(mechanism.joint_key(name), cause, "Move it, or widen its `limits`.")


def flaws_in_drives(system: System, robot: RobotBody, numbers: Numbers) -> Iterator[Finding]:
    mechanism, scene = robot.start.mechanism, system.scene
    for name, coordinate in mechanism.spec.coordinates.items():
        own, key = mechanism.spec.joints[name], mechanism.joint_key(name)
        if own.gains and own.target is None:
            yield Fault((*key, "gains"), "have no effect without a `target`", "Give it one.")
        if own.velocity and (own.motion is not None or scene.integrator == "static"):
            yield Fault((*key, "velocity"), "has no effect here", "Leave it out.")
        low, high = coordinate.limits
        most = 0 if own.target is None else system.signals.largest((*key, "target"), numbers)
        if coordinate.is_angle and most > max(-low, high) + np.pi:
            yield (*key, "target"), f"reaches {most:.3g}, far past the limits. Is it in radians?"
        if own.motion is None:
            continue
        if mechanism.description.coordinates[name].kind == "ball":
            yield Fault((*key, "motion"), "cannot be imposed on a ball joint", "Use a `target`.")
        times = np.linspace(0, scene.duration, SAMPLES)
        path = system.signals.sample((*key, "motion"), numbers, times)[:, 0]
        if own.position is not None and abs(own.position - path[0]) > 1e-6:
            cause = f"is {own.position:g}, but the joint's `motion` starts at {path[0]:g}"
            yield Fault((*key, "position"), cause, "Leave it out.")
        for at in np.flatnonzero((path < low - 1e-6) | (path > high + 1e-6))[:1]:
            cause = f"leaves the joint's limits, {low:g} to {high:g}, at {times[at]:.3g} s"
            yield Fault((*key, "motion"), cause, "Change it, or widen the `limits`.")


def flaws_in_poses(system: System, robots: list[RobotBody], numbers: Numbers) -> Iterator[Finding]:
    scene, links = system.scene, {link.key: link for robot in robots for link in robot.links}
    for *pair, depth in (
        () if scene.initial else system.pairs.overlaps(system.obstacles_at_start(numbers))
    ):
        other, own = sorted(pair, key=lambda each: each.key in links)
        if own.key in links and depth > OVERLAP * links[own.key].bounding_radius:
            fix = "Move the robot, or change its joints' `position`."
            yield Fault(own.key, f"starts {depth:.3g} m inside {name_of(other.key)}", fix)
            return
    for robot in robots:
        spec = robot.start.mechanism.spec
        if scene.gravity == (0, -9.81, 0) and not any(spec.rotate):
            cause = "has z up in its file, as is usual, but the scene's gravity is along -y"
            yield robot.key, f"{cause}. Set `gravity: [0, 0, -9.81]`, or `rotate: [-90, 0, 0]`"


class SpeedMonitor(Monitor):
    """Warns of a driven joint that outruns the speed in its file, which no real one would."""

    def __init__(self, system: System, robots: list[RobotBody]) -> None:
        self._source, self._keys, rated = system.scene.source, [], []
        for mechanism in (robot.start.mechanism for robot in robots):
            for name, given in mechanism.description.coordinates.items():
                own = mechanism.spec.joints[name]
                is_driven = any(each is not None for each in (own.target, own.effort, own.motion))
                self._keys.append(mechanism.joint_key(name))
                rated.append(given.rated_speed if is_driven else np.inf)
        self._rated = np.array(rated)

    def see(self, frame: Any) -> dict[str, Any]:
        speeds = np.abs(frame["joint_velocities"])
        for at in np.flatnonzero(speeds > OVERSPEED * self._rated)[: not self.warning]:
            cause = f"moves at {speeds[at]:.3g} at {frame.time:.3g} s, "
            cause += f"but is rated for {self._rated[at]:g}"
            self.warning = str(self._source.error(self._keys[at], cause))
        return {}


class StallMonitor(Monitor):
    """Warns of a hinge whose servo stays at its limit, and so is not where its `target` says.
    A sliding joint is left out, since a gripper is meant to stall."""

    def __init__(self, system: System, robots: list[RobotBody]) -> None:
        self._source, self._keys, limits = system.scene.source, [], []
        for mechanism in (robot.start.mechanism for robot in robots):
            for name, (is_angle, _, efforts) in mechanism.spec.coordinates.items():
                is_watched = is_angle and mechanism.spec.joints[name].target is not None
                self._keys.append(mechanism.joint_key(name))
                limits.append(efforts if is_watched else (-np.inf, np.inf))
        self._low, self._high = STALLED * np.transpose(limits)
        self._last_free, self._then = np.zeros((2, len(limits)))
        """When each hinge was last below its limit or making headway [s], and its angle [rad]."""

    def see(self, frame: Any) -> dict[str, Any]:
        efforts, angles = frame["joint_efforts"], frame["joint_positions"]
        is_free = (self._low <= efforts) & (efforts <= self._high) | (frame.index == 0)
        is_free |= np.sign(efforts) * (angles - self._then) > HEADWAY
        self._last_free[is_free], self._then[is_free] = frame.time, angles[is_free]
        stalled = np.flatnonzero(frame.time - self._last_free > STALLED_SECONDS)
        for at in stalled[: not self.warning]:
            cause = f"stalls at its limit of {abs(efforts[at]):.3g} N·m after "
            cause += f"{self._last_free[at]:.3g} s, and so misses its `target`"
            self.warning = str(self._source.error(self._keys[at], cause))
        return {}
