"""The convex edges of a sampled solid, which may poke between the vertices of cloth or rope.

They are taken from a simplified surface. A fine mesh would press on one vertex of the cloth with
hundreds of edges at once, and each of them is as stiff as a whole contact.
"""

from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

import igl
import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import find_contours, marching_cubes

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.meshes import MeshSolid
from taichi_sim.geometry.pseudonormals import edges_of, unit
from taichi_sim.geometry.simplification import simplified

TOLERANCE = 0.25
"""How far the simplified surface may be from the true one, in the least contact radius."""
FIELD_TOLERANCE = 0.05
"""The least tolerance for a distance field, in its steps. Finer detail comes from the grid."""
MIN_ANGLE = 2e-3
"""The angle [rad] by which the surface must bend at an edge for that to be a ridge."""
MAX_KEPT = 1024
"""How many solids' ridges are kept, since each evaluation of a job asks for them again."""


class Ridges(NamedTuple):
    vertices: np.ndarray
    """[m] in the solid's frame, (vertices, dimensions)."""
    edges: np.ndarray
    """Vertex pairs, (edges, 2)."""


_kept: OrderedDict[tuple, Ridges] = OrderedDict()


def find_ridges(solid: Sampled) -> Ridges:
    """Returns the convex edges and the open borders in 3D, and the outline in 2D."""
    tolerance = TOLERANCE * min(solid.radii, default=0.0)
    key = (solid.digest, solid.triangles is None, tolerance)
    if key not in _kept:
        _kept[key] = _of_field(solid, tolerance) if key[1] else _of_mesh(solid, tolerance)
        if len(_kept) > MAX_KEPT:
            _kept.popitem(last=False)
    return _kept[key]


def convex_edges(vertices: np.ndarray, faces: np.ndarray, is_closed: bool) -> np.ndarray:
    """Returns the edges that are neither flat nor concave. A sheet's fold is convex on one side."""
    edges, of_sides = edges_of(faces)
    corners = vertices[faces]
    sides = unit(np.roll(corners, -1, axis=1) - corners)
    normals = unit(np.cross(sides[:, 0], sides[:, 1]))
    order, counts = np.argsort(of_sides.ravel(), kind="stable"), np.bincount(of_sides.ravel())
    first, last = order[np.cumsum(counts) - counts], order[np.cumsum(counts) - 1]
    a, b = normals[first // 3], normals[last // 3]
    sines = np.sum(np.cross(a, b) * sides.reshape(-1, 3)[first], axis=1)
    angles = np.arctan2(sines, np.sum(a * b, axis=1))
    # Where a wall has no thickness left, its rim may seem to bend either way.
    is_ridge = (angles > MIN_ANGLE) | (angles < (MIN_ANGLE - np.pi if is_closed else -MIN_ANGLE))
    return edges[is_ridge | (counts != 2)]


def _of_mesh(solid: Sampled, tolerance: float) -> Ridges:
    assert solid.triangles is not None
    return _of_surface(*solid.triangles, tolerance)


def _of_surface(
    vertices: np.ndarray, faces: np.ndarray, is_closed: bool, tolerance: float
) -> Ridges:
    vertices, faces = MeshSolid(*simplified(vertices, faces, tolerance)).without_slivers()
    edges = _straightened(vertices, convex_edges(vertices, faces, is_closed))
    used, edges = np.unique(edges, return_inverse=True)
    return Ridges(vertices[used], edges.reshape(-1, 2))


def _straightened(vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Joins each run of edges along one line, whose inner vertices would count a contact twice."""
    ends = edges.ravel()
    leaving = unit(vertices[edges[:, ::-1]] - vertices[edges]).reshape(-1, 3)
    pairs = np.argsort(ends, kind="stable")
    pairs = pairs[np.bincount(ends)[ends[pairs]] == 2].reshape(-1, 2)
    pairs = pairs[np.linalg.norm(leaving[pairs].sum(axis=1), axis=1) < 1e-6]
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T // 2)), shape=[len(edges)] * 2)
    runs = connected_components(links, directed=False)[1]
    outer = np.delete(np.arange(len(ends)), pairs.ravel())
    return ends[outer[np.argsort(runs[outer // 2], kind="stable")]].reshape(-1, 2)


def _of_field(solid: Sampled, tolerance: float) -> Ridges:
    """Contours the field, and puts the result on the surface that the kernels interpolate."""
    size, step = solid.values.ndim, solid.step
    solid = replace(solid, center=np.zeros(size), axes=np.eye(size))
    tolerance, values = max(tolerance, FIELD_TOLERANCE * step.max()), solid.values
    for axis in range(size):
        values = ndimage.convolve1d(values, [1 / 8, 3 / 4, 1 / 8], axis, mode="nearest")
    if values.min() >= 0:
        return Ridges(np.zeros((0, size)), np.zeros((0, 2), dtype=int))

    def on_surface(places: np.ndarray) -> np.ndarray:
        return _projected(solid, (places - 1) * step - solid.half)

    if size == 2:
        return _of_curves([on_surface(curve) for curve in find_contours(values, 0)], tolerance)
    # A sample close to the surface would give slivers, whose normals are noise.
    least = 0.05 * step.min()
    values = np.where(values < 0, np.minimum(values, -least), np.maximum(values, least))
    places, faces = marching_cubes(values, 0, gradient_direction="descent")[:2]
    return _of_surface(on_surface(places), faces.astype(np.int64), True, tolerance)


def _of_curves(curves: list[np.ndarray], tolerance: float) -> Ridges:
    """Simplifies closed curves, each from its farthest point, which is a corner in any case."""
    vertices, edges, count = [], [], 0
    for curve in (each[:-1] for each in curves):
        curve = np.roll(curve, -np.linalg.norm(curve - curve.mean(axis=0), axis=1).argmax(), axis=0)
        kept = igl.ramer_douglas_peucker(np.vstack([curve, curve[:1]]), tolerance)[0][:-1]
        ring = count + np.arange(len(kept))
        vertices.append(kept)
        edges.append(np.column_stack([ring, np.roll(ring, -1)]))
        count += len(kept)
    return Ridges(np.vstack(vertices), np.vstack(edges))


def _projected(solid: Sampled, points: np.ndarray) -> np.ndarray:
    """Moves points that are close to the field's surface onto it, by a step of Newton's method."""
    step, distances = solid.step.min(), solid.distance(points)
    nudges = 1e-3 * step * np.eye(points.shape[1])
    slopes = np.column_stack([solid.distance(points + each) - distances for each in nudges])
    slopes /= 1e-3 * step
    lengths = distances / (np.linalg.norm(slopes, axis=1) + 1e-9)
    return points - np.clip(lengths, -step / 2, step / 2)[:, None] * unit(slopes)
