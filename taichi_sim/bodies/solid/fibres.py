"""A thread that is wound around a solid, as a chain of points on its faces."""

from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import describe_point
from taichi_sim.bodies.solid.spec import Fibre
from taichi_sim.errors import InputError
from taichi_sim.geometry.placement import segment
from taichi_sim.geometry.simplices import SPLIT, node_coordinates, shape_values
from taichi_sim.geometry.volume_mesh import VolumeMesh, split

LEAST_SPANS = 16
"""The fewest straight spans in one turn."""
MOST_SPANS = 200_000
WALLS = 4
"""How many inner surfaces a ray from the axis may pass."""


class Thread(NamedTuple):
    nodes: np.ndarray
    """The nodes of the faces at the two ends of each span, (spans, 12)."""
    weights: np.ndarray
    """Their weights in the vector from the span's start to its end."""

    def lengths(self, positions: Any) -> Any:
        chords = anp.einsum("sn,sni->si", self.weights, positions[self.nodes])
        return anp.sqrt(anp.sum(chords**2, axis=1))


def wind(spec: Fibre, mesh: VolumeMesh, outer: np.ndarray, spacing: float) -> Thread:
    """Returns the thread on the `outer` faces. Its spans are about a `spacing` [m] long."""
    axis, faces = segment(spec.start, spec.end), mesh.boundary[outer]
    # A ray in the plane of an end face would graze it.
    half = max(axis.half[0] - 0.02 * spacing, axis.half[0] / 2)

    def helix(count: int, turns: float, hand: int) -> tuple[np.ndarray, np.ndarray]:
        parts = np.linspace(0, 1, count + 1)
        angles = 2 * np.pi * turns * parts * hand * np.linalg.det(axis.axes)
        rays = np.column_stack([np.cos(angles), np.sin(angles)]) @ axis.axes[1:]
        return _exits(
            mesh, faces, axis.center + np.outer(half * (2 * parts - 1), axis.axes[0]), rays
        )

    nodes, weights = helix(200, 20.3, 1)
    arms = np.einsum("pn,pni->pi", weights, mesh.nodes[nodes]) - axis.center
    girth, turns = (
        2 * np.pi * np.linalg.norm(arms @ axis.axes[1:].T, axis=1).mean(),
        2 * half / spec.pitch,
    )
    count = int(np.ceil(turns * max(np.hypot(girth, spec.pitch) / spacing, LEAST_SPANS)))
    if count > MOST_SPANS:
        raise InputError(f"makes {turns:.3g} turns", fix="Raise `pitch`, which is in metres.")
    chains = [helix(count, turns, hand) for hand in (1, -1)[: 1 + spec.both_ways]]
    return Thread(
        np.vstack([np.hstack([nodes[:-1], nodes[1:]]) for nodes, _ in chains]),
        np.vstack([np.hstack([-weights[:-1], weights[1:]]) for _, weights in chains]),
    )


def _exits(
    mesh: VolumeMesh, faces: np.ndarray, starts: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nodes and the weights of the points at which rays first leave the solid."""
    import igl  # slow to load

    # libigl's tolerances are for a mesh of about unit size.
    low, unit = mesh.nodes.min(axis=0), np.ptp(mesh.nodes, axis=0).max()
    vertices, triangles, origins = (mesh.nodes - low) / unit, split(faces, 2), (starts - low) / unit
    normals = np.cross(*(vertices[triangles[:, k]] - vertices[triangles[:, 0]] for k in (1, 2)))
    tree, origins = igl.AABB(), origins + 1e-7 * np.sqrt([2, 3, 5])  # It keeps rays off the edges.
    tree.init(vertices, triangles)
    for _ in range(WALLS):
        hit, lengths, parts = tree.intersect_ray_first(vertices, triangles, origins, rays)
        if (hit < 0).any() or not (enters := np.sum(normals[hit] * rays, axis=1) < 0).any():
            break
        origins = origins + (enters * (lengths + 1e-6))[:, None] * rays
    for index in np.flatnonzero(hit < 0)[:1]:
        cause = f"has no material around its axis at {describe_point(starts[index])}"
        raise InputError(cause, fix="Put `from` and `to` within the body's outline.")
    corners = node_coordinates(2)[SPLIT[2]][hit % len(SPLIT[2])]
    at = np.einsum("pc,pci->pi", np.column_stack([1 - parts.sum(axis=1), parts]), corners)
    return faces[hit // len(SPLIT[2])], shape_values(at)
