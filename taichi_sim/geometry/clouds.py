"""Point clouds: from files, and from surfaces."""

from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import place
from taichi_sim.geometry.nets import norms
from taichi_sim.geometry.ply import read_ply
from taichi_sim.scene.objectives import Points
from taichi_sim.scene.spec import LARGEST
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.scene.text import read_bytes


def read_cloud(cloud: Points, dimensions: int) -> np.ndarray:
    """Returns the cloud's points, scaled and placed [m], (points, dimensions)."""
    if cloud.file is None:
        points = np.array(cloud.points)
    elif cloud.file.suffix.lower() != ".ply":
        points = DataTable(cloud.file, "x").points(dimensions)
    else:
        points = read_points(cloud.file, dimensions)
    return place(cloud, cloud.scale * points[:, :dimensions])


def read_points(file: Path, dimensions: int, has_gaps: bool = False) -> np.ndarray:
    """A depth camera's cloud `has_gaps`: a point of NaN for each pixel without a depth."""
    data = read_bytes(file)
    try:
        vertices = read_ply(data)["vertex"]
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    except EOFError:
        raise InputError("is cut short: it has fewer points than it says", file=file) from None
    except (ValueError, LookupError, TypeError, StopIteration) as error:
        raise InputError("is not a PLY file of points with x, y and z", file=file) from error
    points = points[np.isfinite(points).all(axis=1) | (not has_gaps)]
    if (
        not len(points)
        or not (np.abs(points) < LARGEST).all()
        or np.ptp(points[:, dimensions:], axis=0).any()
    ):
        raise InputError(f"needs points of {dimensions} finite coordinates", file=file)
    return points


def spread_out(points: np.ndarray, most: int) -> np.ndarray:
    """Returns the indices of up to `most` points, each the furthest from those before it."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < min(most, len(points)):
        gaps = np.minimum(gaps, norms(points - points[chosen[-1]]))
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


def sample_surface(triangles: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns about `count` points spread evenly over the triangles, and the area of each [m²]."""
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = norms(np.cross(sides[:, 0], sides[:, 1])) / 2
    counts = np.maximum(np.round(count * areas / areas.sum()), 1).astype(int)
    owners = np.repeat(np.arange(len(counts)), counts)
    parts = np.outer(np.arange(len(owners)), np.sqrt([2, 3])) % 1
    parts = np.where(parts.sum(axis=1, keepdims=True) > 1, 1 - parts, parts)
    parts[counts[owners] == 1] = 1 / 3
    return triangles[owners, 0] + np.einsum("ps,psi->pi", parts, sides[owners]), (areas / counts)[
        owners
    ]
