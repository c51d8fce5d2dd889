"""The surface of the chosen part of a solid: triangles in 3D, and closed curves in 2D."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from taichi_sim.geometry.sampling import lattice, lattice_counts
from taichi_sim.geometry.solids import Solid

MOST_SAMPLES = 2_000_000
BLUR = 0.5
"""In spacings. It takes the steps off a slanted face, and keeps a strut of one particle."""


class Outline:
    def __init__(
        self, solid: Solid, spacing: float, particles: np.ndarray, chosen: np.ndarray
    ) -> None:
        (low, high), cells = solid.bounds, lattice_counts(solid, spacing)
        size = (high - low) / cells
        per_cell = int(
            np.clip((MOST_SAMPLES / cells.prod()) ** (1 / len(cells)), 1, 12 // len(cells) - 1)
        )
        # No sample lies on a face of the bounding box, and a ring of them lies outside it.
        self._step, counts = size / per_cell, cells * per_cell + 2
        self._corner = low - self._step / 2
        points = self._corner + lattice(counts) * self._step

        centers = low + (lattice(cells) + 0.5) * size
        gaps, nearest = KDTree(particles / size).query(centers / size, p=np.inf)
        filled = chosen[nearest] & ((gaps < 0.5) | ~solid.contains(centers))
        smooth = ndimage.gaussian_filter(filled.reshape(cells).astype(float), BLUR, mode="nearest")
        share = ndimage.map_coordinates(
            smooth, ((points - low) / size - 0.5).T, order=1, mode="nearest"
        )
        depth = np.minimum(-solid.distance(points), (share - 0.5) * 2 * spacing)
        # A sample on the surface itself would give triangles without area.
        least = 0.01 * self._step.min()
        self._depth = np.where(
            depth > 0, np.maximum(depth, least), np.minimum(depth, -least)
        ).reshape(counts)

    def triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertices [m], and faces that are closed and face outwards."""
        from skimage.measure import marching_cubes  # slow to load

        if self._depth.max() < 0:
            return np.zeros((0, 3)), np.zeros((0, 3), dtype=int)
        vertices, faces, *_ = marching_cubes(
            self._depth / self._step.min(), 0, gradient_direction="ascent"
        )
        return self._corner + vertices * self._step, faces

    def curves(self) -> list[np.ndarray]:
        """[m]"""
        from skimage.measure import find_contours

        return [self._corner + each * self._step for each in find_contours(self._depth, 0)]
