"""A mesh of quadratic tetrahedra, or in 2D of quadratic triangles."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from taichi_sim.geometry.simplices import (
    EDGES,
    FACE_RULE,
    FACES,
    GAUSS,
    SPLIT,
    VOLUME,
    node_coordinates,
    shape_slopes,
    shape_values,
)

MOST_CURVED = 0.2
"""A curved element keeps at least this fraction of a straight one's Jacobian everywhere."""
CANDIDATES = 48
"""How many of the nearest elements are searched for a point."""


@dataclass(frozen=True, eq=False)
class VolumeMesh:
    nodes: np.ndarray
    """[m], (nodes, dimensions)"""
    cells: np.ndarray
    """Each element's nodes, in the order of `simplices.py`: (elements, 10), or in 2D 6."""

    @classmethod
    def of_cells(cls, points: np.ndarray, cells: np.ndarray) -> "VolumeMesh":
        """Returns the mesh of linear or quadratic `cells`, each turned so that it is positive."""
        size = points.shape[1]
        used = np.unique(cells)
        points, cells = points[used].astype(float), np.searchsorted(used, cells)
        if cells.shape[1] == size + 1:
            ends = np.sort(cells[:, EDGES[size]], axis=2).reshape(-1, 2)
            edges, middles = np.unique(ends, axis=0, return_inverse=True)
            cells = np.hstack([cells, len(points) + middles.reshape(len(cells), -1)])
            points = np.vstack([points, points[edges].mean(axis=1)])
        mirrored = [1, 0, 2, 3, 5, 4] if size == 2 else [1, 0, 2, 3, 4, 6, 5, 8, 7, 9]
        is_negative = cls(points, cells).straight_volumes() < 0
        return cls(points, np.where(is_negative[:, None], cells[:, mirrored], cells)).untangled()

    @property
    def dimensions(self) -> int:
        return self.nodes.shape[1]

    @cached_property
    def boundary(self) -> np.ndarray:
        """The faces that only one element has, with outward normals: (faces, 6), or in 2D 3."""
        size = self.dimensions
        faces = self.cells[:, FACES[size]].reshape(-1, FACES[size].shape[1])
        corners = np.sort(faces[:, :size], axis=1)
        _, first, counts = np.unique(corners, axis=0, return_index=True, return_counts=True)
        return faces[np.sort(first[counts == 1])]

    def straight_volumes(self) -> np.ndarray:
        """Returns the signed volume [m³] between each element's corners."""
        corners = self.nodes[self.cells[:, : self.dimensions + 1]]
        return np.linalg.det(corners[:, 1:] - corners[:, :1]) * VOLUME[self.dimensions]

    def jacobians(self, positions: Any, at: np.ndarray | None = None) -> Any:
        """Returns dx/dξ [m], by default at the Gauss points: (elements, points, x, ξ)."""
        slopes = shape_slopes(GAUSS[self.dimensions] if at is None else at)
        return anp.transpose(anp.tensordot(positions[self.cells], slopes, (1, 1)), (0, 2, 1, 3))

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the element of each point, and its barycentric coordinates in that. A point
        outside gets the nearest element, and some coordinates below zero."""
        size, count = self.dimensions, min(CANDIDATES, len(self.cells))
        near = self._centres.query(points, range(1, count + 1))[1]
        corners = self.nodes[self.cells[near, : size + 1]]
        sides = np.swapaxes(corners[:, :, 1:] - corners[:, :, :1], 2, 3)
        parts = np.linalg.solve(sides, (points[:, None] - corners[:, :, 0])[..., None])[..., 0]
        at = np.concatenate([1 - parts.sum(axis=2, keepdims=True), parts], axis=2)
        nearest = np.einsum("pec,peci->pei", within(at), corners)
        best = np.linalg.norm(nearest - points[:, None], axis=2).argmin(axis=1)
        cells, at = (each[np.arange(len(points)), best] for each in (near, at))
        nodes, is_inside = self.nodes[self.cells[cells]], at.min(axis=1, keepdims=True) > -0.2
        for _ in range(3):  # Newton's method follows a curved element.
            error = points - np.einsum("pn,pni->pi", shape_values(at), nodes)
            slopes = np.einsum("pnj,pni->pij", shape_slopes(within(at)), nodes)
            step = np.linalg.solve(slopes, error[..., None])[..., 0] * is_inside
            at = at + np.column_stack([-step.sum(axis=1), step])
        return cells, at

    def in_spatial_order(self) -> "VolumeMesh":
        """Renumbers it so that neighbours are near each other in memory."""
        cells = self.cells[self._centres.indices]
        order = np.unique(cells, return_index=True)[1].argsort()
        return VolumeMesh(self.nodes[order], order.argsort()[cells])

    def untangled(self) -> "VolumeMesh":
        """Straightens the edges of elements that a tight curve would turn inside out."""
        size, nodes = self.dimensions, self.nodes.copy()
        least = MOST_CURVED * self.straight_volumes() / VOLUME[size]
        for _ in range(40):
            jacobians = determinants(self.jacobians(nodes, node_coordinates(size)))
            if not len(bad := self.cells[jacobians.min(axis=1) < least]):
                break
            middles = bad[:, size + 1 :]
            nodes[middles] = 0.7 * nodes[middles] + 0.3 * nodes[bad[:, EDGES[size]]].mean(axis=2)
        return VolumeMesh(nodes, self.cells)

    @cached_property
    def _centres(self) -> KDTree:
        return KDTree(self.nodes[self.cells].mean(axis=1))


def within(at: np.ndarray) -> np.ndarray:
    """Returns barycentric coordinates moved into their simplex."""
    return np.maximum(at, 0) / np.maximum(at, 0).sum(axis=-1, keepdims=True)


def determinants(matrices: Any) -> Any:
    """Returns the determinants of 2 x 2 or 3 x 3 matrices, far faster than LAPACK."""
    a, b = matrices[..., 0, :], matrices[..., 1, :]
    if matrices.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    return anp.sum(anp.cross(a, b) * matrices[..., 2, :], axis=-1)


def split(faces: np.ndarray, size: int) -> np.ndarray:
    """Returns the straight simplices between the nodes of quadratic ones of `size` dimensions."""
    return faces[:, SPLIT[size]].reshape(-1, size + 1)


def on_faces(nodes: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions [m] and the normals at points of faces, (faces, points, dimensions).

    `nodes` has each face's positions. A normal's length is the area per reference area.
    """
    tangents = np.einsum("pnj,fni->jfpi", shape_slopes(at), nodes)
    normals = np.cross(*tangents) if len(tangents) == 2 else tangents[0, ..., ::-1] * [1, -1]
    return np.einsum("pn,fni->fpi", shape_values(at), nodes), normals


def face_middles(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `on_faces` does at the middle of each face, (faces, dimensions)."""
    size = nodes.shape[2]
    points, normals = on_faces(nodes, np.full((1, size), 1 / size))
    return points[:, 0], normals[:, 0]


def cone_volumes(nodes: np.ndarray) -> np.ndarray:
    """Returns the signed volume [m³] between the origin and each face."""
    size = nodes.shape[2]
    at, weights = FACE_RULE[size - 1]
    return np.einsum("fpi,fpi,p->f", *on_faces(nodes, at), weights) / size


def connected(simplices: np.ndarray) -> np.ndarray:
    """Returns a label for each simplex. Those that are joined by nodes have the same one."""
    count = int(simplices.max()) + 1
    ends = np.repeat(simplices[:, 0], simplices.shape[1]), simplices.ravel()
    graph = coo_array((np.ones(simplices.size), ends), (count, count))
    labels = connected_components(graph, directed=False)[1][simplices[:, 0]]
    return np.unique(labels, return_inverse=True)[1]
