"""The inside of a triangle mesh, even one with holes, flipped faces or split vertices."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import igl
import numpy as np
import trimesh

from taichi_sim.errors import InputError
from taichi_sim.geometry.solids import Bounds, Solid
from taichi_sim.scene.text import read_bytes, read_text

FORMATS = ("obj", "stl", "ply", "off", "glb")


@dataclass(frozen=True)
class MeshSolid(Solid):
    """Inside is where the generalised winding number (Jacobson et al. 2013) exceeds a half."""

    vertices: np.ndarray
    """[m], (vertices, 3)"""
    faces: np.ndarray
    """Wound anticlockwise as seen from outside, (faces, 3)."""
    is_sheet: bool = False
    """Then nothing is inside."""

    @property
    def is_open(self) -> bool:
        return len(border_of(self.faces)) > 0

    def as_sheet(self) -> "MeshSolid":
        return replace(self, is_sheet=True)

    def contains(self, points: np.ndarray) -> np.ndarray:
        if self.is_sheet:
            return np.zeros(len(points), dtype=bool)
        # libigl sums in f32, so work near the origin and at unit size.
        low, high = self.bounds
        size = np.max(high - low)
        vertices, queries = (self.vertices - low) / size, (points - low) / size
        return igl.fast_winding_number(vertices, self.faces, np.ascontiguousarray(queries)) > 0.5

    def distance(self, points: np.ndarray) -> np.ndarray:
        queries = np.ascontiguousarray(points)
        squared = igl.point_mesh_squared_distance(queries, self.vertices, self.faces)[0]
        return np.where(self.contains(points), -1, 1) * np.sqrt(squared)

    @property
    def bounds(self) -> Bounds:
        return self.vertices.min(axis=0), self.vertices.max(axis=0)

    def volume(self, seed: int) -> float:
        """The divergence theorem is exact, unless holes or overlapping parts mislead it."""
        exact = _signed_volume(self.vertices[self.faces])
        estimate = super().volume(seed)
        return exact if abs(exact - estimate) < 0.005 * estimate else estimate


def read_mesh(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Welded vertices in the file's units, and triangles that face outwards."""
    kind = file.suffix.lower().lstrip(".")
    if kind not in FORMATS:
        raise InputError(f"is not a mesh of a known kind ({', '.join(FORMATS)})", file=file)
    data = read_text(file).encode() if kind in ("obj", "off") else read_bytes(file)
    try:
        mesh = trimesh.load(
            io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True
        )
        assert isinstance(mesh, trimesh.Trimesh)
        corners = np.asarray(mesh.vertices, dtype=float)[mesh.faces].reshape(-1, 3)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise InputError(f"is not a readable {kind.upper()} file: {error}", file=file) from error
    if not len(corners) or not np.isfinite(corners).all() or not np.ptp(corners, axis=0).any():
        raise InputError("has no triangles, or has coordinates that are not numbers", file=file)
    vertices, faces = _weld(corners)
    return vertices, _orient(vertices, faces)


def _weld(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = np.round((corners - corners.min(axis=0)) / np.ptp(corners, axis=0).max() * 1e6)
    _, first, inverse = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    faces = inverse.reshape(-1, 3).astype(np.int64)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    _, distinct = np.unique(np.sort(faces, axis=1), axis=0, return_index=True)
    return corners[first], faces[np.sort(distinct)]


def _orient(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Turn flipped faces, and parts that are inside out. An inward shell in a part is a void."""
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


def _flip(faces: np.ndarray, which: np.ndarray) -> np.ndarray:
    return np.where(which[:, None], faces[:, ::-1], faces).astype(np.int64)


def _areas(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def _signed_volume(triangles: np.ndarray) -> float:
    return float(np.sum((triangles[:, 0] - triangles.mean(axis=(0, 1))) * _areas(triangles)) / 3)


def border_of(faces: np.ndarray) -> np.ndarray:
    """The edges that only one face has."""
    sides = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    edges, counts = np.unique(sides, axis=0, return_counts=True)
    return edges[counts == 1]
