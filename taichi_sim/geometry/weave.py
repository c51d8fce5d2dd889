"""The direction of the warp in each face of a cloth.

A warp is kept as its two coefficients on the face's sides from its first corner, so that it follows
the face when the cloth is reshaped.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.frames import axes_of, cross, dot, unit

STEEPEST = 0.02
"""The least sine between a face's normal and a direction that gives it a warp."""


def flattened(corners: Any, warps: np.ndarray) -> Any:
    """Returns the faces' corners along their warp and their weft [m], (faces, 3, 2)."""
    arms = corners - corners[:, :1]
    warp = unit(anp.sum(warps[..., None] * arms[:, 1:], axis=1))
    axes = (warp, cross(axes_of(corners), warp))
    return anp.concatenate([dot(arms, axis[:, None]) for axis in axes], axis=2)


def any_warps(faces: np.ndarray) -> np.ndarray:
    return np.tile([1.0, 0.0], (len(faces), 1))


def warps_along(corners: np.ndarray, direction: Any) -> np.ndarray:
    """Returns the warps that are nearest to a direction, (faces, 2)."""
    direction, sides = unit(np.array(direction, float)), corners[:, 1:] - corners[:, :1]
    across = np.linalg.norm(np.cross(axes_of(corners), direction), axis=1) < STEEPEST
    if across.mean() > 0.02:
        cause = f"is at right angles to {across.sum():,} of the faces, and so gives them no warp"
        raise InputError(cause, fix="Give a direction along the cloth, or a mesh with UVs.")
    warps = np.linalg.solve(sides @ sides.swapaxes(1, 2), (sides @ direction)[..., None])[..., 0]
    return np.where(across[:, None], [1.0, 0.0], warps)


def warps_of(uvs: np.ndarray) -> np.ndarray:
    """Returns the warps along which the first of the corners' `uvs`, (faces, 3, 2), grows."""
    sides = uvs[:, 1:] - uvs[:, :1]
    doubled = sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]
    if flat := int(np.sum(~(np.abs(doubled) > 0))):
        cause = f"has {flat:,} faces whose UV coordinates have no area, and so give no warp"
        raise InputError(cause, fix="Unwrap them, or give the cloth a `warp`.")
    return np.column_stack([sides[:, 1, 1], -sides[:, 0, 1]]) / doubled[:, None]
