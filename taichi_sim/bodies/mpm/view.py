"""What an MPM body shows: a skinned surface or its particles, and its strain and stress."""

from copy import copy
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.view import MAX_FACES, BodyFrame, BodyView, Spheres, Surface
from taichi_sim.formulas.symbolic import of_arrays
from taichi_sim.geometry.nets import norms
from taichi_sim.geometry.outlines import Outline
from taichi_sim.geometry.solids import in_space
from taichi_sim.materials.elastic import muscle
from taichi_sim.model.sparse import product
from taichi_sim.scene.numbers import Numbers

SPHERE_RADIUS = 0.68
"""A particle's drawn radius, in spacings. The spheres overlap, so that a body looks whole."""
FAINTEST = 0.1
"""The occupancy below which a particle is not drawn. Above it, its size follows its occupancy."""
NEIGHBOURS = 12
"""The number of particles that a vertex of the surface follows."""
OCTAHEDRON = [
    [0, 1, 2],
    [1, 3, 2],
    [3, 4, 2],
    [4, 0, 2],
    [1, 0, 5],
    [3, 1, 5],
    [4, 3, 5],
    [0, 4, 5],
]


class MpmView(BodyView[ParticleBody]):
    @property
    def material_name(self) -> str:
        return self.body.parts[0].model.name

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        in_grains = self.body.is_loose or (last is not None and self._has_parted(last))
        return (Grains if in_grains else SkinnedMesh)(self.body, self.numbers)

    def spheres(self, positions: np.ndarray, style: str) -> Spheres | None:
        body, occupancy = self.body, self.body.occupancy(self.numbers)
        is_grey = np.mean(np.abs(occupancy - 0.5) < 0.35) > 0.25 or occupancy.max() <= 0.5
        has_no_surface = style == "auto" and (is_grey or self._has_parted(positions))
        if not (style == "particles" or body.is_loose or has_no_surface):
            return None
        shown = occupancy > FAINTEST if occupancy.min() <= FAINTEST else slice(None)
        radius = body.spacing * (SPHERE_RADIUS if positions.shape[1] == 3 else 0.5)
        return Spheres(shown, radius * occupancy[shown])

    def strain(self, frame: BodyFrame) -> np.ndarray:
        """Returns the norm of Green's strain."""
        F = frame.own("deformations")
        return norms((F.transpose(0, 2, 1) @ F - np.eye(F.shape[1])).reshape(len(F), -1)) / 2

    def stiffness(self) -> np.ndarray:
        """Returns Young's modulus, or a fluid's bulk modulus."""
        mu, lam = self.body.moduli(self.numbers)
        return np.where(mu > 0, mu * (3 * lam + 2 * mu) / (lam + mu), lam)

    def stress(self, frame: BodyFrame) -> np.ndarray:
        """Returns the von Mises stress, elastic and active, or a fluid's pressure."""
        body, numbers = self.body, self.numbers
        memories = frame.own("memories") if len(frame.fields["memories"]) else 0 * body.sizes
        own = np.moveaxis(frame.own("deformations"), 0, -1)
        F = np.tile(np.eye(3)[..., None], len(body.sizes))
        kirchhoff = np.zeros((3, 3, len(body.sizes)))
        F[: len(own), : len(own)] = own  # 2D is plane strain
        for index, part in enumerate(body.parts):
            at, model = body.part_of == index, part.model
            given = (
                body.moduli(numbers)
                if model.takes_moduli
                else body.constants(numbers, len(model.constants))
            )
            rest = memories[at], np.reshape(given, (-1, len(at)))[:, at]
            if len(own) == 3 or (model.is_built_in and not model.yields(2)):
                kirchhoff[..., at] = model.stress(F[..., at], *rest)
            else:  # After flow, the out-of-plane stress is the mean of the in-plane ones.
                kirchhoff[:2, :2, at] = plane = model.stress(own[..., at], *rest)
                kirchhoff[2, 2, at] = np.trace(plane) / 2
        for key, strength, signal in frame.muscles():
            direction = np.append(numbers[(*key, "direction")], 0)[:3, None]
            at = body.selections[key]
            kirchhoff[..., at] += of_arrays(
                muscle, F[..., at], direction / np.linalg.norm(direction), signal * strength[at]
            )
        is_fluid = np.array([part.model.name == "fluid" for part in body.parts])[body.part_of]
        deviator = kirchhoff - np.trace(kirchhoff) * np.eye(3)[..., None] / 3
        volumes = np.abs(np.sum(F[0] * np.cross(F[1], F[2], axis=0), axis=0))
        mises = np.sqrt(1.5 * np.sum(deviator**2, axis=(0, 1)))
        return np.where(is_fluid, np.abs(kirchhoff[0, 0]), mises) / np.maximum(volumes, 1e-6)

    def _has_parted(self, positions: np.ndarray) -> bool:
        """Returns whether the material has come apart, so that no surface can follow it."""
        return self.body.is_loose or len(self.subsystem.parted(self.body, positions)) > 0


class SkinnedMesh(Surface):
    """The surface of the body's shape. Each vertex follows the material as a marker does."""

    series = ("positions", "deformations")

    def __init__(self, body: ParticleBody, numbers: Numbers) -> None:
        solid = body.solid_points(numbers)
        laid_out, self.faces = _shape_of(body, solid, numbers[(*body.key, "occupancy")].ndim > 0)
        bearers = np.flatnonzero(solid)
        ranks = list(range(1, min(NEIGHBOURS, len(bearers)) + 1))
        gaps, near = KDTree(body.positions[bearers]).query(laid_out, ranks)
        # The weights fade to zero at the furthest neighbour, so that the surface has no steps.
        weights = (1 - (gaps / (1.001 * gaps[:, -1:] + 1e-30)) ** 2) ** 2 * body.sizes[
            bearers[near]
        ]
        weights = weights / weights.sum(axis=1, keepdims=True)
        rows = np.repeat(np.arange(len(near)), len(ranks))
        entries = weights.ravel(), (rows, bearers[near].ravel())
        self._mix = sparse.csr_array(entries, (len(near), len(solid)))
        self._body, self._laid_out = body, laid_out
        self._follower = body.rest.follower(laid_out) if len(laid_out) else lambda _: 0.0
        self._rest = self._rest_at(numbers)

    def _rest_at(self, numbers: Numbers) -> tuple[Any, Any]:
        """Returns the rest positions of the particles and of the vertices [m]."""
        return self._body.formed(numbers).positions, self._laid_out + self._follower(numbers)

    def following(self, numbers: Numbers) -> Surface:
        if not self._body.rest.differs:
            return self
        own = copy(self)
        own._rest = self._rest_at(numbers)
        return own

    def vertices(self, frame: BodyFrame) -> np.ndarray:
        """Returns the blend of the particles' affine maps, applied to each vertex."""
        x, (particles, vertices) = frame.own("positions"), self._rest
        F = anp.reshape(frame.own("deformations"), (*x.shape, -1))
        shifts = product(self._mix, x - anp.einsum("pij,pj->pi", F, particles))
        blend = anp.reshape(product(self._mix, anp.reshape(F, (len(F), -1))), (-1, *F.shape[1:]))
        return in_space(shifts + anp.einsum("pij,pj->pi", blend, vertices))

    def spread(self, values: np.ndarray) -> np.ndarray:
        return self._mix @ values


class Grains(Surface):
    """An octahedron, or in 2D a square, for each particle of a material that no mesh can follow."""

    def __init__(self, body: ParticleBody, numbers: Numbers) -> None:
        size = body.positions.shape[1]
        self._chosen = np.flatnonzero(body.solid_points(numbers))
        self._corners = in_space(0.85 * body.spacing * np.vstack([np.eye(size), -np.eye(size)]))
        faces = np.array([[0, 1, 2], [2, 3, 0]] if size == 2 else OCTAHEDRON)
        self.faces = np.add.outer(2 * size * np.arange(len(self._chosen)), faces).reshape(-1, 3)

    def vertices(self, frame: BodyFrame) -> np.ndarray:
        x = frame.own("positions")
        return (in_space(x[self._chosen])[:, None] + self._corners).reshape(-1, 3)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[self._chosen], len(self._corners), axis=0)


def _shape_of(
    body: ParticleBody, chosen: np.ndarray, carved: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vertices and faces. A mesh keeps its triangles, subdivided so they can bend."""
    if body.spec.shape.type == "mesh" and not carved:
        import trimesh  # slow to load

        mesh: Any = body.solid
        vertices, faces = mesh.vertices, mesh.faces
        while (
            4 * len(faces) < MAX_FACES and np.ptp(vertices[faces], axis=1).max() > 3 * body.spacing
        ):
            vertices, faces = trimesh.remesh.subdivide(vertices, faces)[:2]
        return vertices, faces
    dimensions = body.positions.shape[1]
    per_cell = 3 if len(chosen) < 2500 else 2 if len(chosen) < 12_000 else 1
    return Outline(
        body.solid,
        body.spacing,
        min(per_cell, dimensions),
        (body.positions, chosen) if carved else None,
    ).filled()
