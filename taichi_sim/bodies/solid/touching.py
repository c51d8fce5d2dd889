"""The surface with which a solid touches, and the check that it starts clear of all else."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.spatial import KDTree

from taichi_sim.bodies.base import describe_point
from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.subsystem import Fault
from taichi_sim.contact.features import Features, find_features
from taichi_sim.contact.obstacles import name_of, reference_to
from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.piercing import in_frame_of, obstruction_of
from taichi_sim.geometry.simplices import even_points
from taichi_sim.geometry.solids import Kind, Primitive
from taichi_sim.geometry.volume_mesh import on_faces, split
from taichi_sim.scene.numbers import Numbers

RADIUS = 0.02
"""A node's contact radius, in spacings. Two solids keep the sum of theirs apart."""
SUNK = 0.7
"""How far a node may start in a primitive, in radii."""
NEAR = 0.35
"""A face is near something if one of its samples is within this many spacings."""


def radius_of(body: SolidBody) -> float:
    return RADIUS * body.spacing


def contact_faces(body: SolidBody, system: Any, held: np.ndarray) -> np.ndarray:
    """Returns the flat triangles, or in 2D the segments, with which it touches.

    It may be set into what it is attached to, or into a fixed collider where it is pinned. So the
    faces there are left out. `held` says which DOFs its pins hold, (nodes, 3).
    """
    faces, size, scene = body.mesh.boundary, body.mesh.dimensions, system.scene
    points = on_faces(body.positions[faces], even_points(size - 1, 4))[0].reshape(-1, size)
    ends = ({each.body, each.to} for each in scene.attachments.values())
    partners = {name for pair in ends if body.name in pair for name in pair} - {body.name}
    is_kept = np.ones(len(faces), bool)
    depths = np.zeros(len(body.positions))  # A corner may lie in a partner where no sample does.

    def near(gaps: np.ndarray) -> np.ndarray:
        return gaps.reshape(len(faces), -1).min(axis=1) < NEAR * body.spacing

    for each in system.obstacles:
        if reference_to(each.key) in partners:
            partner = system.as_laid_out(each).solid
            is_kept &= ~near(partner.distance(points))
            depths = np.maximum(depths, -partner.distance(body.positions))
        elif not (each.is_free or each.key in system.obstacles.movers):
            gaps, is_pinned = each.solid.distance(points), held[faces].any(axis=(1, 2))
            if _is_set_into(each.solid, body, held, gaps.reshape(len(faces), -1)[is_pinned]):
                is_kept &= ~(near(gaps) & is_pinned)
    for other in (each for each in system.soft_bodies if each.name in partners):
        if other.interior:
            is_kept &= ~near(other.interior.distance(points))
            depths = np.maximum(depths, -other.interior.distance(body.positions))
        else:
            is_kept &= ~near(KDTree(other.positions).query(points)[0] - other.spacing)
    flat = split(faces[is_kept], size - 1)
    return flat[depths[flat].max(axis=1) <= SUNK * radius_of(body)]


def _is_set_into(solid: Any, body: SolidBody, held: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether pinned faces, whose samples have those `gaps` [m], start in a collider or are held
    against it. A plane of symmetry does neither, and the faces beside it must still touch."""
    if not held.any():
        return False
    radius, size, is_pinned = radius_of(body), body.mesh.dimensions, held.any(axis=1)
    own = solid.distance(x := body.positions[is_pinned])
    slopes = np.transpose([solid.distance(x + radius * axis) - own for axis in np.eye(size)])
    is_against = (slopes**2 * held[is_pinned, :size]).sum(axis=1) > 0.5 * radius**2
    least = radius * (1 if isinstance(solid, Sampled) else -SUNK)
    return bool((is_against & (own < radius)).any() or np.append(gaps, own).min() < least)


def inset_features(solids: list[Primitive], inset: float) -> Features:
    """Returns the features of obstacles that are smaller by `inset` [m], so that a solid may start
    against one."""

    def smaller(solid: Primitive) -> Primitive:
        if isinstance(solid, Sampled) or solid.kind == Kind.HALF_SPACE:
            return solid
        if solid.rounding:
            return replace(solid, rounding=anp.maximum(solid.rounding - inset, solid.rounding / 2))
        return replace(solid, half=anp.maximum(solid.half - inset, solid.half / 2))

    return find_features([smaller(each) for each in solids])


def edges_of(faces: np.ndarray) -> np.ndarray:
    if faces.shape[1] == 2:
        return faces
    return np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1), axis=0)


def overlaps(body: SolidBody, faces: np.ndarray, system: Any, numbers: Numbers) -> Iterator[Fault]:
    """Yields a fault for each thing that a started body lies in. No barrier could part the two."""
    x, edges, radius = body.positions, edges_of(faces), radius_of(body)
    triangles = faces if faces.shape[1] == 3 else np.zeros((0, 3), int)
    used = np.unique(faces)
    edges, triangles = np.searchsorted(used, edges), np.searchsorted(used, triangles)
    for each in system.obstacles_at_start(numbers) if len(used) else ():
        points, surface = in_frame_of(each.solid, x[used]), obstruction_of(each.solid)
        gaps = surface.distance(points)
        is_mesh = isinstance(each.solid, Sampled) and each.solid.triangles
        if gaps.min() < -SUNK * radius or (
            is_mesh and surface.crossings(points, edges, triangles, radius)
        ):
            cause = f"starts in {name_of(each.key)}, at {describe_point(x[used[gaps.argmin()]])}"
            yield Fault((*body.key, "shape"), cause, "Move one of them, or attach them.")
    tied = [{each.body, each.to} for each in system.scene.attachments.values()]
    for other in system.soft_bodies if not (system.scene.initial or body.rest.differs) else ():
        is_apart = other.name != body.name and {body.name, other.name} not in tied
        if is_apart:
            gaps = body.solid.distance(other.positions)
            if gaps.min() < -radius:
                cause = (
                    f"starts in '{body.name}', at {describe_point(other.positions[gaps.argmin()])}"
                )
                yield Fault((*other.key, "shape"), cause, "Move one of them, or attach them.")
