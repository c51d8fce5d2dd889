"""Inertias as variables in which every value is one that a body can have.

The variables are the Cholesky factor of the second moments of mass (Rucker and Wensing 2022).
"""

import numpy as np

from taichi_sim.model.parameters import Binding
from taichi_sim.scene.inertias import PLACES, as_entries, second_moments

THINNEST = 1e-3
"""The least thickness of a body along a variable, as a fraction of its first size."""
_LOWER = (..., [0, 1, 2, 1, 2, 2], [0, 1, 2, 0, 0, 1])


def is_whole_inertia(binding: Binding) -> bool:
    """Returns whether a parameter is some links' inertias, with no bounds of its own."""
    is_plain = binding.spec.bounds is None and binding.spec.scale == "linear"
    return is_plain and all(
        each.key[2::2] == ("links", "inertia") and each.indices.shape == (6,)
        for each in binding.targets
    )


class InertiaVariables:
    """They are 0 at the start, and a unit is about the body's size."""

    def __init__(self, start: np.ndarray) -> None:
        sizes = np.sum(start[..., :3], axis=-1, keepdims=True) / 2
        self._unit = np.sqrt(np.where(sizes > 0, sizes, 1e-3 * (sizes.max() or 1)))
        self._start, self._first = start, self._factor(start)[_LOWER]
        self._is_possible = np.allclose(self._entries(0 * start), start, 1e-9, 1e-12 * sizes.max())
        least = np.where(np.arange(6) < 3, THINNEST / 2 - self._first / self._unit, -np.inf)
        self.low = np.minimum(least, 0)

    def values(self, x: np.ndarray) -> np.ndarray:
        return self._start.copy() if self._is_possible and not x.any() else self._entries(x)

    def _entries(self, x: np.ndarray) -> np.ndarray:
        L = np.zeros((*x.shape[:-1], 3, 3))
        L[_LOWER] = self._first + x * self._unit
        moments = L @ L.swapaxes(-1, -2)
        return as_entries(
            np.trace(moments, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - moments
        )

    def place_of(self, entries: np.ndarray) -> np.ndarray:
        return (self._factor(entries)[_LOWER] - self._first) / self._unit

    def gradient(self, entries: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        by_tensor = slopes[..., PLACES] * (1 + np.eye(3)) / 2
        by_moments = (
            np.trace(by_tensor, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - by_tensor
        )
        return (2 * by_moments @ self._factor(entries))[_LOWER] * self._unit

    def _factor(self, entries: np.ndarray) -> np.ndarray:
        """Returns the factor of the nearest inertia that a body with some thickness has."""
        moments = second_moments(entries)
        values, axes = np.linalg.eigh(moments)
        least = np.where(values[..., :1] > 1e-14 * self._unit**2, 0, (THINNEST * self._unit) ** 2)
        return np.linalg.cholesky(
            axes * np.maximum(values, least)[..., None, :] @ axes.swapaxes(-1, -2)
        )
