"""Control channels: all that may change from step to step reaches the kernels in groups of four.

The first two channels are gravity and the air. Each subsystem's follow, then the constraints', and
last the moving colliders'.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

GRAVITY, AIR = 0, 1
"""GRAVITY holds the acceleration [m/s²] and dt [s], and AIR the wind [m/s] and the drag [1/s]."""
SHIFT, VELOCITY, SPIN, TURN, MOVER_CHANNELS = 0, 1, 2, 3, 6
"""A moving collider's channels and their count: [m], [m/s], [rad/s] and its rotation's 3 rows."""
FORCE, TORQUE, RIGID_CHANNELS = 0, 1, 2
"""A rigid body's channels, in [N] and [N·m], and their count."""


def channel(times: np.ndarray, vector: Any, fourth: Any = 0.0) -> Any:
    """Returns one channel, (steps, 4), for the steps between `times`. Constants are broadcast."""
    ones = np.ones((len(times) - 1, 1))
    padding = np.zeros((len(ones), 3 - anp.shape(vector)[-1]))
    return anp.concatenate([ones * vector, padding, ones * fourth], axis=1)
