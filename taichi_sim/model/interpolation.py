"""Matrices that take a series from its frames to other times."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from taichi_sim.scene.scene import Scene

ORDER = 4
"""The number of frames that a value between frames is interpolated from."""


def between_frames(
    frames: np.ndarray, times: np.ndarray, derivative: int = 0, within: Any = None
) -> Any:
    """Returns the matrix that takes the `frames` to `times`, by local Lagrange interpolation.

    `within` gives for each time the first and the last frame that it may use.
    """
    first, last = (0, len(frames) - 1) if within is None else within
    unit, order = frames[1] - frames[0] if len(frames) > 1 else 1.0, min(ORDER, len(frames))
    if len(frames) > ORDER and frames[-1] - frames[-2] < unit / 4:  # It would oscillate.
        last = np.minimum(last, len(frames) - 1 - (times <= frames[-2]))
    if derivative >= order:
        return csr_array((len(times), len(frames)))
    starts = np.clip(np.searchsorted(frames, times) - order // 2, first, last - order + 1)
    nodes = starts[:, None] + np.arange(order)
    powers = ((frames[nodes] - times[:, None]) / unit)[:, None] ** np.arange(order)[:, None]
    shares = np.linalg.inv(powers)[:, :, derivative] * math.factorial(derivative)
    shares = np.where(np.abs(shares - shares.round()) < 1e-9, shares.round(), shares)
    rows = np.repeat(np.arange(len(times)), order)
    matrix = csr_array((shares.ravel(), (rows, nodes.ravel())), (len(times), len(frames)))
    matrix.eliminate_zeros()
    return matrix / unit**derivative


def between_readings(
    scene: Scene, spec: Any, frames: np.ndarray, times: np.ndarray, derivative: int = 0
) -> Any:
    """Does so for a sensor's readings. An IMU's are means, which belong to their frame's middle."""
    if spec.type != "imu" or scene.integrator == "static" or len(frames) < 2:
        return between_frames(frames, times, derivative)
    later = eye_array(len(frames) - 1, len(frames), k=1)
    return between_frames((frames[1:] + frames[:-1]) / 2, times, derivative) @ later
