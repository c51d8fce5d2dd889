"""A bounding volume hierarchy over a mesh's triangles, for a kernel's nearest-point queries."""

from typing import NamedTuple

import numpy as np

MAX_LEAF = 4
"""The most triangles in a leaf."""


class Hierarchy(NamedTuple):
    """A complete binary tree. The root is node 1, and node n has the children 2n and 2n + 1."""

    leaves: np.ndarray
    """The triangles of each node of the last level, (leaves, per leaf). Some are listed twice."""
    low: np.ndarray
    high: np.ndarray
    """The corners of each node's box [m], (2 leaves, 3). Row 0 is unused."""


def build_hierarchy(corners: np.ndarray) -> Hierarchy:
    """Splits triangles, (triangles, 3, 3), at the median along each node's longest side."""
    count = len(corners)
    depth = ((count - 1) // MAX_LEAF).bit_length()
    slots = -(-count // 2**depth) * 2**depth
    order, centers = np.arange(slots) * count // slots, corners.mean(axis=1)
    for level in range(depth):
        order = order.reshape(2**level, -1)
        axes = np.ptp(centers[order], axis=1).argmax(axis=1)
        ranks = np.argsort(centers[order, axes[:, None]], axis=1, kind="stable")
        order = np.take_along_axis(order, ranks, axis=1)
    leaves = order.reshape(2**depth, -1)
    low, high = np.zeros((2, 2 * len(leaves), 3))
    low[len(leaves) :] = corners[leaves].min(axis=(1, 2))
    high[len(leaves) :] = corners[leaves].max(axis=(1, 2))
    for first in 2 ** np.arange(depth)[::-1]:
        low[first : 2 * first] = low[2 * first : 4 * first].reshape(-1, 2, 3).min(axis=1)
        high[first : 2 * first] = high[2 * first : 4 * first].reshape(-1, 2, 3).max(axis=1)
    return Hierarchy(leaves, low, high)
