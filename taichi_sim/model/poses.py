"""How `motion` and `rotation` carry a pin or a collider, differentiable by their numbers."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.solids import in_space
from taichi_sim.model.signals import Signals
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1)
"""For each axis, the matrix of the cross product with it."""


def poses(signals: Signals, key: Key, numbers: Numbers, times: np.ndarray) -> tuple[Any, Any]:
    """From the start to each time: the rotation (times, 3, 3) and the displacement [m]."""
    path, turns = (signals.path((*key, name), numbers, times) for name in ("motion", "rotation"))
    path = in_space(path)
    if not signals.has((*key, "rotation")):
        return np.tile(np.eye(3), (len(times), 1, 1)), path[1:] - path[0]
    rotations = _rotations(np.pi / 180 * axial(turns))
    return anp.einsum("tij,kj->tik", rotations[1:], rotations[0]), path[1:] - path[0]


def spins(rotations: Any, times: np.ndarray) -> Any:
    """For each step between `times`, the matrix [1/s] that takes an arm to its velocity."""
    change = anp.einsum("tij,tkj->tik", rotations[1:] - rotations[:-1], rotations[:-1])
    return change / np.diff(times)[:, None, None]


def axial(values: Any) -> Any:
    """Rows of three numbers, from those or from the one number of a 2D scene."""
    return values * (np.eye(3)[2] if anp.shape(values)[-1] == 1 else 1)


def _rotations(vectors: Any) -> Any:
    """Rodrigues' formula, in a form that has a derivative at zero."""
    half = anp.sqrt(anp.sum(vectors**2, axis=1) + 1e-20)[:, None, None] / 2
    cross = anp.einsum("tk,kij->tij", vectors, CROSS)
    ratio = anp.sin(half) / half
    return np.eye(3) + ratio * anp.cos(half) * cross + ratio**2 / 2 * anp.matmul(cross, cross)
