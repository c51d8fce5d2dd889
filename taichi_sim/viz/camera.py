"""A parallel projection that keeps all of a run in the picture."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.geometry.sampling import lattice
from taichi_sim.geometry.solids import in_space

AZIMUTH, ELEVATION = np.radians(30), np.radians(22)
MARGIN = 1.25


@dataclass(frozen=True)
class Camera:
    center: np.ndarray
    """What the middle of the picture shows [m], (3,). A 2D scene lies in the plane z = 0."""
    axes: np.ndarray
    """Rows: right, up, and towards the viewer."""
    pixel: float
    """The side of a pixel [m]."""
    size: tuple[int, int]
    """Width and height in pixels."""

    @classmethod
    def framing(
        cls, low: np.ndarray, high: np.ndarray, gravity: np.ndarray, size: tuple[int, int]
    ) -> "Camera":
        """Looks at a box with "up" opposite to gravity: square on in 2D, and from above in 3D."""
        up = in_space(-gravity / np.linalg.norm(gravity) if gravity.any() else np.eye(len(low))[1])
        if len(low) == 2:
            back = np.array([0.0, 0.0, 1.0])
        else:
            across = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
            across = _unit(across - (across @ up) * up)
            level = np.cos(AZIMUTH) * np.cross(across, up) + np.sin(AZIMUTH) * across
            back = np.cos(ELEVATION) * level + np.sin(ELEVATION) * up
        right = _unit(np.cross(up, back))
        axes = np.array([right, np.cross(back, right), back])
        corners = in_space(low + lattice(np.full(len(low), 2)) * (high - low))
        extent = np.ptp(corners @ axes[:2].T, axis=0)
        return cls(corners.mean(axis=0), axes, float(MARGIN * np.max(extent / size)), size)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Column, row from the top, and nearness, all in pixels: (points, 3)."""
        local = np.einsum("pi,ai->pa", in_space(points) - self.center, self.axes) / self.pixel
        return local * [1, -1, 1] + [self.size[0] / 2, self.size[1] / 2, 0]

    def pixel_centers(self) -> np.ndarray:
        """[m], at nearness 0, row by row: (pixels, 3)."""
        rows, columns = (lattice(np.array(self.size[::-1])) + 0.5 - np.array(self.size[::-1]) / 2).T
        return self.center + self.pixel * (
            np.outer(columns, self.axes[0]) - np.outer(rows, self.axes[1])
        )


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
