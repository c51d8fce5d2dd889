"""Carrying a solid's mesh along as the numbers of its shape change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy import sparse
from scipy.sparse.linalg import splu

from taichi_sim.bodies.rest import Follower, RestShape, layout_of
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.placement import pose
from taichi_sim.geometry.simplices import EDGES, GAUSS, node_coordinates, shape_slopes, shape_values
from taichi_sim.geometry.solids import Primitive, leaves
from taichi_sim.geometry.volume_mesh import VolumeMesh, determinants, face_middles, on_faces
from taichi_sim.geometry.warps import LatticeWarp, Reshaping
from taichi_sim.model.sparse import product
from taichi_sim.scene.numbers import Numbers, with_numbers
from taichi_sim.scene.shapes import turns_about_its_box

ACROSS, ALONG = 1e7, 1e3
"""How firmly a node keeps to its part's surface, and to its place on a curved one, against the
smoothness of the rest."""


@dataclass(frozen=True)
class MeshedRest(RestShape):
    mesh: VolumeMesh

    def follower(self, points: np.ndarray) -> Follower:
        """Points other than the nodes move with the element that they are in or near."""
        mesh, spec, mix = self.mesh, self.spec, None
        if points is not mesh.nodes:
            cells, at = mesh.locate(points)
            weights, nodes = shape_values(at), mesh.cells[cells]
            rows = np.repeat(np.arange(len(points)), nodes.shape[1])
            mix = sparse.csr_array(
                (weights.ravel(), (rows, nodes.ravel())), (len(points), len(mesh.nodes))
            )
        lattice = spec.lattice and LatticeWarp(points, self.bounds, spec.lattice.points)

        def displacements(numbers: Numbers) -> Any:
            moves = np.zeros_like(points)
            if self.varied or spec.laid_out_as:
                moves = self._morph.displacements(
                    with_numbers(spec.shape, (*self.key, "shape"), numbers)
                )
                moves = moves if mix is None else product(mix, moves)
            if lattice:
                moves = moves + lattice.displacements(
                    numbers[(*self.key, "lattice", "displacements")]
                )
            return moves

        return displacements

    @cached_property
    def _morph(self) -> "Morph":
        return Morph(layout_of(self.spec), self.mesh, self.spacing)


class Morph:
    """Each face stays on the part of the shape that it came from, and slides on a flat one.
    All else follows as smoothly as it can, by Laplace's equation."""

    def __init__(self, layout: Any, mesh: VolumeMesh, spacing: float) -> None:
        # Faces slide only well if they do not turn, so the whole shape's pose is applied last.
        size, self._nodes = mesh.dimensions, mesh.nodes
        rotation, shift = _pose(layout, size)
        self._mesh = own = VolumeMesh((mesh.nodes - shift) @ rotation, mesh.cells)
        self._reshaping = Reshaping(_unposed(layout), own.nodes, spacing)
        self._holds: list[Any] = []
        if len(getattr(layout, "of", ())):
            parts = leaves(build_solid(_unposed(layout), size))
            self._holds, curved = _holds(own, parts, spacing)
            self.spread = sparse.kron(_straight_edges(own, curved), sparse.eye(size), "csr")

    def displacements(self, shape: Any) -> Any:
        moves = self._reshaping.with_each_part(_unposed(shape))
        if self._holds:
            pulls = sum(
                product(hold, anp.ravel(own)) for hold, own in zip(self._holds, moves, strict=True)
            )
            moves = [anp.reshape(_solved(self, pulls), self._nodes.shape)]
        rotation, shift = _pose(shape, self._mesh.dimensions)
        return anp.dot(self._mesh.nodes + moves[0], anp.transpose(rotation)) + shift - self._nodes

    @cached_property
    def factor(self) -> Any:
        smoothing = sparse.kron(_laplacian(self._mesh), sparse.eye(self._mesh.dimensions))
        matrix = sparse.csc_array(self.spread.T @ (smoothing + sum(self._holds)) @ self.spread)
        matrix.eliminate_zeros()
        return splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    def __getstate__(self) -> dict[str, Any]:
        """SuperLU's factor cannot be pickled."""
        return {name: each for name, each in vars(self).items() if name != "factor"}


@primitive
def _solved(morph: Morph, right: np.ndarray) -> Any:
    return morph.spread @ morph.factor.solve(morph.spread.T @ right)


defvjp(_solved, None, lambda _, morph, right: lambda grad: _solved(morph, grad))


def _unposed(shape: Any) -> Any:
    return shape.model_copy(
        update={"translate": None} | ({} if turns_about_its_box(shape) else {"rotate": None})
    )


def _pose(shape: Any, size: int) -> tuple[Any, Any]:
    own = shape.model_copy(update={"rotate": None}) if turns_about_its_box(shape) else shape
    return pose(own, np.eye(size), np.zeros(size))


def _straight_edges(mesh: VolumeMesh, curved: np.ndarray) -> Any:
    """Returns the matrix that moves all nodes by the corners and the `curved` nodes. The rest stay
    at their places along their edges, where they cannot fold an element."""
    size, count = mesh.dimensions, len(mesh.nodes)
    ends = np.repeat(np.arange(count)[:, None], 2, axis=1)
    ends[mesh.cells[:, size + 1 :]] = mesh.cells[:, EDGES[size]]
    ends[curved] = curved[:, None]
    gaps = np.linalg.norm(mesh.nodes[ends] - mesh.nodes[:, None], axis=2) + 1e-300
    weights = gaps[:, ::-1] / gaps.sum(axis=1, keepdims=True)
    columns = np.unique(ends.ravel(), return_inverse=True)[1]
    return sparse.csr_array((weights.ravel(), (np.repeat(np.arange(count), 2), columns)))


def _laplacian(mesh: VolumeMesh) -> Any:
    """Returns the stiffness matrix of Laplace's equation, scaled to a mean of 1 on its diagonal."""
    jacobians = mesh.jacobians(mesh.nodes)
    slopes = shape_slopes(GAUSS[mesh.dimensions]) @ np.linalg.inv(jacobians)
    blocks = np.einsum("ep,epai,epbi->eab", determinants(jacobians), slopes, slopes, optimize=True)
    rows, columns = np.broadcast_arrays(mesh.cells[:, :, None], mesh.cells[:, None])
    matrix = sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())))
    return matrix / matrix.diagonal().mean()


def _holds(mesh: VolumeMesh, parts: list[Any], spacing: float) -> tuple[list[Any], np.ndarray]:
    """Returns for each part the matrix of the springs that tie the nodes of its faces to it, and
    the nodes of curved faces."""
    size, faces = mesh.dimensions, mesh.boundary
    middles = face_middles(mesh.nodes[faces])[0]
    gaps = np.maximum([np.abs(part.distance(middles)) for part in parts], 1e-6 * spacing)
    normals = on_faces(mesh.nodes[faces], node_coordinates(size - 1))[1]
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    is_curved = np.ptp(normals, axis=1).max(axis=1) > 1e-3
    holds = []
    for index, part in enumerate(parts):
        own = gaps.argmin(axis=0) == index
        along = ALONG * (is_curved[own] | (not isinstance(part, Primitive))) + 1e-9
        blocks = ACROSS * normals[own][..., None] * normals[own][..., None, :]
        blocks[np.abs(blocks) < 1e-12 * ACROSS] = 0
        blocks += along[:, None, None, None] * np.eye(size)
        dofs = size * faces[own][..., None] + np.arange(size)
        rows, columns = np.broadcast_arrays(dofs[..., None], dofs[..., None, :])
        places = rows.ravel(), columns.ravel()
        holds.append(sparse.csr_array((blocks.ravel(), places), (mesh.nodes.size,) * 2))
    return holds, np.unique(faces[is_curved])
