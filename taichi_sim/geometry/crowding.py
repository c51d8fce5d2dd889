"""How many of a solid's ridges can press on one vertex of cloth or rope at once."""

import numpy as np
from scipy.spatial import ConvexHull

from taichi_sim.geometry.nets import norms

PROBES = 64
"""The number of places at which they are counted."""
MAX_PLANES = 64


def count_crowd(ends: np.ndarray, spacing: float, depth: float) -> int:
    """Returns the most edges that a flat patch of radius `spacing` [m] touches if it is pressed
    in by `depth` [m]. `ends` is (edges, 2, dimensions).

    On a curved surface those are few, however fine it is. On a grille or a brush they are many.
    """
    start, along = ends[:, 0], ends[:, 1] - ends[:, 0]
    squared = np.sum(along**2, axis=1) + 1e-30
    most = 0
    for at in np.random.default_rng(0).permutation(len(ends))[:PROBES]:
        arms = start - (start[at] + along[at] / 2)
        middle = -np.sum(arms * along, axis=1) / squared
        room = spacing**2 - np.sum((arms + middle[:, None] * along) ** 2, axis=1)
        parts = middle[:, None] + np.outer(np.sqrt(np.maximum(room, 0) / squared), [-1, 1])
        parts = np.clip(parts, 0, 1)
        near = parts[:, 1] > parts[:, 0]
        if near.sum() > max(most, 2):
            within = arms[near, None] + parts[near, :, None] * along[near, None]
            most = max(most, _most_in_a_plane(within, depth))
    return most


def _most_in_a_plane(ends: np.ndarray, depth: float) -> int:
    """Returns the most edges within `depth` of one of the largest facets of their convex hull."""
    points = ends.reshape(-1, ends.shape[2])
    hull = ConvexHull(points, qhull_options="QJ")
    sides = points[hull.simplices[:, 1:]] - points[hull.simplices[:, :1]]
    sizes = norms(np.cross(sides[:, 0], sides[:, 1]) if points.shape[1] == 3 else sides[:, 0])
    planes = hull.equations[np.argsort(-sizes, kind="stable")[:MAX_PLANES]]
    heights = (ends @ planes[:, :-1].T + planes[:, -1]).max(axis=1)
    return int(np.sum(heights > -depth, axis=0).max())
