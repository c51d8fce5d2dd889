"""Contact forces and attachments as meshes to export. Each shrinks to a point while it is idle."""

from abc import abstractmethod

import numpy as np

from taichi_sim.exports.pieces import Piece, Sample
from taichi_sim.geometry.clouds import spread_out
from taichi_sim.runs.interactions import AttachmentPoints, ContactForces
from taichi_sim.runs.playback import Playback
from taichi_sim.viz import glyphs
from taichi_sim.viz.colors import rgb

ARROW_LENGTH, STUD_RADIUS = 0.3, 0.008
"""The length of a typical force's arrow and the radius of a stud, over the bodies' size."""


class Glyph(Piece):
    @abstractmethod
    def series(self) -> dict[str, np.ndarray]:
        """Returns the numbers that it stands for, by name, each with the frames first."""

    def sample(self, index: int) -> Sample:
        positions = self.positions(index)
        return Sample(positions, 0 * positions, 0 * positions[:, 0])


class ForceGlyph(Glyph):
    """The arrow of one pair's contact force."""

    def __init__(self, name: str, tails: np.ndarray, forces: np.ndarray, *scale: float) -> None:
        self.name, self.faces, self.color = name, glyphs.ARROW_FACES, rgb(glyphs.FORCE_COLOR)
        self.forces, self._tails, self._scale = forces, tails, scale

    def positions(self, index: int) -> np.ndarray:
        assert self.forces is not None
        return glyphs.arrow(self._tails[index], self.forces[index], *self._scale).astype("<f4")

    def series(self) -> dict[str, np.ndarray]:
        assert self.forces is not None
        is_touching = self.forces.any(axis=1, keepdims=True)
        return {"force": self.forces, "point": np.where(is_touching, self._tails, np.nan)}


class AttachmentGlyph(Glyph):
    """A stud on some of the points that one attachment ties."""

    def __init__(self, playback: Playback, tied: AttachmentPoints, radius: float) -> None:
        self._points = np.array([tied.at(playback.frame(at)) for at in range(len(playback.times))])
        self._shown, self._radius = spread_out(self._points[0], glyphs.MOST_STUDS), radius
        self._holds = playback.times < tied.release
        self.name, self.color = f"attachment:{tied.name}", rgb(glyphs.ATTACHMENT_COLOR)
        self.faces = glyphs.studs(self._points[0, self._shown], radius)[1]

    def positions(self, index: int) -> np.ndarray:
        points, radius = self._points[index, self._shown], self._radius * self._holds[index]
        return glyphs.studs(points, radius)[0].astype("<f4")

    def series(self) -> dict[str, np.ndarray]:
        return {"points": np.where(self._holds[:, None, None], self._points, np.nan)}


def force_glyphs(playback: Playback) -> list[Piece]:
    """Returns an arrow for each pair that ever touches."""
    contacts = ContactForces(playback)
    history, scale = contacts.history(), (contacts.typical(), ARROW_LENGTH * _size(playback))
    scale = (scale[0] or np.abs(history).max(initial=0), scale[1])
    found: list[Piece] = []
    for pair in np.flatnonzero(history.any(axis=(0, 2))).tolist():
        touching = np.flatnonzero(history[:, pair].any(axis=1)).tolist()
        tails = [contacts.point(pair, playback.frame(at), playback.times[at]) for at in touching]
        # An idle arrow lies at its nearest contact in time, so that a player does not sweep it.
        nearest = np.interp(range(len(history)), touching, range(len(touching))).round().astype(int)
        name = f"contact:{contacts.names[pair]}"
        found.append(ForceGlyph(name, np.array(tails)[nearest], history[:, pair], *scale))
    return found


def attachment_glyphs(playback: Playback) -> list[Piece]:
    radius = STUD_RADIUS * _size(playback)
    return [AttachmentGlyph(playback, each, radius) for each in AttachmentPoints.all_of(playback)]


def _size(playback: Playback) -> float:
    """Returns the largest extent of any body [m]."""
    return max(np.ptp(body.rest.bounds, axis=0).max() for body in playback.model.bodies)
