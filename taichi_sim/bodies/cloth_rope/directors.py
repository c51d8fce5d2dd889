"""What rods and shells have in common: directors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from taichi_sim.bodies.cloth_rope.elements import Material


class Directors(ABC):
    """One body's directors. There is one for each vertex, and then one for each of `grips`."""

    grips = np.zeros(0, int)
    """The vertices at which a pin may clamp a rod. Their directors are the pins' own."""
    carriers: np.ndarray
    """The two or three vertices whose tangent or normal each director turns with."""

    def __len__(self) -> int:
        return len(self.carriers)

    @abstractmethod
    def masses(self, x: Any, sizes: Any, material: Material) -> Any:
        """Returns the directors' masses [kg], (directors,), for the rest positions x."""

    @abstractmethod
    def at_start(self, x: Any, start: Any, material: Material, stored: Mapping[str, Any]) -> Any:
        """Returns the directors [m] and their rates [m/s], (2, directors, 3), where the vertices
        are at `start`. `stored` is what an earlier run has of this body."""

    @abstractmethod
    def held(self, vertices: np.ndarray) -> np.ndarray:
        """Returns a mask of the directors that a pin holds, from that of the vertices."""
