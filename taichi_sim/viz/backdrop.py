"""What does not move: the sky, and the obstacles with a chequer that shows the scale."""

from collections.abc import Sequence

import numpy as np

from taichi_sim.geometry.solids import FAR, Kind, Primitive
from taichi_sim.viz.camera import Camera

SKY, STONE = np.array([0.96, 0.97, 0.98]), np.array([0.70, 0.72, 0.76])
LIGHT = np.array([-0.35, 0.6, 0.72])
"""Towards the light, along the camera's axes."""
AMBIENT = 0.45


def paint_backdrop(camera: Camera, solids: Sequence[Primitive]) -> tuple[np.ndarray, np.ndarray]:
    """Colours (height, width, 3), and the nearness of each pixel (height, width) in pixels."""
    points = camera.pixel_centers()
    colours, nearness = np.tile(SKY, (len(points), 1)), np.full(len(points), -FAR)
    square = 10.0 ** np.round(np.log10(camera.pixel * camera.size[0] / 12))
    for solid in solids:
        if len(solid.center) == 2:
            seen = np.flatnonzero(solid.contains(points[:, :2]))
            hits, light = points[seen, :2], np.ones(len(seen))
        else:
            along = _trace(solid, points, camera)
            seen = np.flatnonzero(along / camera.pixel > nearness)
            nearness[seen] = along[seen] / camera.pixel
            hits = points[seen] + np.outer(along[seen], camera.axes[2])
            facing = _normals(solid, hits, camera) @ LIGHT
            light = AMBIENT + 0.2 + (1 - AMBIENT) * np.clip(facing, 0, 1)
        dark = np.floor(hits / square + 0.013).sum(axis=1) % 2 * (solid.kind == Kind.HALF_SPACE)
        colours[seen] = np.outer(light * (1 - 0.08 * dark), STONE)
    return colours.reshape(*camera.size[::-1], 3), nearness.reshape(camera.size[::-1])


def _trace(solid: Primitive, points: np.ndarray, camera: Camera) -> np.ndarray:
    """How far towards the viewer from each point the solid's surface is [m], or -inf."""
    back = camera.axes[2]
    if solid.kind == Kind.HALF_SPACE:
        facing = solid.axes[0] @ back  # a plane that faces away would hide all behind it
        return -solid.distance(points) / facing if facing > 1e-3 else np.full(len(points), -np.inf)
    low, high = solid.bounds
    middle, radius = (solid.center - camera.center) @ back, np.linalg.norm(high - low) / 2
    along, result = np.full(len(points), middle + radius), np.full(len(points), -np.inf)
    rays = np.arange(len(points))
    for _ in range(200):  # sphere tracing: the distance is a step that cannot overshoot
        distance = solid.distance(points[rays] + np.outer(along[rays], back))
        hit = distance < camera.pixel / 2
        along[rays] -= distance
        result[rays[hit]] = along[rays[hit]] - camera.pixel  # lest it show through cloth on it
        rays = rays[~hit & (along[rays] > middle - radius)]
    return result


def _normals(solid: Primitive, points: np.ndarray, camera: Camera) -> np.ndarray:
    """Along the camera's axes."""
    steps = camera.axes * camera.pixel / 2
    slopes = [solid.distance(points + step) - solid.distance(points - step) for step in steps]
    return np.column_stack(slopes) / camera.pixel
