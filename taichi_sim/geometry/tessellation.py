"""Triangle meshes in 3D for drawing primitives, and tubes around lines."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.frames import any_normal, cross, dot, unit, untwisted
from taichi_sim.geometry.outlines import Outline
from taichi_sim.geometry.solids import Kind, Primitive, in_space

Triangles = tuple[np.ndarray, np.ndarray]
"""Vertices [m] and faces. Where there is a crease, each side has vertices of its own."""

AROUND, TUBE_SIDES = 64, 10
OUTLINE_SAMPLES = {2: 20_000, 3: 300_000}


def tessellate(solid: Primitive, reach: float) -> Triangles:
    """Returns a solid's triangles, flat in 2D. A half-space ends `reach` [m] from its point."""
    if isinstance(solid, Sampled):
        vertices, faces = _of_source(solid.source)
        return in_space(solid.center + (vertices - solid.source.middle) @ solid.axes), faces
    half, center = np.minimum(solid.half, reach), solid.center
    if solid.kind == Kind.HALF_SPACE:
        half = np.full_like(half, reach)
        center = center - reach * solid.axes[0]
    if len(half) == 2:
        count = AROUND if solid.rounding else 4
        turns = (np.arange(count) + 0.5) * 2 * np.pi / count
        circle = np.column_stack([np.cos(turns), np.sin(turns)])
        local = np.sign(circle) * half + solid.rounding * circle
        corners = np.arange(1, count - 1)
        faces = np.column_stack([0 * corners, corners, corners + 1])
    elif solid.kind == Kind.CYLINDER:
        local, faces = revolved(
            np.array([[-1, 0], [-1, 1], [-1, 1], [1, 1], [1, 1], [1, 0]]) * half[:2]
        )
    elif solid.rounding:
        turns = np.linspace(0, np.pi / 2, AROUND // 4 + 1)
        cap = np.column_stack(
            [half[0] + solid.rounding * np.sin(turns), solid.rounding * np.cos(turns)]
        )
        local, faces = revolved(np.vstack([cap[::-1] * [-1, 1], cap[int(not half[0]) :]]))
    else:
        square = np.array([[1, -1, -1], [1, 1, -1], [1, 1, 1], [1, -1, 1]])
        sides = [
            np.roll(square * [side, side, 1], axis, axis=1) for axis in range(3) for side in (1, -1)
        ]
        local, faces = np.vstack(sides) * half, quad_faces(6)
    return in_space(center + local @ solid.axes), faces[
        :, :: int(np.sign(np.linalg.det(solid.axes)))
    ]


def following(vertices: np.ndarray, old: Primitive, new: Primitive) -> Any:
    """Returns a solid's vertices, differentiable by its `new` pose and dimensions."""
    local = np.einsum("pi,ji->pj", vertices[:, : len(old.center)] - old.center, old.axes)
    if not isinstance(old, Sampled):
        core = np.clip(local, -old.half, old.half)
        growth = (new.half - old.half) / np.where(old.half, old.half, 1)
        local = (
            local
            + core * growth
            + (local - core) * (new.rounding - old.rounding) / (old.rounding or 1)
        )
    return in_space(new.center + anp.einsum("pj,ji->pi", local, new.axes))


def distinct(rows: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns one vertex for each distinct row, and the faces that keep three corners."""
    _, kept, labels = np.unique(
        rows.round(12) + 0.0, axis=0, return_index=True, return_inverse=True
    )
    own = labels.ravel()[faces]
    return kept, own[(own != np.roll(own, 1, axis=1)).all(axis=1)]


def welded(vertices: np.ndarray, faces: np.ndarray) -> Triangles:
    kept, own = distinct(vertices, faces)
    return vertices[kept], own


def _of_source(solid: Any) -> Triangles:
    if hasattr(solid, "faces"):
        vertices, faces = solid.vertices, solid.faces
    else:
        extent = np.ptp(solid.bounds, axis=0)
        spacing = (extent.prod() / OUTLINE_SAMPLES[len(extent)]) ** (1 / len(extent))
        vertices, faces = Outline(solid, spacing, 1).filled()
    return creased(vertices, faces) if vertices.shape[1] == 3 and len(faces) else (vertices, faces)


def creased(vertices: np.ndarray, faces: np.ndarray) -> Triangles:
    """Returns the mesh with its vertices doubled along sharp edges, which then look sharp."""
    import trimesh  # slow to load

    mesh = trimesh.Trimesh(vertices, faces, process=False)
    found = trimesh.graph.smooth_shade(mesh, angle=np.radians(35), facet_minarea=None)
    return np.array(found.vertices), np.array(found.faces)


def merged(meshes: list[Triangles]) -> Triangles:
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    faces = [own + start for (_, own), start in zip(meshes, starts, strict=False)]
    vertices = [own for own, _ in meshes]
    return np.vstack([np.zeros((0, 3)), *vertices]), np.vstack([np.zeros((0, 3), int), *faces])


def quad_faces(count: int) -> np.ndarray:
    """Returns two triangles for each of `count` quads, whose vertices come in fours."""
    return np.add.outer(4 * np.arange(count), [0, 1, 2, 0, 2, 3]).reshape(-1, 3)


def tube_faces(points: int) -> np.ndarray:
    return _strips(points + 4, TUBE_SIDES)


def tube_owners(points: int) -> np.ndarray:
    """Returns the point of the line that each vertex of its tube belongs to."""
    return np.repeat(np.clip(np.arange(-2, points + 2), 0, points - 1), TUBE_SIDES)


def tube_vertices(line: np.ndarray, radius: float, sides: np.ndarray | None = None) -> np.ndarray:
    """Returns the vertices of a tube around `line`, with round ends. Each ring starts towards its
    point's row of `sides`; by default the rings do not twist."""
    tangents = unit(anp.concatenate([line[1:], line[-1:]]) - anp.concatenate([line[:1], line[:-1]]))
    sides = untwisted(tangents, any_normal(tangents[0])) if sides is None else sides
    sides = unit(sides - tangents * dot(sides, tangents))
    others = cross(tangents, sides)
    turns = np.arange(TUBE_SIDES)[:, None] * 2 * np.pi / TUBE_SIDES
    spokes = np.cos(turns) * sides[:, None] + np.sin(turns) * others[:, None]
    rings = tube_owners(len(line))[::TUBE_SIDES]
    beyond = np.r_[-1, -0.7, np.zeros(len(line)), 0.7, 1][:, None, None]
    arms = beyond * tangents[rings][:, None] + np.sqrt(1 - beyond**2) * spokes[rings]
    return anp.reshape(line[rings][:, None] + radius * arms, (-1, 3))


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = (np.take(vertices, corners, axis=0) for corners in faces.T)
    areas = np.cross(b - a, c - a)
    return unit(
        np.column_stack(
            [np.bincount(faces.ravel(), np.repeat(each, 3), len(vertices)) for each in areas.T]
        )
    )


def revolved(profile: np.ndarray) -> Triangles:
    """Revolves rows of (axial position, radius) about the first axis."""
    turns = np.arange(AROUND) * 2 * np.pi / AROUND
    ring = np.column_stack([np.ones(AROUND), np.cos(turns), np.sin(turns)])
    return (profile[:, None, [0, 1, 1]] * ring).reshape(-1, 3), _strips(len(profile), AROUND)


def _strips(rings: int, sides: int) -> np.ndarray:
    here = np.arange((rings - 1) * sides)
    beside = here - here % sides + (here + 1) % sides
    return np.column_stack(
        [here, beside, beside + sides, here, beside + sides, here + sides]
    ).reshape(-1, 3)


def quarters(arms: np.ndarray) -> np.ndarray:
    """Returns texture coordinates that quarter a shape about its longest axis, to show its spin."""
    across = arms[:, np.argsort(np.ptp(arms, axis=0).round(6), kind="stable")[:2]]
    return 0.25 + 0.2 * across / (np.abs(across).max(axis=0) + 1e-30)
