"""OpenCV's model of a lens. Ideal coordinates [pixels] are undistorted, and 0 on the axis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.sensors import Pinhole


@dataclass(frozen=True)
class Lens:
    size: tuple[int, int]
    focal: tuple[float, float]
    center: tuple[float, float]
    distortion: tuple[float, ...]

    @classmethod
    def of(cls, spec: Pinhole) -> "Lens":
        middle = (spec.size[0] - 1) / 2, (spec.size[1] - 1) / 2
        return cls(spec.size, spec.focal, spec.center or middle, spec.distortion)

    def pixels(self, ideal: Any) -> Any:
        """Returns where ideal points are in the picture, (points, 2)."""
        if not any(self.distortion):
            return ideal + np.array(self.center)
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, 0, 0, 0, 0)[:8]
        x, y = ideal[:, 0] / self.focal[0], ideal[:, 1] / self.focal[1]
        r2 = x**2 + y**2
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        u = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x**2)
        v = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y**2)
        return anp.stack([u, v], axis=1) * np.array(self.focal) + np.array(self.center)

    def ideal(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the inverse of `pixels`, by Newton's method."""
        found, nudges = pixels - np.array(self.center), 1e-4 * np.eye(2)
        for _ in range(30):
            errors = (own := self.pixels(found)) - pixels
            if not np.abs(errors).max(initial=0) > 1e-9:
                return found
            (a, c), (b, d) = ((self.pixels(found + each) - own).T / 1e-4 for each in nudges)
            if np.min(area := a * d - b * c) <= 0:
                break
            (x, y) = errors.T
            found = found - np.column_stack([d * x - b * y, a * y - c * x]) / area[:, None]
        fix = "Calibrate with the board in the picture's corners too, or with fewer coefficients."
        raise InputError("folds the picture over", key="distortion", fix=fix)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest ideal coordinates in the picture, (2, 2)."""
        grid = np.meshgrid(*(np.linspace(0, each - 1, 9) for each in self.size))
        points = self.ideal(np.reshape(grid, (2, -1)).T)
        return np.array([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def every_pixel(self) -> np.ndarray:
        """The ideal coordinates of the pixels, row by row, (pixels, 2)."""
        return self.ideal(np.indices(self.size[::-1], float)[::-1].reshape(2, -1).T)
