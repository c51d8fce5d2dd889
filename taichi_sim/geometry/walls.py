"""How thin the walls of a mesh are."""

import igl
import numpy as np

from taichi_sim.geometry.distances import Triangles

RAYS = 1000
THIN_SHARE = 0.01
"""The share of the surface that may be thinner than the walls, as it is near a sharp edge."""


def wall_thickness(triangles: Triangles) -> float:
    """Returns how far [m] the surface is from the other side where it is thin. A sheet has 0."""
    vertices, faces, is_closed = triangles
    if not is_closed:
        return 0.0
    corners, random = vertices[faces], np.random.default_rng(0)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    chosen = random.choice(len(faces), RAYS, p=areas / areas.sum())
    inward = -normals[chosen] / areas[chosen, None]
    starts = np.einsum("rk,rki->ri", random.dirichlet(np.ones(3), RAYS), corners[chosen])
    nudge = 1e-7 * np.ptp(vertices, axis=0).max()
    tree = igl.AABB()
    tree.init(vertices, faces)
    hit, lengths, _ = tree.intersect_ray_first(vertices, faces, starts + nudge * inward, inward)
    return float(np.quantile(np.where(hit >= 0, lengths + nudge, 0.0), THIN_SHARE))
