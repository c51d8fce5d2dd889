"""The corners, edges and axes of the colliders.

A vertex feels a collider's whole surface, but an edge or a face between vertices would sink over
a corner. So these meet the edges and faces as fixed vertices and edges of their own.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from taichi_sim.geometry.solids import Kind, Primitive, in_space

RIM_CORNERS = 32


@dataclass(frozen=True)
class Features:
    vertices: np.ndarray
    """[m], (vertices, 3)"""
    radii: np.ndarray
    """[m], (vertices,)"""
    owners: np.ndarray
    """The obstacle of each vertex."""
    edges: np.ndarray
    """(edges, 2). A sphere's centre is an edge too, from itself to itself, for ropes to meet."""


def find_features(solids: list[Primitive]) -> Features:
    vertices, edges = [np.zeros((0, 3))], [np.zeros((0, 2), dtype=int)]
    radii: list[float] = []
    owners: list[int] = []
    for owner, solid in enumerate(solids):
        for local, radius, pairs in _pieces(solid):
            edges.append(np.array(pairs) + len(radii))
            vertices.append(in_space(solid.center + local @ solid.axes))
            radii += [radius] * len(local)
            owners += [owner] * len(local)
    return Features(
        np.vstack(vertices), np.array(radii), np.array(owners, dtype=int), np.vstack(edges)
    )


def _pieces(solid: Primitive) -> list[tuple[np.ndarray, float, list[tuple[int, int]]]]:
    if solid.kind == Kind.HALF_SPACE:
        return []
    if solid.kind == Kind.BOX:
        corners = np.unique(list(product(*([-half, half] for half in solid.half))), axis=0)
        differing = (corners[:, None] != corners).sum(axis=2)
        pairs = [(int(a), int(b)) for a, b in np.argwhere(differing == 1) if a < b]
        return [(corners, solid.rounding, pairs or [(0, 0)])]
    reach, radius = solid.half[:2]
    angles = np.arange(RIM_CORNERS) * 2 * np.pi / RIM_CORNERS
    ring = [(corner, (corner + 1) % RIM_CORNERS) for corner in range(RIM_CORNERS)]
    rim = np.column_stack(
        [np.full(RIM_CORNERS, reach), radius * np.cos(angles), radius * np.sin(angles)]
    )
    pieces = [(rim * [side, 1, 1], 0.0, ring) for side in (-1, 1)]
    axis = np.outer([-1, 1], [reach - radius, 0, 0])
    return pieces + [(axis, radius, [(0, 1)])] * bool(reach > radius)
