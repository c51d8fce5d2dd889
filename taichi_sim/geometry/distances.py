"""Signed distance fields: any solid as samples on a grid, which the kernels can look up."""

import hashlib
import pickle
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from taichi_sim.cache import cache_file, store
from taichi_sim.errors import InputError
from taichi_sim.geometry.sampling import lattice
from taichi_sim.geometry.solids import FAR, Bounds, Difference, Kind, Primitive, Solid, Union

ALONG = {2: 256, 3: 80}
"""The number of samples along the longest side, by dimensions, unless a thin wall needs more."""
MAX_SAMPLES = 3_000_000
ACROSS = 3
"""The number of samples across the thinnest wall. With fewer, interpolation would wipe it out."""


class Triangles(NamedTuple):
    """A mesh's own surface: welded, and without faces that have no area."""

    vertices: np.ndarray
    """[m] in the piece's frame, so that they lie at center + vertices @ axes, (vertices, 3)."""
    faces: np.ndarray
    """Wound anticlockwise as seen from outside if the mesh is closed, (faces, 3)."""
    is_closed: bool
    """Whether it has an inside. An open mesh is a sheet with two sides."""


@dataclass(frozen=True)
class Sampled(Primitive):
    """A signed distance field on a grid over the box `half`, plus one ring of samples around it."""

    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The distances [m], with an axis for each dimension."""
    margin: float = 0.0
    """The gap [m] between the solid's own bounding box and the grid's."""
    source: Any = None
    """The solid that was sampled, in its pose then: unrotated, with its middle at `center`."""
    triangles: Triangles | None = None
    """The exact surface, which cloth and rope meet. Only a mesh without a `thickness` has one."""
    radii: tuple[float, ...] = ()
    """The contact radii [m] of the cloth and rope that may meet it."""
    digest: str = ""
    """A hash of the solid and of its grid, which no pose changes."""

    @property
    def step(self) -> np.ndarray:
        """The spacing of the samples along each axis [m]."""
        return 2 * self.half / (np.array(self.values.shape) - 3)

    def distance(self, points: np.ndarray) -> np.ndarray:
        local = (points - self.center) @ self.axes.T
        within = np.clip(local, -self.half, self.half)
        places = ((within + self.half) / self.step + 1).T
        near = ndimage.map_coordinates(
            self.values, places, order=2, prefilter=False, mode="nearest"
        )
        beyond = np.linalg.norm(local - within, axis=1)
        return np.where(beyond > 0, np.hypot(near, beyond), near)

    @property
    def bounds(self) -> Bounds:
        return Primitive(Kind.BOX, self.center, self.axes, self.half - self.margin).bounds

    @property
    def swelling(self) -> float:
        """How far [m] the field's surface lies outside most of a mesh's triangles, by area."""
        if not self.triangles:
            return 0.0
        corners = self.triangles.vertices[self.triangles.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        areas, off = np.linalg.norm(normals, axis=1), 2 * self.step.max()
        # The field is rounded off at a sheet itself, so it is read beside it.
        beside = corners.mean(axis=1) + normals * (off / areas[:, None])
        depths = off - self.distance(self.center + beside @ self.axes)
        order = np.argsort(depths)
        return float(depths[order[np.searchsorted(np.cumsum(areas[order]), areas.sum() / 2)]])

    def extruded(self) -> Primitive:
        if len(self.center) == 3:
            return self
        values = np.repeat(self.values[..., None], 4, axis=2)
        return replace(Primitive.extruded(self), values=values)  # type: ignore[call-arg]


def sample_distances(solid: Solid, reach: float, thickness: float | None, least: float) -> Sampled:
    """Samples distances out to `reach` [m]. Walls grow to `thickness`, or else about `least`."""
    low, high = solid.bounds
    longest = float(np.max(high - low))
    dimensions = len(low)
    wanted = thickness or least
    if longest > FAR:
        raise InputError("has no end, so its distances cannot be sampled", fix="Cut from a box.")
    margin = min(reach, longest / 2) + max(wanted, ACROSS * longest / ALONG[dimensions])
    finest = (np.prod(high - low + 2 * margin) / MAX_SAMPLES) ** (1 / dimensions)
    if thickness and thickness < ACROSS * finest:
        cause = f"is too large for a `thickness` under {ACROSS * finest * 1.01:.3g} m"
        raise InputError(cause, fix="Raise that, or divide the shape into several colliders.")
    step = max(min(longest / ALONG[dimensions], wanted / ACROSS or np.inf), finest)
    counts = np.ceil((high - low + 2 * margin) / step).astype(int) + 3
    center = (low + high) / 2
    points = center + (lattice(counts) - (counts - 1) / 2) * step
    hollow, wall = _hollowed(solid), max(wanted, ACROSS * step)
    digest = hashlib.sha256(pickle.dumps((hollow, points[0], counts, step, wall))).hexdigest()[:32]
    values = _cached(digest, hollow, points, counts, step, wall)
    half, axes = (counts - 3) / 2 * step, np.eye(dimensions)
    triangles = None if thickness else _triangles_of(solid, center)
    return Sampled(
        Kind.SAMPLED, center, axes, half, 0.0, values, margin, solid, triangles, digest=digest
    )


def _triangles_of(solid: Any, center: np.ndarray) -> Triangles | None:
    if not hasattr(solid, "faces"):
        return None
    vertices, faces = solid.without_slivers()
    return Triangles(vertices - center, faces, not solid.is_open) if len(faces) else None


def _hollowed(solid: Any) -> Solid:
    """Turns each open mesh into a sheet without an inside, so that a bowl can be filled."""
    if isinstance(solid, Union):
        return Union([_hollowed(part) for part in solid.parts])
    if isinstance(solid, Difference):
        return Difference(_hollowed(solid.kept), solid.removed)
    return solid.as_sheet() if getattr(solid, "is_open", False) else solid


def _thickened(values: np.ndarray, step: float, thickness: float) -> np.ndarray:
    """Moves the surface outwards where the solid is thinner than `thickness`, and only there."""
    depth = ndimage.maximum_filter(-values, 2 * int(np.ceil(thickness / step)) + 1)
    lacking = np.clip(thickness / 2 - depth, 0, thickness / 2)
    nearest = ndimage.distance_transform_edt(
        values > step, return_distances=False, return_indices=True
    )
    return values - ndimage.uniform_filter(lacking[tuple(nearest)], 3)


def _cached(
    digest: str, solid: Solid, points: np.ndarray, counts: np.ndarray, step: float, thickness: float
) -> np.ndarray:
    """Returns the thickened distances, cached on disk."""
    file = cache_file("distances", f"{digest}.npy")
    with suppress(OSError, ValueError, EOFError):
        if (values := np.load(file)).shape == tuple(counts) and np.isfinite(values).all():
            return values.astype(float)
    values = _thickened(solid.distance(points).reshape(counts), step, thickness).astype(np.float32)
    store(file, lambda stream: np.save(stream, values))
    return values.astype(float)


def depth_of(piece: Primitive) -> float:
    """Returns the distance from the piece's deepest point to its surface [m]."""
    if isinstance(piece, Sampled):
        return float(-piece.values.min())
    is_endless = piece.kind == Kind.HALF_SPACE or piece.is_ghost
    return np.inf if is_endless else float(piece.half.min() + piece.rounding)
