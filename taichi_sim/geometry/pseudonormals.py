"""The pseudonormals of a mesh (Bærentzen and Aanæs 2005), which tell its inside from its outside.

A simplex is a face, an edge or a vertex. A point is outside a closed mesh if it lies on the
positive side of the nearest simplex's pseudonormal.
"""

from typing import NamedTuple

import numpy as np

FLAT = 1e-4
"""The angle [rad] below which faces lie in one plane, or edges on one line."""


class Simplices(NamedTuple):
    """The faces, then the edges, and then the vertices of a mesh."""

    of_faces: np.ndarray
    """Each face itself, its sides from corner k to corner k + 1, and its corners, (faces, 7)."""
    normals: np.ndarray
    """Unit vectors, (simplices, 3)."""
    is_flat: np.ndarray
    """Whether the surface is a plane around it, (simplices,)."""
    tangents: np.ndarray
    """The direction of the straight crease or border that it lies within, or 0, (simplices, 3)."""


def find_simplices(vertices: np.ndarray, faces: np.ndarray) -> Simplices:
    sides = unit(vertices[np.roll(faces, -1, axis=1)] - vertices[faces])
    normals = unit(np.cross(sides[:, 0], sides[:, 1]))
    edges, of_sides = edges_of(faces)
    by_edge = unit(_sums(of_sides, np.repeat(normals, 3, axis=0), len(edges)))
    angles = np.arccos(np.clip(-np.sum(sides * np.roll(sides, 1, axis=1), axis=2), -1, 1))
    by_vertex = unit(_sums(faces, angles[..., None] * normals[:, None], len(vertices)))

    is_crease = np.bincount(of_sides.ravel()) != 2
    is_crease[of_sides[np.linalg.norm(by_edge[of_sides] - normals[:, None], axis=2) > FLAT]] = True
    along = unit(vertices[edges[:, 1]] - vertices[edges[:, 0]])
    creases, leaving = edges[is_crease], np.stack([along, -along], axis=1)[is_crease]
    counts = np.bincount(creases.ravel(), minlength=len(vertices))
    bends = np.linalg.norm(_sums(creases, leaving, len(vertices)), axis=1)
    through = np.zeros_like(vertices)
    through[creases] = leaving
    return Simplices(
        np.column_stack(
            [np.arange(len(faces)), len(faces) + of_sides, len(faces) + len(edges) + faces]
        ),
        np.vstack([normals, by_edge, by_vertex]),
        np.concatenate([np.ones(len(faces), bool), ~is_crease, counts == 0]),
        np.vstack([0 * normals, along, through * ((counts == 2) & (bends < FLAT))[:, None]]),
    )


def edges_of(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the unique edges, and which of them runs from each corner to the next, (faces, 3)."""
    ends, count = np.roll(faces, -1, axis=1), int(faces.max()) + 1
    keys = np.minimum(faces, ends).astype(np.int64) * count + np.maximum(faces, ends)
    keys, of_sides = np.unique(keys, return_inverse=True)
    return np.column_stack(np.divmod(keys, count)), of_sides.reshape(-1, 3)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300)


def _sums(owners: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    parts = vectors.reshape(-1, 3).T
    return np.column_stack([np.bincount(owners.ravel(), part, count) for part in parts])
