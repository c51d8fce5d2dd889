"""An inertia tensor as a scene writes it, and which ones a body can have."""

from typing import Any

import numpy as np

PLACES = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
"""The index of each of a tensor's numbers among its entries xx, yy, zz, xy, xz and yz."""
SLACK = 1e-3
"""By what fraction of their sum one moment may exceed the other two, for rounding in a file."""


def as_entries(tensor: np.ndarray) -> np.ndarray:
    return tensor[..., [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]


def second_moments(entries: Any) -> np.ndarray:
    """Returns the integral of r rᵀ dm [kg m²], (..., 3, 3). A body can have any inertia for which
    that is positive semidefinite (Traversaro et al. 2016)."""
    tensor = np.asarray(entries)[..., PLACES]
    return np.trace(tensor, axis1=-2, axis2=-1)[..., None, None] / 2 * np.eye(3) - tensor


def why_impossible(entries: Any, is_lenient: bool = False) -> str | None:
    """Returns why no body has this inertia. If `is_lenient`, only a negative moment counts."""
    moments = np.linalg.eigvalsh(np.asarray(entries)[PLACES])
    listed = ", ".join(f"{each:.3g}" for each in moments)
    if moments[0] < -1e-12 * moments[2]:
        return f"has a negative principal moment ({listed})"
    if not is_lenient and 2 * moments[2] > (1 + SLACK) * moments.sum():
        return f"has one principal moment above the other two together ({listed}), as no body has"
    return None
