"""Shaded spheres over a backdrop, with no display and no graphics driver."""

import numpy as np
import taichi as ti

from taichi_sim.viz.backdrop import AMBIENT, LIGHT
from taichi_sim.viz.camera import Camera


class Renderer:
    def __init__(self, camera: Camera, backdrop: tuple[np.ndarray, np.ndarray]) -> None:
        self._camera = camera
        self._colours = (255 * np.clip(backdrop[0], 0, 1)).astype(np.float32)
        self._nearness = backdrop[1].astype(np.float32)

    def draw(self, centers: np.ndarray, radii: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """From metres, and colours from 0 to 1, to (height, width, 3) bytes."""
        in_pixels = np.maximum(radii / self._camera.pixel, 0.8)
        spheres = np.column_stack([self._camera.project(centers), in_pixels, 255 * colours])
        image = self._colours.copy()
        _draw_spheres(spheres.astype(np.float32), self._nearness.copy(), image)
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
