"""The inside of a triangle mesh, even one with holes, flipped faces or split vertices."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import igl
import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.cell_files import CELL_KINDS
from taichi_sim.geometry.mesh_files import STEP_KINDS, kind_of, read_triangles
from taichi_sim.geometry.solids import Bounds, Solid

MIN_ENCLOSED = 0.8
"""The least mean winding number inside an open mesh. A box has 1, and 5/6 without its lid."""
MAX_UNUSED = 0.02
"""The largest fraction of unused vertices in an open mesh. More suggest that it has lost faces."""
MAX_OVERLAP = 0.002
"""The share of a mesh's volume that overlapping parts may count twice."""
SLIVER = 1e-6
"""A face lower than this fraction of its longest side has no reliable normal."""
MAX_FLIPS = 8
"""The most rounds in which slivers are flipped away."""


@dataclass(frozen=True)
class MeshSolid(Solid):
    """The region where a mesh's generalised winding number (Jacobson et al. 2013) exceeds 1/2."""

    vertices: np.ndarray
    """[m], (vertices, 3)"""
    faces: np.ndarray
    """Triangles wound anticlockwise as seen from outside, (faces, 3)."""
    is_sheet: bool = False
    """Whether the mesh is only a surface, with nothing inside."""
    unused: float = 0.0
    """The fraction of the file's vertices that no face uses."""
    file: Path | None = None
    """The file, if it holds more than these triangles: exact surfaces, or tetrahedra."""

    @property
    def is_open(self) -> bool:
        return len(border_of(self.faces)) > 0

    def as_sheet(self) -> "MeshSolid":
        return replace(self, is_sheet=True)

    def without_slivers(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the vertices and faces of the same surface, with no face that lacks an area."""
        faces = self.faces
        for _ in range(MAX_FLIPS):
            if not (slivers := _are_slivers(self.vertices[faces])).any():
                break
            faces = _flipped(self.vertices, faces, slivers)
        used, faces = np.unique(faces[~_are_slivers(self.vertices[faces])], return_inverse=True)
        return self.vertices[used], faces.reshape(-1, 3)

    def contains(self, points: np.ndarray) -> np.ndarray:
        if self.is_sheet:
            return np.zeros(len(points), dtype=bool)
        return self._winding_numbers(points) > 0.5

    def require_inside(self) -> None:
        if not self.is_open:
            return
        points = np.random.default_rng(0).uniform(*self.bounds, (20_000, 3))
        inside = (numbers := self._winding_numbers(points))[numbers > 0.5]
        is_sparse = not len(inside) or np.minimum(inside, 1).mean() < MIN_ENCLOSED
        if is_sparse or self.unused > MAX_UNUSED:
            cause = "is a mesh with so much of its surface missing that it has no clear inside"
            raise InputError(cause, fix="See whether its file is cut short, or close its holes.")

    def exact_moments(self) -> tuple[float, np.ndarray, np.ndarray] | None:
        """Returns the volume [m³], the centroid [m] and the mean of r rᵀ about it [m²], however
        thin the mesh is. Returns None if it is open or its parts overlap."""
        if self.is_open:
            return None
        inside, overlapping = self._sampled_overlap()
        if overlapping > MAX_OVERLAP * inside:
            return None
        volume, first, inertia = igl.moments(self.vertices - self.middle, self.faces)
        if not volume > 0:
            return None
        spread = (np.trace(inertia) / 2 * np.eye(3) - inertia) / volume
        return volume, self.middle + first / volume, spread

    def _sampled_overlap(self) -> tuple[int, int]:
        """Returns how many of 20,000 points in its bounds are inside, and how many count twice."""
        numbers = self._winding_numbers(np.random.default_rng(0).uniform(*self.bounds, (20_000, 3)))
        return int(np.sum(numbers > 0.5)), int(np.sum((numbers > 1.5) | (numbers < -0.5)))

    def _winding_numbers(self, points: np.ndarray) -> np.ndarray:
        # libigl sums in f32, so work near the origin and at unit size.
        low, high = self.bounds
        size = np.max(high - low)
        vertices, queries = (self.vertices - low) / size, (points - low) / size
        return igl.fast_winding_number(vertices, self.faces, np.ascontiguousarray(queries))

    def distance(self, points: np.ndarray) -> np.ndarray:
        queries = np.ascontiguousarray(points)
        squared = igl.point_mesh_squared_distance(queries, self.vertices, self.faces)[0]
        return np.where(self.contains(points), -1, 1) * np.sqrt(squared)

    @property
    def bounds(self) -> Bounds:
        return self.vertices.min(axis=0), self.vertices.max(axis=0)

    def volume(self, seed: int) -> float:
        """Returns the volume by the divergence theorem, or by quadrature if holes or overlaps
        make that wrong."""
        exact = _signed_volume(self.vertices[self.faces])
        if not self.is_open:
            inside, overlapping = self._sampled_overlap()
            if not overlapping and MAX_OVERLAP * inside > 5:
                return exact  # A larger overlap would have shown, so no finer quadrature is needed.
        estimate = super().volume(seed)
        return exact if abs(exact - estimate) < 0.005 * estimate else estimate


def repaired(vertices: np.ndarray, faces: np.ndarray) -> MeshSolid:
    return _repaired(vertices.astype(float).tobytes(), faces.astype(np.int64).tobytes())


def read_mesh(file: Path) -> MeshSolid:
    """Reads a mesh in the file's units, with its vertices welded and its faces turned outwards."""
    triangles = read_triangles(file)
    try:
        mesh = repaired(*triangles)
    except InputError as error:
        raise InputError(error.cause, file=file, fix=error.fix) from None
    holds_more = kind_of(file) in (*STEP_KINDS, *CELL_KINDS)
    return replace(mesh, file=file, unused=0.0) if holds_more else mesh


def placement_of(solid: MeshSolid) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matrix and the shift [m] that have taken a solid's `file` to where it is."""
    assert solid.file is not None
    before, after = read_mesh(solid.file).vertices, solid.vertices
    matrix = np.linalg.lstsq(before - before.mean(axis=0), after - after.mean(axis=0))[0].T
    matrix[np.abs(matrix) < 1e-13 * np.abs(matrix).max()] = 0
    return matrix, after.mean(axis=0) - matrix @ before.mean(axis=0)


@lru_cache(maxsize=2)
def _repaired(vertex_bytes: bytes, face_bytes: bytes) -> MeshSolid:
    """Returns the repaired mesh. It is cached, since a scene builds its shapes several times."""
    given = np.frombuffer(vertex_bytes).reshape(-1, 3)
    faces = np.frombuffer(face_bytes, np.int64)
    unused = 1 - len(np.unique(faces)) / len(given)
    vertices, faces = _weld(given[faces])
    if not len(faces):
        cause = "has no triangle that is over a millionth of its size"
        raise InputError(cause, fix="Delete any stray vertex that lies far from the rest.")
    return MeshSolid(
        vertices, _without_inner_walls(vertices, _orient(vertices, faces)), False, unused
    )


def _weld(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Welds vertices, and drops duplicate triangles except where two parts meet face to face."""
    cells = np.round((corners - corners.min(axis=0)) / np.ptp(corners, axis=0).max() * 1e6)
    _, first, inverse = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    faces = inverse.reshape(-1, 3).astype(np.int64)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    ways = np.sum(faces < np.roll(faces, 1, axis=1), axis=1)
    once, each_way = (
        faces[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
        for keys in (np.sort(faces, axis=1), np.column_stack([np.sort(faces, axis=1), ways]))
    )
    closes = len(once) < len(each_way) < 2 * len(once) and not _odd_edges(each_way)
    return corners[first], each_way if closes else once


def _without_inner_walls(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Drops the faces between touching parts, which have material on both sides."""
    if _edges(faces)[1].max(initial=0) <= 2:
        return faces
    areas = _areas(vertices[faces])
    nudges = 1e-2 * areas / (np.linalg.norm(areas, axis=1, keepdims=True) ** 0.5 + 1e-300)
    solid, centers = MeshSolid(vertices, faces), vertices[faces].mean(axis=1)
    outer = faces[~(solid.contains(centers + nudges) & solid.contains(centers - nudges))]
    return outer if len(outer) and _odd_edges(outer) <= _odd_edges(faces) else faces


def _orient(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Orients flipped faces and inside-out parts. An inward shell within a part stays a void."""
    agreeing, labels = igl.bfs_orient(faces)
    labels = labels.ravel()
    votes = np.sum(_areas(vertices[faces]) * _areas(vertices[agreeing]), axis=1)
    faces = _flip(agreeing, (np.bincount(labels, votes) < 0)[labels])
    faces = _flip(faces, np.full(len(faces), _signed_volume(vertices[faces]) < 0))
    order = np.argsort(labels, kind="stable")
    for part in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        triangles = vertices[faces[part]]
        areas = _areas(triangles)
        closed = np.linalg.norm(areas.sum(axis=0)) < 0.1 * np.linalg.norm(areas, axis=1).sum()
        if closed and len(part) < len(faces) and _signed_volume(triangles) < 0:
            others = MeshSolid(vertices, np.delete(faces, part, axis=0))
            if not others.contains(triangles.mean(axis=1)).all():
                faces[part] = faces[part, ::-1]
    return faces


def _are_slivers(triangles: np.ndarray) -> np.ndarray:
    longest = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    return 2 * np.linalg.norm(_areas(triangles), axis=1) <= SLIVER * longest**2


def _flipped(vertices: np.ndarray, faces: np.ndarray, slivers: np.ndarray) -> np.ndarray:
    """Flips the longest side of each sliver. To drop the sliver would leave a slit in the mesh."""
    faces, changed = faces.copy(), set[Any]()
    beside = np.flatnonzero(np.isin(faces, faces[slivers]).sum(axis=1) >= 2)
    owners = {(faces[at, k - 1], faces[at, k]): (at, k) for at in beside for k in range(3)}
    for at in np.flatnonzero(slivers):
        corners = vertices[faces[at]]
        first = np.linalg.norm(np.roll(corners, -1, axis=0) - corners, axis=1).argmax()
        a, b, middle = np.roll(faces[at], -first)
        other, k = owners.get((b, a), (at, 0))
        if other != at and changed.isdisjoint((at, other)):
            far = faces[other, k - 2]
            faces[at], faces[other] = (a, far, middle), (far, b, middle)
            changed |= {at, other}
    return faces


def _flip(faces: np.ndarray, which: np.ndarray) -> np.ndarray:
    return np.where(which[:, None], faces[:, ::-1], faces).astype(np.int64)


def _areas(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def _signed_volume(triangles: np.ndarray) -> float:
    return float(np.sum((triangles[:, 0] - triangles.mean(axis=(0, 1))) * _areas(triangles)) / 3)


def border_of(faces: np.ndarray) -> np.ndarray:
    """Returns the edges that only one face has."""
    edges, counts = _edges(faces)
    return edges[counts == 1]


def _odd_edges(faces: np.ndarray) -> int:
    """Returns how many edges have an odd number of faces. A closed surface has none."""
    return int(np.sum(_edges(faces)[1] % 2))


def _edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the unique edges, and the number of faces at each."""
    sides = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    return np.unique(sides, axis=0, return_counts=True)
