"""Queries of a camera's rays, on NumPy arrays. `barycentric` is differentiable by autograd."""

from typing import Any

import numpy as np
from autograd.extend import defvjp_argnums, primitive

from taichi_sim.sensors.kernels import raster
from taichi_sim.sensors.kernels.raster import launch, real_type

RAYS_IN_A_CELL = 2


def resolution() -> float:
    """Returns a distance [pixels] that is safely above rounding."""
    return 1e-4 if real_type() == np.float64 else 1e-2


def cast(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns the nearest face that the ray through each ideal point hits, or -1."""
    return _search(
        raster.cast, points, len(faces), vertices=_reals(vertices), faces=_indices(faces)
    )


def nearest(ends: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    """Returns each point's nearest segment within `reach`, or -1. `ends` is (segments, 2, 2)."""
    flat = _reals(ends.reshape(-1, 2))
    return _search(raster.nearest, points, len(ends), ends=flat, reach=float(min(reach, 1e18)))


def crossings(ends: np.ndarray) -> np.ndarray:
    """Returns the pairs of segments that cross, (pairs, 2), in any order."""
    ends = np.where(ends[:, :1, :1] > ends[:, 1:, :1], ends[:, ::-1], ends)
    order = ends[:, 0, 0].argsort()
    stops = _indices(np.searchsorted(ends[order, 0, 0], ends[order, 1, 0], "right"))
    pairs, found, flat = np.zeros((0, 2), np.int32), _reals([len(ends)]), ends[order].reshape(-1, 2)
    while found[0] > len(pairs):
        pairs, found = np.zeros((2 * int(found[0]), 2), np.int32), _reals([0])
        arrays = {"ends": _reals(flat), "stops": stops, "pairs": pairs, "found": found}
        launch(raster.crossings, **arrays, count=len(ends), room=len(pairs))
    return order[pairs[: int(found[0])]]


@primitive
def barycentric(vertices: Any, points: Any, faces: np.ndarray) -> Any:
    """Returns the weights of a face's corners where each point's ray hits it, (points, 3)."""
    weights = _reals(np.zeros((len(points), 3)))
    _on_hits(raster.barycentric, vertices, points, faces, weights=weights)
    return weights.astype(float)


def _barycentric_vjp(chosen: tuple[int, ...], weights: np.ndarray, given: tuple, _: dict) -> Any:
    vertices, points, faces = given

    def vjp(seed: np.ndarray) -> list[np.ndarray]:
        pulls = _reals(np.zeros((len(points), 2)))
        _on_hits(raster.barycentric_adjoint, *given, weights=_reals(seed), multipliers=pulls)
        whole = np.column_stack([pulls, -np.sum(pulls * points, axis=1)])
        parts = (weights * each[:, None] for each in whole.T)
        sums = [np.bincount(faces.ravel(), each.ravel(), len(vertices)) for each in parts]
        depths = np.sum(weights * vertices[faces, 2], axis=1, keepdims=True)
        return [(np.column_stack(sums).astype(float), -pulls * depths)[at] for at in chosen]

    return vjp


defvjp_argnums(barycentric, _barycentric_vjp)


def _on_hits(body: Any, vertices: Any, points: Any, faces: np.ndarray, **arrays: Any) -> None:
    if len(points):
        given = {"vertices": _reals(vertices), "points": _reals(points), "faces": _indices(faces)}
        launch(body, **given, **arrays, count=len(points))


def _search(body: Any, points: np.ndarray, count: int, **arguments: Any) -> np.ndarray:
    found = np.full(len(points), -1)
    if not (len(points) and count):
        return found
    low, high = (np.array([each(axis) for axis in points.T]) for each in (np.min, np.max))
    cells = max(round((len(points) / RAYS_IN_A_CELL) ** 0.5), 1)
    # The margin keeps a ray on a cell's border from being missed by rounding.
    grid = np.array([low - 1.37, cells / (high - low + 2.74), high + 1.37])
    codes = np.dot(((points - grid[0]) * grid[1]).astype(int), [1, cells])
    order = codes.argsort(kind="stable")
    least, owners = (_reals(np.full(len(points), each)) for each in (1e30, raster.NONE))
    launch(
        body,
        **arguments,
        points=_reals(points[order]),
        starts=_indices(np.append(0, np.bincount(codes, minlength=cells**2).cumsum())),
        grid=_reals(grid),
        least=least,
        owners=owners,
        cells=cells,
        count=count,
        rounding=1e-12 if real_type() == np.float64 else 1e-6,
    )
    found[order] = np.where(owners < raster.NONE, owners, -1)
    return found


def _reals(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, real_type())


def _indices(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)
