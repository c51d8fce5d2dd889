"""What acts between the bodies in a playback's frames: contact forces and attachments."""

from typing import Any

import numpy as np

from taichi_sim.constraints.anchors import Anchors
from taichi_sim.constraints.closures import on_obstacle
from taichi_sim.contact.obstacles import reference_to
from taichi_sim.geometry.solids import in_space
from taichi_sim.runs.contact_points import ContactPoints, carried
from taichi_sim.runs.playback import Frame, Playback

SAMPLED_FRAMES = 200


class ContactForces:
    """The net force of each pair that may touch, and the place where it acts.

    A force is on the first of its pair, which is never a collider. A robot counts by its links.
    """

    def __init__(self, playback: Playback) -> None:
        self._playback, system = playback, playback.model.system
        keys = {
            reference_to(key): key for pair in system.force_sensors.contact_keys for key in pair
        }
        robots = {body.name for body in system.bodies if body.rest.spec.is_articulated}
        stored = playback.contacts
        self._rows = [row for row, pair in enumerate(stored) if {*pair} <= keys.keys() - robots]
        self._signs = [-1 if keys[stored[row][0]][0] == "colliders" else 1 for row in self._rows]
        pairs = [stored[row][::sign] for row, sign in zip(self._rows, self._signs, strict=True)]
        self.names = [":".join(pair) for pair in pairs]
        self._keys = [[keys[name] for name in pair] for pair in pairs]
        self._points = ContactPoints(system)

    def forces(self, frame: Frame) -> np.ndarray:
        """Returns the forces [N], (pairs, 3)."""
        if not self._rows:
            return np.zeros((0, 3))
        return in_space(frame["contacts"][self._rows] * np.array(self._signs)[:, None]) + 0.0

    def history(self) -> np.ndarray:
        """Returns the forces in all frames [N], (frames, pairs, 3)."""
        frames = map(self._playback.frame, range(len(self._playback.times)))
        return np.array([*map(self.forces, frames)])

    def point(self, pair: int, frame: Frame, time: float) -> np.ndarray:
        """Returns the middle of the contact of a pair that touches [m], (3,)."""
        force = frame["contacts"][self._rows[pair]] * self._signs[pair]
        numbers, keys = self._playback.numbers, self._keys[pair]
        return in_space(self._points.find(numbers, frame | {"time": time}, keys, force)[0])

    def typical(self) -> float:
        """Returns the size [N] that three in four of the contacts stay under, or 0 without any."""
        frames = map(self._playback.frame, self._playback.some_frames(SAMPLED_FRAMES))
        sizes = np.linalg.norm([*map(self.forces, frames)], axis=2)
        return float(np.quantile(sizes[sizes > 0], 0.75)) if sizes.any() else 0.0


class AttachmentPoints:
    """The points that an attachment ties, on the first of its two sides."""

    def __init__(self, playback: Playback, attachment: Any) -> None:
        system, numbers = playback.model.system, playback.numbers
        self.name, self.release = str(attachment.key[1]), attachment.release
        self._points, self._body = attachment.soft_points, None
        if not len(self._points):
            key = attachment.ends[0]
            self._body = next(each for each in system.obstacle_bodies if each.key == key)
            self._anchors: Anchors = on_obstacle(system, key, numbers, attachment.starts)
            self._piece = system.obstacles.placed(numbers)[self._anchors.obstacle]

    @classmethod
    def all_of(cls, playback: Playback) -> list["AttachmentPoints"]:
        constraints = playback.model.system.constraints
        return [cls(playback, each) for each in (*constraints.attachments, *constraints.closures)]

    def at(self, frame: Frame) -> np.ndarray:
        """Returns them in a frame [m], (points, 3). They stay on their body after the `release`."""
        if not self._body:
            return in_space(frame["positions"][self._points])
        solid = carried(self._piece, self._body, frame)
        return in_space(solid.center + self._anchors.offsets[:, : len(solid.center)] @ solid.axes)
