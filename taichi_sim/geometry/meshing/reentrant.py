"""The re-entrant edges of a mesh, or in 2D its re-entrant corners.

The strain has no bound there, so elements of even size are too stiff, and converge slowly.
"""

import numpy as np

from taichi_sim.geometry.simplices import EDGES, node_coordinates, shape_values
from taichi_sim.geometry.volume_mesh import VolumeMesh, on_faces

SHARP = np.radians(50)
"""The least angle by which the surface turns at such an edge."""
MIDDLE = 0.375
"""Where the middle node lies on an edge that leaves one. The nearer it is, the steeper the
strain can rise. A crack takes a quarter (Barsoum 1976), which would spoil a thin wall's bending."""


def reentrant_edges(mesh: VolumeMesh) -> np.ndarray:
    """Returns the two ends and the middle node of each, (edges, 3). In 2D all three are one."""
    size, faces = mesh.dimensions, mesh.boundary
    sides = np.column_stack([EDGES[2], [3, 4, 5]]) if size == 3 else np.array([[0] * 3, [1] * 3])
    points, normals = on_faces(mesh.nodes[faces], node_coordinates(size - 1)[sides[:, 2]])
    normals = (normals / np.linalg.norm(normals, axis=2, keepdims=True)).reshape(-1, size)
    inwards = (mesh.nodes[faces].mean(axis=1, keepdims=True) - points).reshape(-1, size)
    edges = faces[:, sides].reshape(-1, 3)
    order = edges[:, 2].argsort(kind="stable")
    is_shared = np.diff(edges[order, 2]) == 0
    one, other = order[:-1][is_shared], order[1:][is_shared]
    is_sharp = np.vecdot(normals[one], normals[other]) < np.cos(SHARP)
    is_concave = np.vecdot(normals[one], inwards[other]) + np.vecdot(normals[other], inwards[one])
    return edges[one[is_sharp & (is_concave > 0)]]


def points_along(mesh: VolumeMesh, edges: np.ndarray, spacing: float) -> np.ndarray:
    """Returns points of quadratic `edges`, at most `spacing` apart, (points, dimensions)."""
    nodes = mesh.nodes[edges]
    longest = np.linalg.norm(nodes[:, 0] - nodes[:, 1], axis=1).max(initial=0)
    at = np.linspace([1, 0], [0, 1], int(np.ceil(longest / spacing)) + 1)
    return (shape_values(at) @ nodes).reshape(-1, mesh.dimensions)


def with_singular_elements(mesh: VolumeMesh) -> VolumeMesh:
    """Slides the middle nodes of the edges that leave a re-entrant edge towards it."""
    size, nodes = mesh.dimensions, mesh.nodes.copy()
    ends, middles = mesh.cells[:, EDGES[size]].reshape(-1, 2), mesh.cells[:, size + 1 :].ravel()
    is_singular = np.isin(ends, reentrant_edges(mesh))
    for end, at in enumerate(([1 - MIDDLE, MIDDLE], [MIDDLE, 1 - MIDDLE])):
        edges = np.column_stack([ends, middles])[is_singular[:, end] & ~is_singular[:, 1 - end]]
        nodes[edges[:, 2]] = shape_values(np.array([at]))[0] @ mesh.nodes[edges]
    return VolumeMesh(nodes, mesh.cells).untangled()
