"""Converts a body to geometry that other tools draw: points, a line or triangles."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.view import BodyFrame, view_of
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.runs.playback import Playback
from taichi_sim.viz.colors import BodyColors


@dataclass(frozen=True)
class Sample:
    """The vertex data of a `Piece` in one frame, in 3D and in f32."""

    positions: np.ndarray
    velocities: np.ndarray
    stress: np.ndarray


class Piece(ABC):
    """Geometry with a name, whose vertices move from frame to frame."""

    name: str
    color: np.ndarray
    faces: np.ndarray
    edges = np.zeros((0, 2), int)
    width = 0.0
    """The width of a line or a point [m]."""
    uvs: np.ndarray | None = None
    """The UV coordinates of the faces' corners, (faces, 3, 2)."""
    links: Any = None
    """Its `RigidParts`, if it is a robot."""
    mesh: VolumeMesh | None = None
    """Its finite elements, if the vertices are their nodes."""
    forces: np.ndarray | None = None
    """The force that it stands for, if it is an arrow [N], (frames, 3)."""

    @abstractmethod
    def positions(self, index: int) -> np.ndarray:
        """Returns the vertices in a frame [m], (vertices, 3)."""

    @abstractmethod
    def sample(self, index: int) -> Sample: ...


class BodyPiece(Piece):
    def __init__(self, playback: Playback, body: Body, surface: bool) -> None:
        """Without `surface`, the vertices are the simulated points, if those show the shape."""
        self._playback, self.name = playback, body.name
        self._view = view = view_of(body, playback.model.system, playback.numbers)
        last = self._frame(len(playback.times) - 1).own("positions")
        self._surface = view.surface(last=last) if surface or view.needs_surface else None
        self.faces = self._surface.faces if self._surface else body.faces
        self.links = self._surface if body.rest.spec.is_articulated else None
        self.colors = BodyColors(playback)(self._frame(0))
        """The colour of each of the body's points."""
        self.mesh = None if self._surface else body.volume_mesh
        self.uvs = view.uvs()
        self.edges = view.edges[:0] if self._surface else view.edges
        self.width = view.width
        self.color = self.colors.mean(axis=0)

    def positions(self, index: int) -> np.ndarray:
        frame, surface = self._frame(index), self._surface
        found = surface.vertices(frame) if surface else in_space(frame.own("positions"))
        return found.astype("<f4")

    def sample(self, index: int) -> Sample:
        frame, surface = self._frame(index), self._surface
        stress = self._view.stress(frame)
        velocities = surface.velocities(frame) if surface else in_space(frame.own("velocities"))
        stress = surface.spread(stress) if surface else stress
        return Sample(self.positions(index), velocities.astype("<f4"), stress.astype("<f4"))

    def link_poses(self, index: int) -> np.ndarray:
        """Returns each of its `links`' frames within its parent's, (links, 4, 4)."""
        poses = np.tile(np.eye(4), (len(self.links.parts) + 1, 1, 1))
        poses[:-1, :3, :3], poses[:-1, :3, 3] = self.links.poses(self._frame(index))
        return np.linalg.inv(poses[[each.parent for each in self.links.parts]]) @ poses[:-1]

    def stress_tensors(self, index: int) -> np.ndarray:
        """Returns Cauchy's stress at the nodes of its `mesh` [Pa], (nodes, 9)."""
        return self._frame(index).own("stresses").reshape(-1, 9).astype("<f4")

    def _frame(self, index: int) -> BodyFrame:
        return BodyFrame(self._view, self._playback.frame(index), self._playback.times[index])
