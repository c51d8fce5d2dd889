"""Where the mid-surface of cloth, or the axis of rope, passes through an obstacle."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.nets import norms
from taichi_sim.geometry.solids import Kind, Primitive

SECTIONS = 40
"""The rounds of the ternary search along an edge, which narrow it to 1e-7 of its length."""
RIM_SAG = 0.005
"""How far the polygon that stands for a cylinder's rim lies inside it, in the cylinder's radius."""


class Obstruction:
    """One solid's exact surface. Its methods take points in its frame, so it serves any pose."""

    def __init__(self, solid: Primitive) -> None:
        size = len(solid.center)
        self._solid = replace(solid, center=np.zeros(size), axes=np.eye(size))

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Returns the signed distance [m]. It may be too small for a point too far to touch."""
        return self._solid.distance(points)

    def crossings(
        self, points: np.ndarray, edges: np.ndarray, faces: np.ndarray, radius: float
    ) -> int:
        """Counts the vertices that have sunk in, and the edges and faces that are pierced.

        A vertex that is inside by less than its `radius` [m] is left out with its edges and faces,
        since contact pushes it back the way it came.
        """
        solid = self._solid
        reach = solid.half + solid.rounding
        if solid.kind == Kind.HALF_SPACE:
            return int(np.sum(points[:, 0] < -radius))
        if np.any((points.min(axis=0) > reach) | (points.max(axis=0) < -reach)):
            return 0
        distances = self.distance(points)
        sunk = int(np.sum(distances < -radius))
        edges, faces = (_near(points, distances, each) for each in (edges, faces))
        core = self._core(radius)
        by_edges = core._pierced_edges(points[edges]).sum() if len(edges) else 0
        return sunk + int(by_edges) + (core._pierced_faces(points, faces) if len(faces) else 0)

    def _core(self, radius: float) -> "Obstruction":
        """Returns the solid without the skin of its round parts, which also push back what has
        dented them. At a sharp edge the force turns about as soon as the edge is passed."""
        solid = self._solid
        if solid.kind == Kind.CYLINDER:
            skin = min(radius, solid.half[1] / 2) + RIM_SAG * solid.half[1]
            return Obstruction(replace(solid, half=solid.half - [0, skin, skin]))
        skin = min(radius, solid.rounding / 2)
        return Obstruction(replace(solid, rounding=solid.rounding - skin)) if skin else self

    def _pierced_edges(self, ends: np.ndarray) -> np.ndarray:
        """A primitive is convex, and so is its distance along an edge."""
        start, along = ends[:, 0], ends[:, 1] - ends[:, 0]
        first = self.distance(start)
        slope = (self.distance(start + 1e-6 * along) - first) / 1e-6
        doubtful = np.flatnonzero(first + slope < 0)
        start, along, pierced = start[doubtful], along[doubtful], np.zeros(len(ends), bool)
        for _ in range(SECTIONS if len(doubtful) else 0):
            is_past = self.distance(start + along / 3) > self.distance(start + 2 / 3 * along)
            start, along = start + is_past[:, None] * along / 3, 2 / 3 * along
        pierced[doubtful] = self.distance(start + along / 2) < 0
        return pierced

    def _pierced_faces(self, points: np.ndarray, faces: np.ndarray) -> int:
        """Counts the faces that hold a point of the solid's section through their plane."""
        solid, corners = self._solid, points[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= norms(normals)[:, None] + 1e-300
        # The solid is symmetric, so a chord through its centre joins its two extreme points.
        tips = np.sign(normals) * solid.half + solid.rounding * normals
        if solid.kind == Kind.CYLINDER:
            tips[:, 1:] = solid.half[1] * normals[:, 1:] / (norms(normals[:, 1:])[:, None] + 1e-300)
        heights, extents = (np.sum(each * normals, axis=1) for each in (corners[:, 0], tips))
        meets = np.abs(heights) < extents
        corners, normals = corners[meets], normals[meets]
        at = tips[meets] * (heights[meets] / extents[meets])[:, None]
        sides = np.roll(corners, -1, axis=1) - corners
        turns = np.sum(np.cross(sides, at[:, None] - corners) * normals[:, None], axis=2)
        return int(np.sum((turns >= 0).all(axis=1)))


class FieldObstruction(Obstruction):
    """A solid whose distance field is its surface. It has no wall thinner than three samples."""

    _solid: Sampled

    def _pierced_edges(self, ends: np.ndarray) -> np.ndarray:
        """An edge must go half a sample deep, since the ridges cut the field's round corners."""
        along, step = ends[:, 1] - ends[:, 0], self._solid.step.min()
        parts = np.linspace(0, 1, int(2 * norms(along).max() / step) + 3)[1:-1]
        least = np.min([self.distance(ends[:, 0] + part * along) for part in parts], axis=0)
        return least < -step / 2

    def _pierced_faces(self, points: np.ndarray, faces: np.ndarray) -> int:
        ridges = self._ridges
        ridges = ridges[np.all(ridges.max(axis=1) >= points[faces].min(axis=(0, 1)), axis=1)]
        ridges = ridges[np.all(ridges.min(axis=1) <= points[faces].max(axis=(0, 1)), axis=1)]
        hit = _first_hits(_tree(points, faces), points, faces, ridges)
        return len(np.unique(hit[hit >= 0]))

    @cached_property
    def _ridges(self) -> np.ndarray:
        """The ends of the convex edges [m], (edges, 2, 3)."""
        from taichi_sim.geometry.ridges import find_ridges  # slow to load

        vertices, edges = find_ridges(self._solid)
        return vertices[edges]


class MeshObstruction(FieldObstruction):
    """A solid that has its own triangles."""

    def __init__(self, solid: Sampled) -> None:
        from taichi_sim.geometry.pseudonormals import find_simplices

        super().__init__(solid)
        assert solid.triangles is not None
        self._vertices, self._faces, self._is_closed = solid.triangles
        self._tree = _tree(self._vertices, self._faces)
        self._simplices = find_simplices(self._vertices, self._faces)

    def distance(self, points: np.ndarray) -> np.ndarray:
        solid = self._solid
        distances = solid.distance(points) - solid.step.max()
        near = np.flatnonzero(distances < 2 * max(solid.radii, default=np.inf))
        if len(near):
            squared, faces, nearest = self._tree.squared_distance(
                self._vertices, self._faces, points[near]
            )
            sides = np.sum((points[near] - nearest) * self._normals(faces, nearest), axis=1)
            is_inside = (sides < 0) & (distances[near] <= 0) & self._is_closed
            distances[near] = np.where(is_inside, -1, 1) * np.sqrt(squared)
        return distances

    def _normals(self, faces: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Returns the pseudonormal at a point of each face."""
        corners = self._vertices[self._faces[faces]]
        arms, sides = points[:, None] - corners, np.roll(corners, -1, axis=1) - corners
        lengths = np.linalg.norm(sides, axis=2)
        to_sides = np.linalg.norm(np.cross(sides, arms), axis=2) / lengths
        gaps = np.column_stack([0 * faces, to_sides, np.linalg.norm(arms, axis=2)])
        # Of the simplices that hold the point, the last has the lowest dimension.
        holding = gaps <= 1e-9 * lengths.max(axis=1, keepdims=True)
        last = 6 - holding[:, ::-1].argmax(axis=1)
        return self._simplices.normals[self._simplices.of_faces[faces, last]]

    def _pierced_edges(self, ends: np.ndarray) -> np.ndarray:
        return _first_hits(self._tree, self._vertices, self._faces, ends) >= 0

    @cached_property
    def _ridges(self) -> np.ndarray:
        from taichi_sim.geometry.ridges import convex_edges  # slow to load

        return self._vertices[convex_edges(self._vertices, self._faces, self._is_closed)]


def obstruction_of(solid: Primitive) -> Obstruction:
    if not isinstance(solid, Sampled):
        return Obstruction(solid)
    return FieldObstruction(solid) if solid.triangles is None else MeshObstruction(solid)


def in_frame_of(solid: Primitive, points: np.ndarray) -> np.ndarray:
    return (points - solid.center) @ solid.axes.T


def _near(points: np.ndarray, distances: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """Returns the elements whose vertices are all outside, and that are long enough to reach in."""
    if not len(elements):
        return elements
    corners, gaps = points[elements], distances[elements]
    longest = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    return elements[(gaps.min(axis=1) >= 0) & (gaps.max(axis=1) <= longest)]


def _tree(vertices: np.ndarray, faces: np.ndarray) -> Any:
    import igl  # slow to load

    tree = igl.AABB()
    tree.init(vertices, faces)
    return tree


def _first_hits(tree: Any, vertices: np.ndarray, faces: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the first face that each segment passes through, or -1."""
    if not len(ends):
        return np.zeros(0, dtype=int)
    along = ends[:, 1] - ends[:, 0]
    hit, parts, _ = tree.intersect_ray_first(vertices, faces, ends[:, 0].copy(), along, 1.0)
    return np.where((hit >= 0) & (parts <= 1), hit, -1)
