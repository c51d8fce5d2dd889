"""What a solid shows: its faces, and its strain and stress."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from taichi_sim.bodies.solid.body import SolidBody, lumped
from taichi_sim.bodies.view import BodyFrame, BodyView, Surface
from taichi_sim.geometry.nets import norms
from taichi_sim.geometry.solids import in_space

CREASE = np.cos(np.radians(40))


class SolidView(BodyView[SolidBody]):
    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        return Skin(self.body, has_creases=last is None)

    def strain(self, frame: BodyFrame) -> np.ndarray:
        """Returns the norm of Green's strain."""
        F = frame.own("deformations")
        return norms((F.transpose(0, 2, 1) @ F - np.eye(F.shape[1])).reshape(len(F), -1)) / 2

    def stiffness(self) -> np.ndarray:
        """Returns Young's modulus."""
        body, moduli = self.body, np.zeros(len(self.body.part_of))
        for index in range(len(body.parts)):
            mu, lam = body.moduli(index, self.numbers)
            moduli[body.elements_of(index)] = mu * (3 * lam + 2 * mu) / (lam + mu)
        totals = moduli * body.volumes.sum(axis=1)
        return lumped(totals, body.mesh.cells, body.mesh.dimensions, len(body.sizes)) / body.sizes

    def stress(self, frame: BodyFrame) -> np.ndarray:
        """Returns the von Mises stress."""
        stress = frame.own("stresses")
        deviator = stress - np.einsum("pii,jk->pjk", stress, np.eye(3) / 3)
        return 1.5**0.5 * norms(deviator.reshape(len(stress), -1))


class Skin(Surface):
    def __init__(self, body: SolidBody, has_creases: bool) -> None:
        """With `has_creases`, each side of a sharp edge has its own vertices, and looks flat."""
        faces = body.faces
        labels = _smooth_corners(in_space(body.positions), faces) if has_creases else faces.ravel()
        _, first, vertices = np.unique(labels, return_index=True, return_inverse=True)
        self._nodes, self.faces = faces.ravel()[first], vertices.reshape(-1, 3)

    def vertices(self, frame: BodyFrame) -> np.ndarray:
        return in_space(frame.own("positions")[self._nodes])

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values[self._nodes]


def _smooth_corners(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Labels each face's corners. Corners at one node, with no crease between, share a label."""
    normals = np.cross(*(points[faces[:, k]] - points[faces[:, 0]] for k in (1, 2)))
    normals /= norms(normals)[:, None]
    starts = np.arange(faces.size)
    ends = starts - starts % 3 + (starts + 1) % 3
    codes, reverse = (
        faces.flat[a] * len(points) + faces.flat[b] for a, b in ((starts, ends), (ends, starts))
    )
    order = codes.argsort()
    twins = order[np.searchsorted(codes[order], reverse) % len(order)]
    joined = (codes[twins] == reverse) & (
        np.sum(normals[starts // 3] * normals[twins // 3], axis=1) > CREASE
    )
    graph = coo_array(
        (np.ones(joined.sum()), (starts[joined], ends[twins[joined]])), (faces.size,) * 2
    )
    return connected_components(graph, directed=False)[1]
