"""Sets of a solid's faces: those that a region covers, and the walls of chambers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.spatial import ConvexHull

from taichi_sim.geometry.simplices import FACES, GAUSS, VOLUME, even_points, shape_slopes
from taichi_sim.geometry.solids import Solid
from taichi_sim.geometry.volume_mesh import (
    VolumeMesh,
    cone_volumes,
    connected,
    determinants,
    face_middles,
    on_faces,
)
from taichi_sim.scene.keys import Key

ON = 0.02
"""How far outside a region a point still counts as on it, in spacings."""
SAMPLES = 4
"""The number of samples along an edge with which a face or an element is tested."""


@dataclass(frozen=True, eq=False)
class Patch:
    faces: np.ndarray
    """Each face's nodes, wound so that its normal points out of the solid."""
    shares: np.ndarray
    """The fraction of each face that belongs to it."""

    @property
    def size(self) -> int:
        """The faces' dimensions."""
        return self.faces.shape[1] // 3

    def metrics(self, positions: Any) -> Any:
        """Returns the first fundamental form at each Gauss point [m²], (faces, points, ξ, ξ)."""
        tangents = anp.einsum(
            "fni,pnj->fpji", positions[self.faces], shape_slopes(GAUSS[self.size])
        )
        return anp.einsum("fpji,fpki->fpjk", tangents, tangents)

    def areas(self, positions: Any) -> Any:
        """Returns the area that each Gauss point stands for [m²], (faces, points)."""
        metrics = self.metrics(positions)
        squares = determinants(metrics) if self.size == 2 else metrics[..., 0, 0]
        return (
            anp.sqrt(squares) * self.shares[:, None] * (VOLUME[self.size] / len(GAUSS[self.size]))
        )

    @cached_property
    def rim(self) -> np.ndarray:
        """The edges at which it ends or its share changes, as its faces run along them: (edges, 3).
        In 2D they are nodes, (nodes, 1)."""
        if self.size == 1:
            sums = np.bincount(self.faces[:, :2].ravel(), np.outer(self.shares, [1, -1]).ravel())
            return np.flatnonzero(np.abs(sums) > 1e-9)[:, None]
        edges = self.faces[:, FACES[2]].reshape(-1, 3)
        signed = np.repeat(self.shares, 3) * np.sign(edges[:, 1] - edges[:, 0])
        return edges[np.abs(np.bincount(edges[:, 2], signed))[edges[:, 2]] > 1e-9]


def covered(mesh: VolumeMesh, chosen: np.ndarray, region: Solid, margin: float) -> Patch:
    """Returns the parts of the `chosen` boundary faces that lie within `margin` [m] of a region."""
    faces = mesh.boundary[chosen]
    points = on_faces(mesh.nodes[faces], even_points(mesh.dimensions - 1, SAMPLES))[0]
    is_in = region.distance(points.reshape(-1, mesh.dimensions)) <= margin
    shares = is_in.reshape(points.shape[:2]).mean(axis=1)
    return Patch(faces[shares > 0], shares[shares > 0])


def voids(mesh: VolumeMesh) -> list[np.ndarray]:
    """Returns a mask of the boundary faces for each closed void."""
    labels, corners = connected(mesh.boundary), mesh.nodes[mesh.boundary] - mesh.nodes.mean(axis=0)
    return [
        labels == each for each in np.flatnonzero(np.bincount(labels, cone_volumes(corners)) < 0)
    ]


def pockets(mesh: VolumeMesh, is_pinned: np.ndarray, margin: float) -> list[np.ndarray]:
    """Returns the same for each cavity that is open only through flat sides that pins hold, such as
    a base or a plane of symmetry. `is_pinned` is a mask of the nodes."""
    faces = mesh.boundary
    points, normals = face_middles(mesh.nodes[faces])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    heights, is_lid = np.sum(points * normals, axis=1), is_pinned[faces].all(axis=1)
    hull = mesh.nodes[ConvexHull(mesh.nodes).vertices]
    is_lid[is_lid] = (hull @ normals[is_lid].T).max(axis=0) <= heights[is_lid] + margin
    if not is_lid.any() or is_lid.all():
        return []
    middle = mesh.nodes.mean(axis=0)
    apex = middle + np.linalg.lstsq(normals[is_lid], (heights - normals @ middle)[is_lid], 0.01)[0]
    labels = np.full(len(faces), -1)
    labels[~is_lid] = connected(faces[~is_lid])
    volumes = np.bincount(labels[~is_lid], cone_volumes(mesh.nodes[faces[~is_lid]] - apex))
    found = (labels == each for each in np.flatnonzero(volumes < 0))
    return [each for each in found if np.isin(faces[each], faces[is_lid]).any()]


def surrounds(mesh: VolumeMesh, wall: np.ndarray, point: np.ndarray) -> bool:
    """Returns whether a wall winds round a point, by its solid angle (Van Oosterom and Strackee
    1983). An eighth of a turn will do, as it is all that three planes of symmetry may leave."""
    arms = mesh.nodes[mesh.boundary[wall, : mesh.dimensions]] - point
    arms /= np.linalg.norm(arms, axis=2, keepdims=True) + 1e-300
    cosines = np.sum(arms * np.roll(arms, 1, axis=1), axis=2)
    along = cosines[:, 0] if mesh.dimensions == 2 else 1 + cosines.sum(axis=1)
    return bool(np.arctan2(determinants(arms), along).sum() < -np.pi / 4)


def facing(mesh: VolumeMesh, region: Solid, margin: float) -> np.ndarray:
    """Returns a mask of the boundary faces that the inside of a region lies against."""
    points, normals = face_middles(mesh.nodes[mesh.boundary])
    ahead = points + 4 * margin * normals / np.linalg.norm(normals, axis=1, keepdims=True)
    gaps, later = region.distance(points), region.distance(ahead)
    return (later < 0) & (later < gaps - 2 * margin)


class Cavity:
    """A chamber as a run records it."""

    def __init__(self, key: Key, wall: Patch, mesh: VolumeMesh, points: slice) -> None:
        self.key, self._wall, self._points = key, wall, points
        others = mesh.boundary[~np.isin(mesh.boundary[:, -1], wall.faces)]
        self._openings = []
        """The rim of each opening, and the faces around it."""
        if len(rim := wall.rim):
            labels = connected(rim) if wall.size == 2 else np.zeros(len(rim), int)
            for own in (rim[labels == label] for label in np.unique(labels)):
                self._openings.append((own, others[np.isin(others, own[:, -1]).any(axis=1)]))

    def volume(self, positions: np.ndarray) -> float:
        """Returns its volume [m³]. The faces around an opening, such as a plane of symmetry, are
        continued to a point to close it."""
        x = positions[self._points].astype(float)
        x = x - x[self._wall.faces].mean(axis=(0, 1))
        total = cone_volumes(x[self._wall.faces]).sum()
        for rim, around in self._openings:
            apex = x[rim].mean(axis=(0, 1))
            points, normals = face_middles(x[around])
            heights = np.sum((points - apex) * normals, axis=1)
            apex = apex + np.linalg.lstsq(normals, heights, rcond=0.2)[0]
            total += cone_volumes(self._lid(x, rim, apex)).sum()
        return -float(total)

    def _lid(self, x: np.ndarray, rim: np.ndarray, apex: np.ndarray) -> np.ndarray:
        if self._wall.size == 1:
            is_end = np.isin(rim, self._wall.faces[:, 1])
            ends = np.where(is_end, x[rim[:, 0]], apex), np.where(is_end, apex, x[rim[:, 0]])
            return np.stack([*ends, sum(ends) / 2], axis=1)
        first, last, middle = x[rim.T]
        tips = apex + 0 * first
        return np.stack([last, first, tips, middle, (first + tips) / 2, (last + tips) / 2], axis=1)
