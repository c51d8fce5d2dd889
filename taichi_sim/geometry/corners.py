"""The nodes at the corners of the particles' lattice cells, duplicated where a slit parts cells."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from taichi_sim.geometry.sampling import Quadrature, lattice
from taichi_sim.geometry.solids import Solid

NARROWEST = 0.01
"""The width [cells] of the narrowest slit that is detected."""
MAX_TRACING_STEPS = 30
STRAY = 0.13
"""A slit further than this [cells] from the face between two cells is a hidden gap."""


@dataclass(frozen=True)
class Corners:
    nodes: np.ndarray
    """The nodes of each particle's cell, in the order of `lattice`: (particles, 2ᵈ)."""
    positions: np.ndarray
    """[m], (nodes, dimensions)"""
    hidden_gaps: np.ndarray
    """The width [m] of each gap that runs through the inside of a cell, (any,)."""


def find_corners(solid: Solid, samples: Quadrature) -> Corners:
    """Finds the nodes. Two cells share their corners only if material joins their particles."""
    count, dimensions = samples.sites.shape
    pattern = lattice(np.full(dimensions, 2))
    owners = _owners(samples)
    depths = -solid.distance(samples.positions)
    in_void = np.flatnonzero(depths < 0)
    hidden = [-2 * depths[in_void[_is_enclosed(solid, samples.positions[in_void], samples.size)]]]
    labels = np.arange(count * len(pattern)).reshape(count, -1)
    # Faces come first, which leaves few of the cells that meet at an edge or a corner to be tested.
    for order in range(1, dimensions + 1):
        links = [np.zeros((2, 0), int)]
        for shift in (each for each in _shifts(dimensions) if np.abs(each).sum() == order):
            others = owners[tuple((samples.sites + shift).T + 1)]
            first, second = np.flatnonzero(others >= 0), others[others >= 0]
            own = np.flatnonzero(np.isin(pattern - shift, (0, 1)).all(axis=1))
            theirs = np.ravel_multi_index(tuple((pattern[own] - shift).T), [2] * dimensions)
            ends = np.array([labels[first][:, own], labels[second][:, theirs]])
            is_apart = (ends[0] != ends[1]).any(axis=1)
            first, second = first[is_apart], second[is_apart]
            begins, stops = _gap(solid, samples, depths, first, second)
            if order == 1:
                parted = np.flatnonzero(begins < stops)
                stops[parted] *= ~_join_aside(solid, samples, first[parted], second[parted], shift)
            links.append(ends[:, is_apart][:, begins >= stops].reshape(2, -1))
            if order == 1:
                hidden.append(_hidden(samples, first, second, shift, begins, stops))
        pairs = np.concatenate(links, axis=1)
        graph = coo_array((np.ones(pairs.shape[1], bool), pairs), shape=[labels.max() + 1] * 2)
        labels = connected_components(graph, directed=False)[1][labels]
    # In the lattice's order, the nodes along a row of cells are consecutive.
    places = np.empty((labels.max() + 1, dimensions), int)
    places[labels] = samples.sites[:, None] + pattern
    ranked = np.lexsort(places.T[::-1])
    labels, positions = np.argsort(ranked)[labels], solid.bounds[0] + places[ranked] * samples.size
    return Corners(labels, positions, np.concatenate(hidden))


def exposed_faces(samples: Quadrature, nodes: np.ndarray) -> np.ndarray:
    """Returns a mask of each cell's unshared faces, (particles, below and above, dimensions)."""
    dimensions = samples.sites.shape[1]
    owners, pattern = _owners(samples), lattice(np.full(dimensions, 2))
    exposed = np.ones((len(nodes), 2, dimensions), bool)
    for axis, shift in enumerate(np.eye(dimensions, dtype=int)):
        above, is_upper = owners[tuple((samples.sites + shift).T + 1)], pattern[:, axis] == 1
        is_joined = (above >= 0) & np.all(nodes[:, is_upper] == nodes[above][:, ~is_upper], axis=1)
        exposed[is_joined, 1, axis] = exposed[above[is_joined], 0, axis] = False
    return exposed


def is_convex(samples: Quadrature, nodes: np.ndarray) -> bool:
    """Returns whether the body has no slit, and no axial or diagonal line enters it twice."""
    sites, owners = samples.sites, _owners(samples)
    pattern = lattice(np.full(sites.shape[1], 2))
    corners = np.ravel_multi_index(
        tuple((sites[:, None] + pattern).reshape(-1, sites.shape[1]).T), owners.shape
    )
    if np.count_nonzero(np.bincount(corners)) != nodes.max() + 1:
        return False
    for shift in _shifts(sites.shape[1]):
        entries = sites[owners[tuple((sites - shift).T + 1)] < 0]
        lines = entries - entries[:, np.argmax(shift > 0), None] * shift
        if len(np.unique(lines, axis=0)) < len(lines):
            return False
    return True


def _owners(samples: Quadrature) -> np.ndarray:
    """Returns the particle at each site or -1, with an empty layer all around."""
    owners = np.full(samples.sites.max(axis=0) + 3, -1)
    owners[tuple(samples.sites.T + 1)] = np.arange(len(samples.sites))
    return owners


def _shifts(dimensions: int) -> np.ndarray:
    """Returns the offsets to a cell's neighbours, one from each opposite pair."""
    return lattice(np.full(dimensions, 3))[3**dimensions // 2 + 1 :] - 1


def _is_enclosed(solid: Solid, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Returns whether each point has material close by on two opposite sides, unlike a corner."""
    if not len(points):
        return np.zeros(0, bool)
    ways = np.multiply.outer(np.outer([-1, 1], [0.15, 0.3, 0.45]), np.diag(size))
    inside = solid.contains((points[:, None, None, None] + ways).reshape(-1, len(size)))
    by_side = np.any(inside.reshape(len(points), *ways.shape[:-1]), axis=2)
    return np.any(np.all(by_side, axis=1), axis=1)


def _gap(
    solid: Solid, samples: Quadrature, depths: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns where the segment between two particles first leaves the solid and last enters it.

    Both are fractions of the segment. Without a gap they are 1 and 0.
    """
    a, b = samples.positions[first], samples.positions[second]
    begins, stops = np.ones(len(a)), np.zeros(len(a))
    is_open = depths[first] + depths[second] < (1 - NARROWEST) * np.linalg.norm(b - a, axis=1)
    # The centroid of a cell around a small void may lie in it.
    doubtful = np.flatnonzero(is_open & (depths[first] > 0) & (depths[second] > 0))
    begins[doubtful] = _exits(solid, a[doubtful], b[doubtful])
    parted = np.flatnonzero(begins < 1)
    stops[parted] = np.maximum(1 - _exits(solid, b[parted], a[parted]), begins[parted]) + NARROWEST
    return begins, stops


def _join_aside(
    solid: Solid, samples: Quadrature, first: np.ndarray, second: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """Returns whether material joins two neighbours beside the segment between their particles,
    which may only graze the edge of a void."""
    joined, pattern = np.zeros(len(first), bool), lattice(np.full(len(shift), 2))
    for corner in pattern[pattern @ shift == 0] if len(first) else ():
        a, b = (
            samples.positions[each]
            + (0.8 * (corner - 0.5) - samples.offsets[each]) * (1 - shift) * samples.size
            for each in (first, second)
        )
        inside = np.flatnonzero(solid.contains(a) & solid.contains(b))
        joined[inside] |= _exits(solid, a[inside], b[inside]) == 1
    return joined


def _exits(solid: Solid, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the fraction at which each segment leaves the solid, or 1, by sphere tracing."""
    lengths = np.linalg.norm(ends - starts, axis=1)
    parts, exits, going = np.zeros(len(starts)), np.ones(len(starts)), np.arange(len(starts))
    for _ in range(MAX_TRACING_STEPS):
        if not len(going):
            break
        at = starts[going] + parts[going, None] * (ends - starts)[going]
        depths = -solid.distance(at) / lengths[going]
        is_out = depths < -NARROWEST / 4
        exits[going[is_out]] = parts[going[is_out]]
        parts[going] += np.maximum(depths, 0) + NARROWEST / 2
        going = going[~is_out & (parts[going] < 1)]
    return exits


def _hidden(
    samples: Quadrature,
    first: np.ndarray,
    second: np.ndarray,
    shift: np.ndarray,
    begins: np.ndarray,
    stops: np.ndarray,
) -> np.ndarray:
    """Returns the widths [m] of the gaps between neighbours that miss their common face."""
    start = samples.offsets[first] @ shift - 0.5
    length = samples.offsets[second] @ shift + 0.5 - start
    misses = (start + begins * length > STRAY) | (start + stops * length < -STRAY)
    return ((stops - begins) * length * (samples.size @ shift))[misses & (begins < stops)]
