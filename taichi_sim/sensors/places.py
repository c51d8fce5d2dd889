"""The points of the material that each sensor follows."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.scene.sensors import Imu, Pinhole, StrainGauge

MOST_PARTS = 64
"""The most parts into which each straight run of a strain gauge is divided."""


def places_of(spec: Any, body: Body) -> np.ndarray:
    """Returns them in the layout [m], (places, dimensions). A sensor that turns with its body has
    its own place, then one ahead along each axis, and then one behind."""
    size = body.positions.shape[1]
    if isinstance(spec, StrainGauge):
        runs = [
            np.linspace(a, b, min(math.ceil(2 * math.dist(a, b) / body.spacing), MOST_PARTS), False)
            for a, b in pairwise(spec.via)
        ]
        return np.vstack([*runs, spec.via[-1]])
    if isinstance(spec, Pinhole):
        at = body.positions[np.linalg.norm(body.positions - spec.position[:size], axis=1).argmin()]
    elif isinstance(spec, Imu):
        at = np.array(spec.at)
    else:
        return np.zeros((0, size))
    reach = min(body.spacing, np.ptp(body.rest.bounds, axis=0).max() or body.spacing) / 4
    return at + reach * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
