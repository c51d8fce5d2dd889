"""The noise of a sensor's readings."""

import zlib
from typing import Any

import numpy as np

from taichi_sim.scene.scene import Scene


def noise_of(scene: Scene, name: str, *seed: int) -> np.ndarray:
    """Returns one reading's noise, which follows from the scene's `seed`, the name and `seed`."""
    spec: Any = scene.sensors[name]
    random = np.random.default_rng([scene.seed, zlib.crc32(name.encode()), *seed])
    return random.normal(size=spec.shape(scene.dimensions)) * np.squeeze(spec.noise)
