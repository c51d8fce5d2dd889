"""Quadratic segments, triangles and tetrahedra: their nodes, shape functions and quadrature.

The tables are by a simplex's dimensions. Its nodes are its corners and then the middles of its
edges, in VTK's order. A point in it is given by its barycentric coordinates.
"""

from itertools import product

import numpy as np

_EDGES = np.array([[0, 1], [1, 2], [0, 2], [0, 3], [1, 3], [2, 3]])
EDGES = {1: _EDGES[:1], 2: _EDGES[:3], 3: _EDGES}
FACES = {
    2: np.array([[0, 1, 3], [1, 2, 4], [2, 0, 5]]),
    3: np.array([[0, 2, 1, 6, 5, 4], [0, 1, 3, 4, 8, 7], [1, 2, 3, 5, 9, 8], [0, 3, 2, 7, 9, 6]]),
}
"""The nodes of each face, wound so that its normal points outwards."""
SPLIT = {1: np.array([[0, 2], [2, 1]]), 2: np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]])}
"""The straight simplices between the nodes."""
VOLUME = {1: 1.0, 2: 1 / 2, 3: 1 / 6}
"""The size of the reference simplex."""


def _orbit(size: int, other: float) -> np.ndarray:
    return other + (1 - (size + 1) * other) * np.eye(size + 1)


GAUSS = {
    1: _orbit(1, 0.5 - 12**-0.5),
    2: _orbit(2, 1 / 6),
    3: _orbit(3, (5 - 5**0.5) / 20),
}
"""Points of equal weight, which integrate a quadratic exactly, and on a segment a cubic."""
FACE_RULE = {
    1: (GAUSS[1], np.full(2, 0.5)),
    2: (
        np.vstack([_orbit(2, 0.445948490915965), _orbit(2, 0.091576213509771)]),
        np.repeat([0.223381589678011, 0.109951743655322], 3) / 2,
    ),
}
"""Points and weights that integrate the volume under a curved face exactly (Dunavant 1985)."""
VOLUME_RULE = {
    2: (GAUSS[2], np.full(3, 1 / 6)),
    3: (np.vstack([_orbit(3, 1 / 6), [1 / 4] * 4]), np.array([9, 9, 9, 9, -16]) / 120),
}
"""Points and weights that give a curved element's volume exactly (Hammer et al. 1956)."""
LUMPED = {
    size: np.repeat(shares, [size + 1, len(EDGES[size])])
    for size, shares in {1: (1 / 6, 2 / 3), 2: (1 / 19, 16 / 57), 3: (1 / 36, 4 / 27)}.items()
}
"""Each node's share of the mass (Hinton, Rock and Zienkiewicz 1976). Row sums would be negative."""


def node_coordinates(size: int) -> np.ndarray:
    corners = np.eye(size + 1)
    return np.vstack([corners, corners[EDGES[size]].mean(axis=1)])


def even_points(size: int, count: int) -> np.ndarray:
    """Returns points spread evenly through a simplex, `count` along an edge, none on its border."""
    steps = np.array(list(product(range(count), repeat=size + 1)))
    steps = steps[steps.sum(axis=1) == count - 1] + 1 / (size + 1)
    return steps / count


def shape_values(at: np.ndarray) -> np.ndarray:
    """Returns each node's shape function, (points, nodes)."""
    first, second = EDGES[at.shape[1] - 1].T
    return np.hstack([at * (2 * at - 1), 4 * at[:, first] * at[:, second]])


def shape_slopes(at: np.ndarray) -> np.ndarray:
    """Returns their derivatives along the edges from corner 0, (points, nodes, dimensions)."""
    size = at.shape[1] - 1
    rises, (first, second) = np.vstack([-np.ones(size), np.eye(size)]), EDGES[size].T
    middles = at[:, first, None] * rises[second] + at[:, second, None] * rises[first]
    slopes = np.concatenate([(4 * at - 1)[..., None] * rises, 4 * middles], axis=1)
    return np.where(np.abs(slopes) < 1e-14, 0.0, slopes)
