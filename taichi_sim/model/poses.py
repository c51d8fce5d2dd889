"""How `motion` and `rotation` carry a pin or a collider, differentiable by their numbers."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.solids import in_space
from taichi_sim.model.signals import Signals
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1)
"""The cross-product matrix of each axis, (3, 3, 3)."""


def poses(signals: Signals, key: Key, numbers: Numbers, times: np.ndarray) -> tuple[Any, Any]:
    """Returns the rotation (times, 3, 3) and the displacement [m] since t = 0, at each time."""
    path, turns = (signals.path((*key, name), numbers, times) for name in ("motion", "rotation"))
    path = in_space(path)
    if not signals.has((*key, "rotation")):
        return np.tile(np.eye(3), (len(times), 1, 1)), path[1:] - path[0]
    rotations = rotations_by(np.pi / 180 * axial(turns))
    return anp.einsum("tij,kj->tik", rotations[1:], rotations[0]), path[1:] - path[0]


def spins(rotations: Any, times: np.ndarray) -> Any:
    """Returns each step's spin matrix [1/s], which maps a lever arm to its velocity."""
    change = anp.einsum("tij,tkj->tik", rotations[1:] - rotations[:-1], rotations[:-1])
    return change / np.diff(times)[:, None, None]


def axial(values: Any) -> Any:
    """Returns axial 3-vectors. The single number of a 2D scene becomes the z component."""
    return values * (np.eye(3)[2] if anp.shape(values)[-1] == 1 else 1)


def rotations_by(vectors: Any) -> Any:
    """Returns rotation matrices by Rodrigues' formula, in a form that is differentiable at zero."""
    half = anp.sqrt(anp.sum(vectors**2, axis=1) + 1e-20)[:, None, None] / 2
    cross = anp.einsum("tk,kij->tij", vectors, CROSS)
    ratio = anp.sin(half) / half
    return np.eye(3) + ratio * anp.cos(half) * cross + ratio**2 / 2 * anp.matmul(cross, cross)
