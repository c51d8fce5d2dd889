"""Where cloth and rope pass through each other.

The IPC Toolkit takes three times as long to count them from Python. The tests compare with it.
"""

from itertools import product

import numpy as np
from scipy.spatial import KDTree


def find_crossings(vertices: np.ndarray, edges: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Returns one vertex from each of the two elements of each crossing, (crossings, 2).

    In 3D an edge crosses a face, and in 2D another edge. Two ropes in 3D have no inside to cross.
    """
    dimensions = vertices.shape[1]
    barriers = faces if dimensions == 3 else edges
    if not len(barriers):
        return np.zeros((0, 2), dtype=int)
    (a, reach_a), (b, reach_b) = (
        _spheres(vertices[each].astype(float)) for each in (edges, barriers)
    )
    near = []
    for (own_a, tree_a), (own_b, tree_b) in product(_by_size(a, reach_a), _by_size(b, reach_b)):
        reach = reach_a[own_a].max() + reach_b[own_b].max()
        found = tree_a.sparse_distance_matrix(tree_b, reach, output_type="ndarray")
        i, j = own_a[found["i"]], own_b[found["j"]]
        is_near = (found["v"] <= reach_a[i] + reach_b[j]) & ((i < j) | (dimensions == 3))
        near.append((i[is_near], j[is_near]))
    i, j = np.hstack(near)
    edge, barrier = edges[i], barriers[j]
    ends, corners = vertices[edges], vertices[barriers]
    overlap = (ends.min(axis=1)[i] <= corners.max(axis=1)[j]).all(axis=1)
    overlap &= (ends.max(axis=1)[i] >= corners.min(axis=1)[j]).all(axis=1)
    edge, barrier = edge[overlap], barrier[overlap]
    apart = (edge[:, :, None] != barrier[:, None, :]).all(axis=(1, 2))
    edge, barrier = edge[apart], barrier[apart]

    # The crossing is solved for in the barycentric coordinates of the edge and of the barrier.
    ends, corners = vertices[edge].astype(float), vertices[barrier].astype(float)
    sides = np.concatenate([ends[:, :1] - ends[:, 1:], corners[:, 1:] - corners[:, :1]], axis=1)
    askew = np.abs(np.linalg.det(sides)) > 1e-5 * np.prod(np.linalg.norm(sides, axis=2), axis=1)
    gaps = (ends[:, 0] - corners[:, 0])[askew, :, None]
    parts = np.linalg.solve(sides[askew].transpose(0, 2, 1), gaps)[..., 0]
    hit = (parts >= 0).all(axis=1) & (parts[:, 0] <= 1) & (parts[:, 1:].sum(axis=1) <= 1)
    return np.column_stack([edge[askew][hit, 0], barrier[askew][hit, 0]])


def _by_size(centers: np.ndarray, radii: np.ndarray) -> list[tuple[np.ndarray, KDTree]]:
    """Returns groups of spheres of like size, so that a few large ones widen no other search."""
    octaves = np.searchsorted(radii.max() / np.array([16, 8, 4, 2]), radii)
    groups = (np.flatnonzero(octaves == each) for each in np.unique(octaves))
    return [(each, KDTree(centers[each])) for each in groups]


def _spheres(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centers = corners.mean(axis=1)
    return centers, np.linalg.norm(corners - centers[:, None], axis=2).max(axis=1)
