"""Shaded spheres and triangles over a backdrop, with no display and no graphics driver."""

import numpy as np
import taichi as ti

from taichi_sim.viz.backdrop import AMBIENT, LIGHT
from taichi_sim.viz.camera import Camera

BACK = np.array([0.95, 0.75, 0.7])


class Renderer:
    def __init__(self, camera: Camera, backdrop: tuple[np.ndarray, np.ndarray]) -> None:
        self._camera = camera
        self._colours = (255 * np.clip(backdrop[0], 0, 1)).astype(np.float32)
        self._nearness = backdrop[1].astype(np.float32)

    def draw(
        self, centers: np.ndarray, radii: np.ndarray, colours: np.ndarray, triangles: np.ndarray
    ) -> np.ndarray:
        """To (height, width, 3) bytes, from metres and from colours between 0 and 1.

        `triangles` index the centres. Their back is darker than their front.
        """
        points, image, nearness = (
            self._camera.project(centers),
            self._colours.copy(),
            self._nearness.copy(),
        )
        balls = np.column_stack(
            [points, np.maximum(radii / self._camera.pixel, 0.8), 255 * colours]
        )
        if (radii > 0).any():
            _draw_spheres(balls[radii > 0].astype(np.float32), nearness, image)
        if len(triangles):
            corners = points[triangles] * [1, -1, 1]
            sides = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            normals = np.zeros_like(points)
            np.add.at(normals, triangles, sides[:, None])
            facing = np.abs(normals @ LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-30)
            lit = 255 * colours * (AMBIENT + (1 - AMBIENT) * facing)[:, None]
            rows = np.column_stack([points, lit])[triangles]
            rows[sides[:, 2] < 0, :, 3:] *= BACK
            _draw_triangles(rows.astype(np.float32), nearness, image)
        return image.astype(np.uint8)


@ti.kernel
def _draw_spheres(
    spheres: ti.types.ndarray(ti.types.vector(7, ti.f32), ndim=1),
    nearness: ti.types.ndarray(ti.f32, ndim=2),
    image: ti.types.ndarray(ti.types.vector(3, ti.f32), ndim=2),
):
    # One thread for each row of pixels, so that none is drawn by two at once.
    for row in range(image.shape[0]):
        for index in range(spheres.shape[0]):
            sphere = spheres[index]
            radius, rise = sphere[3], sphere[1] - (row + 0.5)
            if abs(rise) < radius:
                first = ti.max(ti.cast(sphere[0] - radius, ti.i32), 0)
                last = ti.min(ti.cast(sphere[0] + radius, ti.i32), image.shape[1] - 1)
                for column in range(first, last + 1):
                    across = column + 0.5 - sphere[0]
                    bulge = radius * radius - across * across - rise * rise
                    if bulge > 0 and sphere[2] + ti.sqrt(bulge) > nearness[row, column]:
                        normal = ti.Vector([across, rise, ti.sqrt(bulge)]) / radius
                        light = AMBIENT + (1 - AMBIENT) * ti.max(normal.dot(ti.Vector(LIGHT)), 0)
                        nearness[row, column] = ti.cast(sphere[2] + ti.sqrt(bulge), ti.f32)
                        image[row, column] = ti.cast(sphere[4:7] * light, ti.f32)


@ti.kernel
def _draw_triangles(
    triangles: ti.types.ndarray(ti.types.matrix(3, 6, ti.f32), ndim=1),
    nearness: ti.types.ndarray(ti.f32, ndim=2),
    image: ti.types.ndarray(ti.types.vector(3, ti.f32), ndim=2),
):
    """Each corner is a row: its column, row and nearness in pixels, and its colour."""
    for row in range(image.shape[0]):
        for index in range(triangles.shape[0]):
            corners = triangles[index]
            x, y = corners[:, 0], corners[:, 1] - (row + 0.5)
            if y.min() <= 0 <= y.max():
                first = ti.max(ti.cast(x.min(), ti.i32), 0)
                for column in range(first, ti.min(ti.cast(x.max(), ti.i32) + 1, image.shape[1])):
                    weights = (x - (column + 0.5)).cross(y)
                    if weights.sum() != 0 and (weights * weights.sum() >= 0).all():
                        mixed = weights / weights.sum() @ corners
                        if mixed[2] > nearness[row, column]:
                            nearness[row, column] = ti.cast(mixed[2], ti.f32)
                            image[row, column] = ti.cast(mixed[3:6], ti.f32)
