"""Where a robot starts, and how fast: by the scene, a recording or an earlier run."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.recordings import RecordedPose, recorded_pose
from taichi_sim.bodies.robot.mechanism import FREE, Mechanism
from taichi_sim.model.inputs import Arrays
from taichi_sim.model.signals import Signals
from taichi_sim.model.start import as_matrices
from taichi_sim.multibody.kinematics import Kinematics
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene

INSTANT = 1e-7
"""The time [s] over which the first velocity of an imposed motion is taken."""
SPECK = 1e-4
"""A link with a mass and no inertia is a ball of this radius [m], so that a joint can spin it."""


@dataclass(frozen=True)
class Started:
    links: Arrays
    joints: Arrays
    """With each coordinate's `position` and `velocity`."""
    posed: Kinematics
    velocities: Any
    """Those of the links' centres of mass [m/s], (links, 3)."""
    spins: Any


class RobotStart:
    def __init__(self, scene: Scene, mechanism: Mechanism, signals: Signals) -> None:
        self.mechanism, self._signals, self._settles = mechanism, signals, scene.settle > 0
        self._recorded: RecordedPose | None = None
        if scene.initial and scene.initial.recording and not mechanism.spec.is_mounted:
            self._recorded = recorded_pose(scene, str(mechanism.key[1]))
            for name in ("translate", "rotate"):
                if any(getattr(mechanism.spec, name)):
                    cause = "has no effect, since `initial.recording` places the base"
                    raise scene.source.error((*mechanism.key, name), cause, "Leave it out.")
        self._stored: Arrays = {}
        self._latest: tuple[Numbers, Started] | None = None

    def resume(self, stored: Arrays) -> None:
        """Starts from this robot's rows of a frame. The scene's velocities add to those."""
        self._stored, self._latest = stored, None

    def at(self, numbers: Numbers) -> Started:
        """It is cached for the latest `numbers`, since every link asks in turn."""
        if not self._latest or self._latest[0] is not numbers:
            self._latest = numbers, self._started(numbers)
        return self._latest[1]

    def added_velocities(self, numbers: Numbers) -> Any:
        return self.at(numbers).velocities - self._stored.get("velocities", 0.0)

    def _started(self, numbers: Numbers) -> Started:
        mechanism, stored = self.mechanism, self._stored
        links, joints = mechanism.links(numbers), mechanism.joints(numbers)
        is_point = [not any(each.inertia or ()) for each in mechanism.spec.links.values()]
        moments = 0.4 * SPECK**2 * links["mass"] * np.array(is_point)
        links["inertia"] = links["inertia"] + moments[:, None, None] * np.eye(3)
        q, v, free = joints["position"], joints["velocity"], mechanism.tree.free_count
        if pose := self._recorded:
            is_base = np.eye(len(moments))[mechanism.free_links[0], :, None]
            links["shift"] = links["shift"] * (1 - is_base) + pose.position * is_base
            change = pose.rotation.as_matrix() - links["rotation"]
            links["rotation"] = links["rotation"] + change * is_base[..., None]
        if stored:
            q, v = (
                np.r_[np.zeros(free), stored["joint_positions"]],
                v + np.r_[np.zeros(free), stored["joint_velocities"]],
            )
            links = links | self._free_origins(links)
        for at in np.flatnonzero(joints["is_imposed"]):
            key, is_own = (
                (*mechanism.joint_key(mechanism.names[at - free]), "motion"),
                np.arange(len(q)) == at,
            )
            now, soon = self._signals.sample(key, numbers, np.array([0, INSTANT]))[:, 0]
            q = q if stored else q * ~is_own + now * is_own
            v = v * ~is_own + (soon - now) / INSTANT * (not self._settles) * is_own
        posed = Kinematics(mechanism.tree, links, q[None])
        bases = [self._base_rates(numbers, posed, at) for at in mechanism.free_links]
        v = anp.concatenate([*bases, v[FREE * len(bases) :]])
        velocities, spins = posed.velocities(v[None])
        return Started(
            links, joints | {"position": q, "velocity": v}, posed, velocities[0], spins[0]
        )

    def _free_origins(self, links: Arrays) -> Arrays:
        """Puts each free joint's origin where its link was, so that its coordinates start at 0."""
        mechanism, is_free = self.mechanism, np.zeros((len(links["mass"]), 1), bool)
        is_free[mechanism.free_links] = True
        rotations = as_matrices(self._stored["orientations"])
        shifts = self._stored["positions"] - anp.einsum("lij,lj->li", rotations, links["center"])
        parents = Kinematics(mechanism.tree, links, np.zeros((1, mechanism.tree.size))).poses[0]
        indices = [link.parent for link in mechanism.description.links]
        above = anp.where(mechanism.is_root[:, None, None], np.eye(4), parents[indices])
        back = anp.swapaxes(above[:, :3, :3], 1, 2)
        return {
            "rotation": anp.where(
                is_free[..., None], anp.matmul(back, rotations), links["rotation"]
            ),
            "shift": anp.where(
                is_free, anp.einsum("lij,lj->li", back, shifts - above[:, :3, 3]), links["shift"]
            ),
        }

    def _base_rates(self, numbers: Numbers, posed: Kinematics, link: int) -> Any:
        """Returns a free joint's velocities, which are along its link's own axes at the start."""
        is_base = link == self.mechanism.free_links[0]
        velocity, spin = (
            numbers[(*self.mechanism.key, name)] * is_base
            for name in ("velocity", "angular_velocity")
        )
        if is_base and self._recorded:
            velocity, spin = velocity + self._recorded.velocity, spin + self._recorded.spin
        if stored := self._stored:
            arm = posed.poses[0, link, :3, 3] - posed.centers[0, link]
            turning = stored["angular_velocities"][link]
            velocity, spin = (
                velocity + stored["velocities"][link] + anp.cross(turning, arm),
                spin + turning,
            )
        return anp.concatenate([each @ posed.rotations[0, link] for each in (velocity, spin)])
