"""The features of the obstacles: their corners, edges and axes.

A vertex collides with an obstacle's whole surface, but a corner could poke through an edge or a
face between vertices. So the features join the pair contact as kinematic vertices and edges.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.solids import Kind, Primitive, in_space

RIM_CORNERS = 32


@dataclass(frozen=True)
class Features:
    vertices: np.ndarray
    """The positions [m], (vertices, 3)."""
    local: np.ndarray
    """The same positions in the frame of each vertex's solid."""
    radii: np.ndarray
    """The contact radius of each vertex [m], (vertices,)."""
    owners: np.ndarray
    """The index of each vertex's obstacle."""
    edges: np.ndarray
    """Vertex pairs, (edges, 2). A sphere's centre is a degenerate edge, so that ropes meet it."""


def find_features(solids: list[Primitive]) -> Features:
    """Returns the solids' features, differentiable in their numbers, which change no count."""
    vertices = [np.zeros((0, 3))]
    radii = [np.zeros(0)]
    edges = [np.zeros((0, 2), dtype=int)]
    places, owners = [np.zeros((0, 3))], list[int]()
    for owner, solid in enumerate(solids):
        for local, radius, pairs in _pieces(solid):
            edges.append(np.array(pairs) + len(owners))
            vertices.append(in_space(solid.center + local @ solid.axes))
            places.append(in_space(local))
            radii.append(radius * np.ones(len(local)))
            owners += [owner] * len(local)
    return Features(
        anp.concatenate(vertices),
        anp.concatenate(places),
        anp.concatenate(radii),
        np.array(owners, dtype=int),
        np.vstack(edges),
    )


def _pieces(solid: Primitive) -> list[tuple[Any, Any, Any]]:
    """Returns groups of features: their local vertices [m], their radius [m] and their edges."""
    if solid.kind == Kind.HALF_SPACE or solid.is_ghost:
        return []
    if isinstance(solid, Sampled):
        from taichi_sim.geometry.ridges import find_ridges  # slow to load

        ridges = find_ridges(solid)
        return [(ridges.vertices, 0.0, ridges.edges)]
    if solid.kind == Kind.BOX:
        signs = np.array(list(product(*([-1, 1] if half else [0] for half in getval(solid.half)))))
        differing = (signs[:, None] != signs).sum(axis=2)
        pairs = [(int(a), int(b)) for a, b in np.argwhere(differing == 1) if a < b]
        return [(signs * solid.half, solid.rounding, pairs or [(0, 0)])]
    angles = np.arange(RIM_CORNERS) * 2 * np.pi / RIM_CORNERS
    ring = [(corner, (corner + 1) % RIM_CORNERS) for corner in range(RIM_CORNERS)]
    rim = np.column_stack([np.ones(RIM_CORNERS), np.cos(angles), np.sin(angles)])
    reach = solid.half[0]
    radius = anp.minimum(solid.half[0], solid.half[1])
    axis = np.array([[-1, 0, 0], [1, 0, 0]]) * (reach - radius)
    # The capsule inside it recedes from the wall near each end. Lines along the wall guard that.
    rings = anp.concatenate([rim * solid.half, rim * (solid.half - radius * np.eye(3)[0])])
    lines = [(corner, RIM_CORNERS + corner) for corner in range(RIM_CORNERS)]
    ends = [(rings * [side, 1, 1], 0.0, ring + lines) for side in (-1, 1)]
    return [*ends, (axis, radius, [(0, 1)])]
