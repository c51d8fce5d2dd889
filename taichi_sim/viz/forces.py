"""Draws contact forces as arrows over a picture, since most of them point into a body."""

from functools import cached_property

import numpy as np

from taichi_sim.runs.interactions import ContactForces
from taichi_sim.runs.playback import Playback
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.glyphs import FORCE_COLOR, relative_length
from taichi_sim.viz.labels import Pen, format_force

LENGTH = 0.13
"""The length of a typical force's arrow, over the picture's shorter side."""
MOST_ARROWS, MOST_LABELS = 60, 8
FAINTEST = 0.01
"""A force under this fraction of the typical one would be a dot, and is left out."""
RESCALING = 0.25
"""How often the scale follows a live run [s]."""


class ForceArrows:
    def __init__(self, playback: Playback) -> None:
        self._playback, self._typical, self._scaled_at = playback, 0.0, np.nan
        self._arrows: list[tuple[np.ndarray, float]] = []
        """The pixels of each arrow's two ends, and its force [N], the strongest first."""

    @cached_property
    def _contacts(self) -> ContactForces:
        return ContactForces(self._playback)

    def typical(self) -> float:
        """Returns the typical force [N] of the frames so far."""
        if self._scaled_at != (now := self._playback.times[-1] // RESCALING):
            self._typical, self._scaled_at = self._contacts.typical(), now
        return self._typical

    def place(self, time: float, camera: Camera, typical: float) -> None:
        frame, self._arrows = self._playback.at(time), []
        forces = self._contacts.forces(frame)
        sizes = np.linalg.norm(forces, axis=1)
        typical, length = typical or sizes.max(initial=0), LENGTH * min(camera.size) * camera.pixel
        strongest = np.argsort(-sizes)[:MOST_ARROWS]
        for pair in strongest[sizes[strongest] > FAINTEST * typical]:
            tail, size = self._contacts.point(pair, frame, time), sizes[pair]
            tip = tail + length * relative_length(size, typical) * forces[pair] / size
            ends = camera.project(np.array([tail, tip]))[:, :2]
            if np.all((ends[0] >= 0) & (ends[0] < camera.size)):
                self._arrows.append((ends, size))

    def draw(self, pen: Pen, with_labels: bool) -> None:
        for (tail, tip), _ in self._arrows:
            pen.arrow(tail, tip, FORCE_COLOR)
        for (tail, tip), size in self._arrows[: MOST_LABELS * with_labels]:
            x, y = tip / pen.unit
            pen.tag(x, y, format_force(size), align=int(tip[0] < tail[0] - 1))
