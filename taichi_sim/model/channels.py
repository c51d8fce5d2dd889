"""Everything that may change from step to step goes to the kernels in channels of four numbers.

The first two are the air's. Those of the soft bodies follow, then those of the moving colliders,
and last those of the rigid bodies.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

GRAVITY, AIR = 0, 1
"""Acceleration [m/s²] and dt [s]; wind [m/s] and drag [1/s]."""
SHIFT, VELOCITY, SPIN, TURN, MOVER_CHANNELS = 0, 1, 2, 3, 6
"""Of a moving collider: [m], [m/s], [rad/s], and the three rows of its rotation."""
FORCE, TORQUE, RIGID_CHANNELS = 0, 1, 2
"""Of a rigid body: [N] and [N·m]."""


def channel(times: np.ndarray, vector: Any, fourth: Any = 0.0) -> Any:
    """Four numbers for each step between `times`, from values that may be constant."""
    ones = np.ones((len(times) - 1, 1))
    padding = np.zeros((len(ones), 3 - anp.shape(vector)[-1]))
    return anp.concatenate([ones * vector, padding, ones * fourth], axis=1)
